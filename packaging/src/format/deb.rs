//! Writes DEBs. The payload streams through a temporary file, so its size does not matter.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io::{Seek, Write};

use anyhow::Result;

use super::{Context, Hashing, Record, Writer, deb_repository, tar};
use crate::dpkg_database::split_soname;
use crate::files;
use crate::manifest::{Alternatives, Relation};
use crate::outline::{Kind, Outline};
use crate::package::Package;
use crate::process::{in_parallel, join};
use crate::setup;
use crate::stage::{Content, Entries, Entry, add_parents, first_names};
use crate::target::Format;
use crate::version::Comparison;

pub const LDCONFIG_TRIGGER: &str = "activate-noawait ldconfig";

pub struct DebWriter<'a> {
    context: &'a Context<'a>,
    changelog: Entry,
}

impl<'a> DebWriter<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        Ok(Self { context, changelog: Entry::bytes(files::gzip(context.changelog.debian().as_bytes())?) })
    }

    /// The entries, with the documents that every package carries, unless it has its own.
    fn entries(&self, package: &Package) -> Entries {
        let name = &package.name;
        let (folder, mut added) = (format!("/usr/share/doc/{name}"), Entries::new());
        if let Some(subject) = name.strip_suffix("-dbgsym").filter(|_| package.is_debug()) {
            added.insert(folder, Entry::new(Content::Link(subject.to_owned())));
        } else if package.entries.get(&folder).is_none_or(Entry::is_folder) {
            added.insert(format!("{folder}/copyright"), Entry::bytes(&*package.copyright));
            added.insert(format!("{folder}/changelog.Debian.gz"), self.changelog.clone());
        }
        if let Some(overrides) = package.outline.and_then(lintian_overrides) {
            added.insert(format!("/usr/share/lintian/overrides/{name}"), Entry::bytes(overrides));
        }
        add_parents(&mut added, &Entries::new());
        added.append(&mut package.entries.clone());
        added.retain(|_, entry| !entry.is_ghost());
        added
    }

    fn arch(&self, package: &Package) -> &'static str {
        if package.is_noarch { "all" } else { self.context.plan.target.arch.debian() }
    }

    fn control(&self, package: &Package, kibibytes: u64) -> Result<String> {
        let plan = self.context.plan;
        let project = &plan.manifest.project;
        let mut text = format!("Package: {}\n", package.name);
        if package.name != plan.target.project {
            writeln!(text, "Source: {}", plan.target.project)?;
        }
        writeln!(text, "Version: {}\nArchitecture: {}", plan.full_version(), self.arch(package))?;
        writeln!(text, "Maintainer: {}\nInstalled-Size: {kibibytes}", project.maintainer)?;
        for kind in Kind::ALL {
            let items = field(package.links.iter().map(|(kind, it)| (*kind, it)), kind);
            if !items.is_empty() {
                writeln!(text, "{}: {}", kind.field(Format::Deb), items.join(", "))?;
            }
        }
        writeln!(text, "Section: {}\nPriority: optional", package.section)?;
        if let Some(url) = &project.url {
            writeln!(text, "Homepage: {url}")?;
        }
        if package.is_debug() {
            writeln!(text, "Auto-Built-Package: debug-symbols\nBuild-Ids: {}", package.build_ids.join(" "))?;
        }
        Ok(text + &format!("Description: {}\n{}", package.summary, continued(&package.description)))
    }

    fn control_files(&self, package: &Package, entries: &Entries, control: &str) -> Result<Entries> {
        let plan = self.context.plan;
        let mut texts: BTreeMap<&str, String> = [("/control", control.to_owned())].into();
        let (settings, others): (Vec<_>, Vec<_>) =
            entries.iter().filter(|it| it.1.is_regular()).partition(|it| it.1.is_config());
        for (path, _) in settings {
            writeln!(texts.entry("/conffiles").or_default(), "{path}")?;
        }
        for ((path, _), sum) in
            others.iter().zip(in_parallel(&others, |_| 0, |it| files::md5(it.1.reader()?))?)
        {
            writeln!(texts.entry("/md5sums").or_default(), "{}  {}", hex::encode(sum), &path[1..])?;
        }
        if package.runs_ldconfig {
            texts.insert("/triggers", format!("{LDCONFIG_TRIGGER}\n"));
        }
        for (stem, number) in
            package.public_libraries.iter().filter_map(|it| split_soname(it)).collect::<BTreeSet<_>>()
        {
            let (name, version) = (&package.name, plan.epoch_prefix() + &plan.package_version());
            writeln!(texts.entry("/shlibs").or_default(), "{stem} {number} {name} (>= {version})")?;
        }
        let scripts = package.scripts.iter().map(|script| {
            (
                format!("/{}", script.name),
                Entry { mode: 0o755, ..Entry::bytes(setup::deb::START.to_owned() + &script.text) },
            )
        });
        Ok(texts
            .into_iter()
            .map(|(name, text)| (name.to_owned(), Entry::bytes(text)))
            .chain(scripts)
            .collect())
    }

    /// The header of a member of an ar archive.
    fn member(&self, name: &str, size: u64) -> Result<String> {
        anyhow::ensure!(
            size < 10_000_000_000,
            "a DEB holds at most 9.3 GiB once compressed; split the package"
        );
        Ok(format!("{name:16}{:<12}0     0     100644  {size:<10}`\n", self.context.changelog.time))
    }
}

