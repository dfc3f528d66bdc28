//! Finds what `from` names: among the project's files, in its patched source, or in what the commands left.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::{Content, Entry};
use crate::checkout::{self, Checkout, Found, Standing};
use crate::diagnostic::SourceFile;
use crate::files;
use crate::manifest::{Manifest, Origin};
use crate::pattern::Pattern;
use crate::process::progress;

#[derive(Clone)]
pub struct Project<'a> {
    manifest: &'a Manifest,
    pub checkout: Rc<Checkout>,
    /// The files are to be published, so a file that nobody has added to git is an error.
    is_published: bool,
    /// The manifest is open to all, so a file that is not was closed on purpose, and not by a umask.
    has_open_umask: bool,
    /// The source with its patches, if that is not the project's folder.
    pub patched: Option<PathBuf>,
    /// The folder that the commands ran in.
    pub built: Option<PathBuf>,
}

/// What a path or pattern stands for.
pub struct Selection {
    pub is_pattern: bool,
    /// Each with its name below the path, or below the last folder before a wildcard.
    pub paths: Vec<(String, PathBuf)>,
}

impl<'a> Project<'a> {
    /// `own_folders` are ours, and no part of the project.
    pub fn new(manifest: &'a Manifest, own_folders: Vec<PathBuf>, is_published: bool) -> Self {
        let has_open_umask = manifest.file.path.metadata().is_ok_and(|it| it.mode() & 0o004 != 0);
        let checkout = Rc::new(Checkout::new(own_folders));
        Self { manifest, checkout, is_published, has_open_umask, patched: None, built: None }
    }

    /// The mode of one of the project's files, without what the builder's umask did to it.
    pub fn mode(&self, metadata: &Metadata) -> u32 {
        let mode = metadata.mode();
        let special = if metadata.is_dir() { 0 } else { mode & 0o6000 };
        special
            | match () {
                () if self.has_open_umask && mode & 0o004 == 0 => mode & 0o755,
                () if mode & 0o100 == 0 => 0o644,
                () => 0o755,
            }
    }

    pub fn entry(&self, path: &Path) -> Result<Entry> {
        let metadata = path.symlink_metadata().with_context(|| format!("cannot open {}", path.display()))?;
        let mut entry = Entry::on_disk(path, &metadata)?;
        if !matches!(entry.content, Content::Link(_)) && path != self.manifest.root {
            entry.mode = self.mode(&metadata);
        }
        Ok(entry)
    }

    /// A file that git ignores may be left from another build, so the commands' own comes before it.
    pub fn find(&self, from: &str) -> Result<Option<Selection>> {
        let root = &self.manifest.root;
        let own = self.select(root, from)?;
        if let Some(patched) = self.patched.as_ref().map(|it| self.select(it, from)).transpose()?.flatten() {
            return Ok(Some(patched));
        }
        let Some(built) = &self.built else { return Ok(own) };
        match own.as_ref().and_then(|it| it.paths.last()) {
            Some((_, path)) if !self.checkout.is_ignored(path)? => Ok(own),
            _ => Ok(self.select(built, from)?.or(own)),
        }
    }

    pub fn read(&self, from: &str) -> Result<SourceFile> {
        let found = self.find(from)?.and_then(|it| it.paths.into_iter().next());
        SourceFile::read(&found.with_context(|| self.lacks(from))?.1)
    }

    pub fn lacks(&self, from: &str) -> String {
        format!("cannot open {from} in {}", self.manifest.root.display())
    }

    pub fn select(&self, top: &Path, from: &str) -> Result<Option<Selection>> {
        let pattern = if top.join(from).exists() { Pattern::literal(from) } else { Pattern::new(from)? };
        let Ok(base) = top.join(pattern.base()).canonicalize() else { return Ok(None) };
        ensure!(base.starts_with(top), "{from} leads out of the project, to {}", base.display());
        let mut paths = Vec::from_iter(pattern.is_literal().then(|| (String::new(), base.clone())));
        if base.is_dir() {
            let is_project = top == self.manifest.root;
            let mut found =
                if is_project { self.checkout.walk(&base)? } else { Checkout::blind().walk(&base)? };
            if !pattern.is_literal() {
                let named =
                    |it: &Found| Path::new(pattern.base()).join(it.path.strip_prefix(&base).unwrap_or(&base));
                found.retain(|it| pattern.covers(&named(it).to_string_lossy()));
            }
            for it in self.without_private(from, found, !pattern.is_literal())? {
                paths.push((files::name_below(&base, &it.path)?, it.path));
            }
        }
        Ok((!paths.is_empty()).then_some(Selection { is_pattern: !pattern.is_literal(), paths }))
    }

    /// Leaves out what git ignores, unless a pattern asks for nothing else.
    fn without_private(&self, from: &str, found: Vec<Found>, is_pattern: bool) -> Result<Vec<Found>> {
        let with = |standing| found.iter().filter(move |it| it.standing == standing);
        let name =
            |it: &Found| it.path.strip_prefix(&self.manifest.root).unwrap_or(&it.path).display().to_string();
        if is_pattern && with(Standing::Ignored).count() == found.len() {
            let mut all = Vec::new();
            for it in found {
                let below = if it.is_folder { self.checkout.walk(&it.path)? } else { Vec::new() };
                all.extend([it].into_iter().chain(below));
            }
            return Ok(all);
        }
        let strays: Vec<_> = with(Standing::Untracked).take(10).map(name).collect();
        if self.is_published && !strays.is_empty() && with(Standing::Tracked).any(|it| !it.is_folder) {
            bail!(
                "{from} holds files that git neither tracks nor ignores: {}\n\
                 fix: `git add` those that belong in the package, and ignore or remove the others",
                strays.join(", ")
            );
        }
        if let Some(first) = with(Standing::Ignored).next().filter(|it| self.checkout.is_news(&it.path)) {
            let count = with(Standing::Ignored).count();
            progress(
                "Skipping",
                format!("what git ignores in {from}, such as {} ({count} in all)", name(first)),
            );
        }
        Ok(checkout::retain(found, |it| it.standing != Standing::Ignored))
    }

    /// What `build.files` names.
    pub fn files_for_commands(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for from in &self.manifest.build.files {
            let found = self.select(&self.manifest.root, &from.0)?.with_context(|| self.lacks(&from.0))?;
            paths.extend(found.paths.into_iter().map(|(_, path)| path));
        }
        Ok(paths)
    }

    /// The project's files that the manifest names, for any choice of switches.
    pub fn named_files(&self) -> Result<Vec<PathBuf>> {
        let manifest = self.manifest;
        let mut names = BTreeSet::from_iter(manifest.project.license_file.iter().map(|it| &it.0));
        for package in manifest.packages.values() {
            names.extend(
                package.docs.iter().map(|it| &it.value).chain(&package.license_files).map(|it| &it.0),
            );
            names.extend(package.files.iter().filter_map(|rule| match &rule.get_ref().origin {
                Origin::Project(from) | Origin::Template(from) => Some(from),
                _ => None,
            }));
        }
        let mut paths = BTreeSet::from_iter(self.files_for_commands()?);
        for from in names {
            let found = self.select(&manifest.root, from)?;
            paths.extend(found.into_iter().flat_map(|it| it.paths).map(|(_, path)| path));
            // The name may be, or lead through, a link to what was found.
            let named = manifest.root.join(from);
            paths.extend(
                named
                    .ancestors()
                    .filter(|it| it.starts_with(&manifest.root) && it.is_symlink())
                    .last()
                    .map(Path::to_owned),
            );
        }
        paths.remove(&manifest.root);
        Ok(Vec::from_iter(paths))
    }
}
