//! Tells a release from the builds between releases, and gives each of those a version of its own.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use chrono::DateTime;

use crate::changelog;
use crate::checkout::{git, top_of};
use crate::manifest::Manifest;
use crate::process::{self, progress};
use crate::version::Version;

/// A build that is not a release.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// In the packages' spelling: `1.2.0+git3.20311224093000.g0a1b2c3`.
    pub version: String,
    /// The whole hash, and `-dirty` if tracked files have changed since.
    pub commit: String,
    pub time: u32,
}

struct History<'a> {
    manifest: &'a Manifest,
    top: &'a Path,
}

/// What a build comes after.
enum Base {
    /// Nothing: the version was set a moment ago, and names this build.
    Itself,
    Release(Version, Option<String>),
    /// The first release is still to come.
    Start,
}

impl Snapshot {
    /// `None` for a release, and wherever git has no history to tell by.
    pub fn find(manifest: &Manifest) -> Result<Option<Self>> {
        let Some(top) = top_of(&manifest.root)?.filter(|_| manifest.sources.is_empty()) else {
            return Ok(None);
        };
        let history = History { manifest, top: &top };
        let Ok(head) = history.ask(&["log", "-1", "--no-show-signature", "--format=%H %ct"]) else {
            return Ok(None);
        };
        let (hash, time) = head.split_once(' ').unwrap_or_default();
        if top != manifest.root && history.ask(&["ls-files"])?.is_empty() {
            return Ok(None);
        }
        let changed = history.ask(&["diff", "--name-only", "--no-relative", "-z", "HEAD", "--", "."])?;
        let changed: Vec<_> = changed.split_terminator('\0').collect();

        let (start, since) = match history.base(hash)? {
            Base::Itself => return Ok(None),
            Base::Release(version, since) => (format!("{}+", version.packaged()), since),
            Base::Start => (format!("{}~~", manifest.version.packaged()), None),
        };
        let distance = history.distance(since.as_deref(), hash)?;
        if since.is_some() && distance == 0 && changed.is_empty() {
            return Ok(None);
        }
        let edits =
            changed.iter().filter_map(|name| top.join(name).symlink_metadata().ok()).map(|it| it.mtime());
        let time = edits.chain(time.parse()).max().unwrap_or_default();
        let stamp = DateTime::from_timestamp(time, 0).unwrap_or_default().format("%Y%m%d%H%M%S");
        let (dot_dirty, dash_dirty) = if changed.is_empty() { ("", "") } else { (".dirty", "-dirty") };
        // The count orders commits of one second, and the time those of one count: edits and amendments.
        Ok(Some(Self {
            version: format!("{start}git{distance}.{stamp}.g{hash:.7}{dot_dirty}"),
            commit: format!("{hash}{dash_dirty}"),
            time: u32::try_from(time).unwrap_or_default(),
        }))
    }
}

impl History<'_> {
    fn ask(&self, args: &[&str]) -> Result<String> {
        process::text(git(&self.manifest.root).args(args))
    }

    fn distance(&self, since: Option<&str>, head: &str) -> Result<u64> {
        Ok(match since {
            Some(since) if since == head => 0,
            Some(since) => self.ask(&["rev-list", "--count", &format!("{since}..HEAD")])?.parse()?,
            None => self.ask(&["rev-list", "--count", "HEAD"])?.parse()?,
        })
    }

    /// The newest release, up to the manifest's version, that a tag marks, with its commit.
    fn last_tag(&self) -> Result<Option<(Version, String)>> {
        let name = &*self.manifest.project.name;
        let format = "--format=%(refname:strip=2) %(objectname) %(*objectname)";
        let tags = self.ask(&["for-each-ref", "--merged=HEAD", format, "refs/tags"])?;
        let versions = tags.lines().filter_map(|line| {
            let tag = line.split(' ').next()?.to_lowercase();
            let bare = [name, "release", "rel", "r", "version"]
                .iter()
                .find_map(|start| tag.strip_prefix(start))
                .unwrap_or(&tag);
            let version: Version = bare.trim_start_matches(['-', '_', '/']).replace('_', ".").parse().ok()?;
            Some((version, line.split_whitespace().last()?.to_owned()))
        });
        Ok(versions.filter(|(version, _)| *version <= self.manifest.version).max_by(|a, b| a.0.cmp(&b.0)))
    }

    /// The first commit that has a line with the version in `file`, after text that matches `before`.
    fn first_with_version(&self, file: &Path, before: &str) -> Result<Option<String>> {
        let version = self.manifest.version.to_string().replace('.', "[.]").replace('+', "[+]");
        let line = format!("-G^{before}[vV]?{version}([^-0-9A-Za-z.+~]|$)");
        let mut log = git(&self.manifest.root);
        log.args(["log", "--no-show-signature", "--reverse", "--format=%H", &line, "--"]).arg(file);
        // git refuses a file outside the checkout, which has no commits either.
        Ok(process::text(&mut log).unwrap_or_default().lines().next().map(str::to_owned))
    }

    fn base(&self, head: &str) -> Result<Base> {
        let (manifest, version) = (self.manifest, &self.manifest.version);
        let tagged = self.last_tag()?;
        if let Some((_, commit)) = tagged.as_ref().filter(|(tagged, _)| tagged == version) {
            return Ok(Base::Release(version.clone(), Some(commit.clone())));
        }
        let mut releases = changelog::read(manifest)?.into_iter().flatten().map(|it| it.version);
        let heading = manifest.project.changelog.as_ref().filter(|_| releases.any(|it| it == *version));
        let (file, before) = match heading {
            Some(changelog) => (manifest.root.join(&changelog.0), "## +\\[?"),
            None => (manifest.version_file()?, "[ \t]*([a-z.]*[.])?version[ \t]*=[ \t]*[\"']"),
        };
        let commit = self.first_with_version(&file, before)?;
        let is_tracked =
            process::succeeds(git(self.top).args(["ls-files", "--error-unmatch", "--"]).arg(&file));
        if commit.is_none() && (is_tracked || tagged.as_ref().is_some_and(|it| it.1 == head)) {
            return Ok(Base::Itself);
        }
        match tagged {
            Some((last, commit)) if heading.is_none() => return Ok(Base::Release(last, Some(commit))),
            None if heading.is_none() && manifest.project.changelog.is_some() => {
                let mut earlier = changelog::read(manifest)?.into_iter().flatten().map(|it| it.version);
                return Ok(earlier
                    .find(|it| it < version)
                    .map_or(Base::Start, |last| Base::Release(last, None)));
            }
            _ => {}
        }
        let roots = self.ask(&["rev-list", "--max-parents=0", "HEAD"])?;
        let commit = commit.or_else(|| roots.lines().last().map(str::to_owned));
        // The oldest commit of a shallow clone seems to have brought everything.
        if commit.as_ref().is_some_and(|it| roots.contains(it))
            && self.ask(&["rev-parse", "--is-shallow-repository"])? == "true"
        {
            progress(
                "Warning",
                "this shallow clone does not show the last release; run `git fetch --unshallow`",
            );
            return Ok(Base::Release(version.clone(), None));
        }
        Ok(Base::Release(version.clone(), commit))
    }
}
