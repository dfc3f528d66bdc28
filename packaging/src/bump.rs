//! The `bump` command: one new version, in every file that states it.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::changelog;
use crate::diagnostic::SourceFile;
use crate::files;
use crate::manifest::cargo::CargoManifest;
use crate::manifest::{Manifest, Pin};
use crate::version::{Version, names_pre_release};

#[derive(Serialize)]
pub struct Change {
    pub file: PathBuf,
    pub line: usize,
    pub old: String,
    pub new: String,
}

impl Change {
    pub fn describe(&self) -> String {
        let lines = self.old.lines().map(|line| ('-', line)).chain(self.new.lines().map(|line| ('+', line)));
        let lines: String = lines.map(|(sign, line)| format!("  {sign} {line}\n")).collect();
        format!("{}:{}\n{lines}", self.file.display(), self.line)
    }
}

/// Files are edited as they are on disk, so their line ends and byte-order marks stay.
struct Document {
    text: String,
    edits: Vec<(Range<usize>, String)>,
}

struct Bump<'a> {
    manifest: &'a Manifest,
    version: &'a Version,
    documents: IndexMap<PathBuf, Document>,
}

/// Works every edit out before it writes any.
pub fn bump(manifest: &Manifest, version: &Version, dry_run: bool) -> Result<Vec<Change>> {
    ensure!(*version >= manifest.version, "{version} is older than the project's {}", manifest.version);
    let is_declared = manifest.project.version.is_some() || manifest.build.cargo;
    ensure!(is_declared, "the version is that of the newest [[source]]; add a source instead");
    let mut bump = Bump { manifest, version, documents: IndexMap::new() };
    if manifest.project.version.is_some() {
        bump.own_manifest()?;
    } else {
        bump.cargo()?;
    }
    manifest.pins.iter().try_for_each(|pin| bump.pin(pin))?;
    bump.changelog()?;

    let mut changes = Vec::new();
    for (path, Document { mut text, mut edits }) in bump.documents {
        edits.retain(|(range, new)| text[range.clone()] != *new);
        edits.sort_by_key(|(range, _)| range.start);
        edits.dedup();
        changes.extend(edits.iter().map(|(range, new)| {
            let start = text[..range.start].rfind('\n').map_or(0, |index| index + 1);
            let end = text[range.end..].find(['\r', '\n']).map_or(text.len(), |index| range.end + index);
            let inserts = range.is_empty();
            Change {
                file: path.strip_prefix(&manifest.root).unwrap_or(&path).to_owned(),
                line: text[..start].matches('\n').count() + 1,
                old: if inserts { String::new() } else { text[start..end].to_owned() },
                new: if inserts {
                    new.trim().to_owned()
                } else {
                    [&text[start..range.start], new, &text[range.end..end]].concat()
                },
            }
        }));
        if !dry_run && !edits.is_empty() {
            edits.into_iter().rev().for_each(|(range, new)| text.replace_range(range, &new));
            files::replace(&path, path.metadata()?.permissions().mode(), text.as_bytes())?;
        }
    }
    Ok(changes)
}