impl Writer for DebWriter<'_> {
    fn write_package(&self, package: &Package) -> Result<Record> {
        let Context { plan, changelog, folder, .. } = self.context;
        let entries = self.entries(package);
        let stored =
            entries.values().zip(first_names(&entries)).enumerate().filter(|(number, it)| *number == it.1);
        let sizes = stored.map(|(_, (entry, _))| entry.size()).collect::<Result<Vec<_>>>()?;
        let control = self.control(package, sizes.iter().map(|size| size.div_ceil(1024).max(1)).sum())?;
        let location =
            package.location(format!("{}_{}_{}.deb", package.name, plan.file_version(), self.arch(package)));
        let mut file = Hashing::new(files::create(&folder.join(&location))?);

        let (compression, size) =
            (plan.target.compression.for_package(package.is_debug()), sizes.iter().sum());
        let (start, data) = join(
            size,
            || {
                let files = self.control_files(package, &entries, &control)?;
                compression.apply(0, Vec::new(), |stream| tar::write(stream, &files, changelog.time))
            },
            || {
                compression.apply(size, tempfile::tempfile_in(folder)?, |it| {
                    tar::write(it, &entries, changelog.time)
                })
            },
        );
        let (start, mut data, extension) = (start?, data?, compression.method.extension());
        let length = data.stream_position()?;
        data.rewind()?;
        write!(file, "!<arch>\n{}2.0\n", self.member("debian-binary", 4)?)?;
        file.write_all(self.member(&format!("control.tar{extension}"), start.len() as u64)?.as_bytes())?;
        file.write_all(&[&start[..], &b"\n"[..start.len() % 2]].concat())?;
        file.write_all(self.member(&format!("data.tar{extension}"), length)?.as_bytes())?;
        files::copy(data, &mut file)?;
        file.write_all(&b"\n"[..(length % 2) as usize])?;
        let (size, sha256) = file.finish();
        Ok(Record {
            text: format!("{control}Filename: ./{location}\nSize: {size}\nSHA256: {sha256}\n"),
            location,
            sha256,
        })
    }

    fn write_index(&self, records: &[Record]) -> Result<()> {
        deb_repository::write_index(self.context, records)
    }
}

/// The items of one field, without those that another item implies, as dpkg-gencontrol has them.
pub fn field<'a>(links: impl Iterator<Item = (Kind, &'a Alternatives)> + Clone, kind: Kind) -> Vec<String> {
    let implies = |strong: &Relation, weak: &Relation| {
        strong.name == weak.name
            && match (&strong.bound, &weak.bound) {
                (
                    Some((Comparison::Equal | Comparison::GreaterOrEqual, a)),
                    Some((Comparison::GreaterOrEqual, b)),
                ) => deb_version::compare_versions(a, b).is_ge(),
                (strong, weak) => weak.is_none() || strong == weak,
            }
    };
    let is_implied = |item: &Alternatives| {
        let stronger =
            links.clone().filter(|it| it.0 < kind || (it.0 == kind && it.1.debian() != item.debian()));
        stronger.into_iter().any(|(_, it)| {
            it.0.len() <= item.0.len()
                && it.0.iter().all(|a| item.0.iter().any(|b| implies(a, b)))
                && (it.0.len() == 1 || it.0 == item.0)
        })
    };
    let items = links.clone().filter(|it| it.0 == kind && (kind > Kind::Suggests || !is_implied(it.1)));
    Vec::from_iter(items.map(|(_, it)| it.debian()).collect::<BTreeSet<_>>())
}

/// Text as the continuation lines of a field, so that none of it can start another.
pub fn continued(text: &str) -> String {
    let line = |line: &str| match line.trim_end() {
        "" => " .\n".to_owned(),
        // A dot in the first column is markup.
        line if line.starts_with('.') => format!("  {line}\n"),
        line => format!(" {line}\n"),
    };
    text.lines().map(line).collect()
}

pub fn lintian_overrides(outline: &Outline) -> Option<String> {
    let lines =
        outline.table.lintian.iter().map(|(tag, reason)| format!("# {reason}\n{}: {tag}\n", outline.name));
    Some(lines.collect::<String>()).filter(|text| !text.is_empty())
}
