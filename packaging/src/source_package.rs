//! The source RPM: the exported spec, and a tarball that builds without a network.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::checkout::{self, Standing};
use crate::compile::{self, Compiler, cargo, source};
use crate::export::{VENDOR_FOLDER, spec};
use crate::files;
use crate::format::compress::{Compression, Method};
use crate::format::rpm::RpmWriter;
use crate::format::{Context, tar};
use crate::manifest::Relation;
use crate::package::Package;
use crate::plan::Plan;
use crate::process::{self, progress};
use crate::stage::project::Project;
use crate::stage::{Entries, Entry};

pub fn write(context: &Context, packages: &[Package], compiler: &Compiler) -> Result<()> {
    let (plan, project) = (context.plan, &compiler.project);
    progress("Packaging", format!("the source for {}", plan.target.folder));
    let extra = extra_archive(plan, project)?;
    let spec = spec::text(plan, project, packages, extra.is_some())?;
    let mut sources = Entries::from([(format!("{}.spec", plan.target.project), Entry::bytes(spec))]);
    sources.extend(extra.map(|archive| (extra_name(plan), Entry::bytes(archive))));
    let (name, path) = match plan.source() {
        Some(it) => (source::file_name(it).to_owned(), source::download(plan, it, &compiler.work)?),
        None => {
            let path = compiler.work.join("source.tar.gz");
            write_tarball(files::create(&path)?, &tarball_entries(plan, compiler)?, context.changelog.time)?;
            (format!("{}.tar.gz", plan.source_folder()), path)
        }
    };
    sources.insert(name, Entry::file(path));
    for (patch, _) in spec::patches(plan) {
        sources.insert(
            patch.file.file_name().to_owned(),
            Entry::file(plan.manifest.project_file(&patch.file.0)?),
        );
    }
    let needs = crate::export::build_packages(plan).into_iter().filter(|(when, _)| plan.holds(when));
    let needs: Vec<_> = needs.map(|(_, name)| Relation::any(name)).collect();
    RpmWriter::new(context)?.write_source(&packages[0], &sources, &needs)
}

fn write_tarball<W: Write>(sink: W, entries: &Entries, time: u32) -> Result<W> {
    Compression::from(Method::Gzip).apply(0, sink, |stream| tar::write(stream, entries, time))
}

fn entries_of(plan: &Plan, project: &Project, paths: Vec<PathBuf>) -> Result<Entries> {
    let (root, top) = (&plan.manifest.root, plan.source_folder());
    // Sockets and the like are no part of a source.
    let paths = paths.into_iter().filter(|it| it.is_symlink() || it.is_file() || it.is_dir());
    let name = |path: &Path| path.strip_prefix(root).ok()?.to_str().map(|name| format!("{top}/{name}"));
    let entry = |path: PathBuf| {
        let name = name(&path).ok_or_else(|| anyhow::anyhow!("{path:?} is not a UTF-8 name"))?;
        Ok((name, project.entry(&path)?))
    };
    paths.map(entry).collect()
}

pub fn extra_name(plan: &Plan) -> String {
    format!("{}-extra.tar.gz", plan.manifest.project.name)
}

/// The project's own files that go with a `[[source]]` archive, if there are any.
pub fn extra_archive(plan: &Plan, project: &Project) -> Result<Option<Vec<u8>>> {
    let paths = if plan.source().is_some() { project.named_files()? } else { Vec::new() };
    if paths.is_empty() {
        return Ok(None);
    }
    let time = crate::changelog::Changelog::of(plan)?.repository_time;
    write_tarball(Vec::new(), &entries_of(plan, project, paths)?, time).map(Some)
}

/// What git tracks, and what the manifest names. Any other file may be private.
fn tarball_entries(plan: &Plan, compiler: &Compiler) -> Result<Entries> {
    let (manifest, project, top) = (plan.manifest, &compiler.project, plan.source_folder());
    let found = project.checkout.walk(&manifest.root)?;
    let is_tracked = found.iter().any(|it| it.standing == Standing::Tracked && !it.is_folder);
    let wanted = if is_tracked { Standing::Tracked } else { Standing::Untracked };
    let strays: Vec<_> = found
        .iter()
        .filter(|it| ![wanted, Standing::Ignored].contains(&it.standing) && !it.is_folder)
        .map(|it| it.path.clone())
        .collect();
    let mut paths: Vec<_> =
        checkout::retain(found, |it| it.standing == wanted).into_iter().map(|it| it.path).collect();
    let output = compile::target_folder(manifest);
    paths.extend(
        project.named_files()?.into_iter().filter(|it| !(manifest.build.cargo && it.starts_with(&output))),
    );
    paths.extend(manifest.file.path.canonicalize().ok().filter(|it| it.starts_with(&manifest.root)));
    let texts = manifest.patches.iter().map(|it| &it.file).chain(&manifest.project.changelog);
    paths.extend(texts.map(|it| manifest.root.join(&it.0)));

    let mut vendored = Entries::new();
    if manifest.build.cargo {
        let folder = compiler.work.join(VENDOR_FOLDER);
        let settings = vendor(&manifest.root, &folder)?;
        for (name, entry) in files::walk(&folder)? {
            vendored.insert(
                format!("{top}/{VENDOR_FOLDER}/{name}"),
                Entry::on_disk(entry.path(), &entry.metadata()?)?,
            );
        }
        vendored.insert(format!("{top}/{VENDOR_FOLDER}/config.toml"), Entry::bytes(settings));
        paths.push(manifest.root.join("Cargo.lock"));
    }
    let included: std::collections::HashSet<_> = paths.iter().collect();
    let strays: Vec<_> = strays
        .iter()
        .filter(|it| !included.contains(it))
        .filter_map(|it| it.strip_prefix(&manifest.root).ok())
        .collect();
    if let Some(first) = strays.first() {
        let (first, count) = (first.display(), strays.len());
        progress(
            "Warning",
            format!("the source leaves out what git does not track, such as {first} ({count} in all)"),
        );
    }
    Ok(entries_of(plan, project, paths)?.into_iter().chain(vendored).collect())
}

/// Copies the crates into `folder`, and returns the settings that make cargo use them.
fn vendor(root: &Path, folder: &Path) -> Result<String> {
    files::create_folder(folder)?;
    let settings =
        process::text(cargo::command(root).args(["vendor", "--locked", "--versioned-dirs"]).arg(folder))?;
    let mut settings: toml::Table = settings.parse().unwrap_or_default();
    if let Some(source) = settings.get_mut("source").and_then(|it| it.get_mut("vendored-sources")) {
        source["directory"] = VENDOR_FOLDER.into();
    }
    Ok(settings.to_string())
}