impl Bump<'_> {
    fn open(&mut self, path: &Path) -> Result<&mut Document> {
        let context = || format!("cannot read {}", path.display());
        let text = fs::read_to_string(path).with_context(context)?;
        Ok(self.documents.entry(path.canonicalize()?).or_insert(Document { text, edits: Vec::new() }))
    }

    /// Replaces the version inside the TOML string at `span`.
    fn edit_string(&mut self, path: &Path, span: Range<usize>) -> Result<()> {
        let version = self.version;
        let document = self.open(path)?;
        let start = document.text[span.clone()].find(|c: char| c.is_ascii_digit()).unwrap_or(0);
        document.respell(span.start + start, version);
        Ok(())
    }

    fn own_manifest(&mut self) -> Result<()> {
        let path = &self.manifest.file.path;
        let tables: crate::manifest::Tables = toml::from_str(&self.open(path)?.text)?;
        tables.project.version.map_or(Ok(()), |version| self.edit_string(path, version.span()))
    }

    fn cargo(&mut self) -> Result<()> {
        let version = self.version;
        semver::Version::parse(&version.to_string())
            .with_context(|| format!("cargo needs a version like 1.2.3 or 1.2.3-rc1, not {version}"))?;
        let path = self.manifest.version_file()?;
        let cargo: CargoManifest = toml::from_str(&self.open(&path)?.text)?;
        self.edit_string(&path, cargo.version_field().context("Cargo.toml has no version")?.span())?;

        #[derive(Deserialize)]
        struct LockFile {
            package: Vec<Locked>,
        }
        #[derive(Deserialize)]
        struct Locked {
            version: Spanned<String>,
            source: Option<String>,
        }
        let path = self.manifest.root.join("Cargo.lock");
        if !path.exists() {
            return Ok(());
        }
        let old = self.manifest.version.to_string();
        let lock: LockFile = toml::from_str(&self.open(&path)?.text)?;
        let mut own = lock.package.iter().filter(|it| it.source.is_none() && *it.version.get_ref() == old);
        own.try_for_each(|package| self.edit_string(&path, package.version.span()))
    }

    fn pin(&mut self, pin: &Pin) -> Result<()> {
        let (manifest, version, after) = (self.manifest, self.version, pin.after.get_ref());
        let document = self.open(&manifest.project_file(&pin.file.0)?)?;
        let starts = document.text.match_indices(after.as_str()).filter_map(|(index, _)| {
            let rest = document.text[index + after.len()..].trim_start_matches([' ', '"', '\'']);
            let rest = rest.strip_prefix(['v', 'V']).unwrap_or(rest);
            rest.starts_with(|c: char| c.is_ascii_digit()).then(|| document.text.len() - rest.len())
        });
        let starts: Vec<_> = starts.collect();
        if starts.is_empty() || after.is_empty() {
            let message = format!("{} has no version after {after:?}; correct the pin", pin.file.0);
            return Err(manifest.file.error(pin.after.span().start, message));
        }
        starts.into_iter().for_each(|start| document.respell(start, version));
        Ok(())
    }

    fn changelog(&mut self) -> Result<()> {
        let (manifest, version) = (self.manifest, self.version);
        let Some(name) = &manifest.project.changelog else { return Ok(()) };
        let path = manifest.project_file(&name.0)?;
        let releases = changelog::parse(&SourceFile::read(&path)?)?;
        if releases.iter().any(|release| release.version == *version) {
            return Ok(());
        }
        let today = changelog::now();
        let date = releases.first().map_or(today, |newest| newest.date.max(today)).format("%F");

        let Document { text, edits } = self.open(&path)?;
        let keeps_a_changelog = text.contains("## [");
        let heading = if keeps_a_changelog {
            format!("## [{version}] - {date}")
        } else {
            format!("## {version} ({date})")
        };
        let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let mut offset = text.len() - text.trim_start_matches('\u{feff}').len();
        let mut lines = text[offset..].split_inclusive('\n');
        let first = lines.find(|line| {
            line.trim().starts_with("## ") || {
                offset += line.len();
                false
            }
        });
        edits.push(match first {
            Some(line) if changelog::is_unreleased(line) => {
                let line = line.trim_end();
                let kept = if keeps_a_changelog { format!("{line}{end}{end}") } else { String::new() };
                (offset..offset + line.len(), kept + &heading)
            }
            _ => (offset..offset, format!("{heading}{end}{end}- Release {version}.{end}{end}")),
        });
        Ok(())
    }
}

impl Document {
    /// Replaces the version whose first digit is at `start`, and keeps what is around it.
    fn respell(&mut self, start: usize, version: &Version) {
        let length = version_length(&self.text[start..]);
        let packaged = self.text[start..start + length].contains('~');
        self.edits
            .push((start..start + length, if packaged { version.packaged() } else { version.to_string() }));
    }
}

/// How much of `text` is a version: numbers and a pre-release, but not `.tar.gz` or `-ubuntu22.04`.
fn version_length(text: &str) -> usize {
    let numbers = |from: usize| {
        let mut end = from;
        for part in text[from..].split('.') {
            let length = part.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(part.len());
            if end > from && !part.starts_with(|c: char| c.is_ascii_digit()) {
                break;
            }
            end += length + usize::from(end > from);
            if length < part.len() {
                break;
            }
        }
        end
    };
    let end = numbers(0);
    let pre_release = text[end..].strip_prefix(['-', '~']).is_some_and(|rest| {
        let word = rest.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or("");
        names_pre_release(word)
    });
    if pre_release { numbers(end + 1) } else { end }
}
