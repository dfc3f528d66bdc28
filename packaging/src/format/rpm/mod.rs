//! Writes RPMs: what their headers say. The `rpm` crate encodes the headers; its builder would hold the
//! whole payload in memory.

mod archive;
mod payload;
pub mod repository;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use rpm::{DependencyFlags as Flags, IndexData, IndexTag as Tag};

use self::archive::{Archive, Relations};
use super::compress::Method;
use super::{Context, Record, Writer};
use crate::files;
use crate::manifest::Relation;
use crate::outline::{Kind, Outline};
use crate::package::Package;
use crate::plan::Plan;
use crate::setup::LUA;
use crate::stage::Entries;
use crate::system_folders::SystemFolders;
use crate::target::Arch;

/// OpenPGP's number for it.
const SHA256: u32 = 8;
/// Each scriptlet's name, the tags of its text and its interpreter, and the flag of what it requires.
pub const SCRIPTLETS: [(&str, Tag, Tag, Flags); 6] = [
    ("pretrans", Tag::RPMTAG_PRETRANS, Tag::RPMTAG_PRETRANSPROG, Flags::PRETRANS),
    ("pre", Tag::RPMTAG_PREIN, Tag::RPMTAG_PREINPROG, Flags::SCRIPT_PRE),
    ("post", Tag::RPMTAG_POSTIN, Tag::RPMTAG_POSTINPROG, Flags::SCRIPT_POST),
    ("preun", Tag::RPMTAG_PREUN, Tag::RPMTAG_PREUNPROG, Flags::SCRIPT_PREUN),
    ("postun", Tag::RPMTAG_POSTUN, Tag::RPMTAG_POSTUNPROG, Flags::SCRIPT_POSTUN),
    ("posttrans", Tag::RPMTAG_POSTTRANS, Tag::RPMTAG_POSTTRANSPROG, Flags::POSTTRANS),
];

type Tags = Vec<(Tag, IndexData)>;

fn text(text: &str) -> IndexData {
    IndexData::StringTag(text.to_owned())
}

/// The tags without which rpm takes no package.
fn identity(package: &Package, [version, release, arch]: [&str; 3]) -> Tags {
    let translated = |text: &str| IndexData::I18NString(vec![text.to_owned()]);
    vec![
        (Tag::RPMTAG_NAME, text(&package.name)),
        (Tag::RPMTAG_VERSION, text(version)),
        (Tag::RPMTAG_RELEASE, text(release)),
        (Tag::RPMTAG_ARCH, text(arch)),
        (Tag::RPMTAG_LICENSE, text(&package.license)),
        (Tag::RPMTAG_SUMMARY, translated(&package.summary)),
        (Tag::RPMTAG_DESCRIPTION, translated(&package.description)),
        (Tag::RPMTAG_GROUP, translated(group(&package.section))),
    ]
}

pub struct RpmWriter<'a> {
    context: &'a Context<'a>,
    system: SystemFolders,
    /// What all packages have.
    common: Tags,
}

impl<'a> RpmWriter<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let Context { plan, changelog, .. } = context;
        let project = &plan.manifest.project;
        let changes: Vec<_> = changelog.rpm().collect();
        // rpmbuild dates an entry at noon, so that it shows the same day in every time zone.
        let noons = changes.iter().map(|it| (it.2.timestamp() / 86_400 * 86_400 + 43_200) as u32);
        let mut common = vec![
            (Tag::RPMTAG_PACKAGER, text(&project.maintainer)),
            (Tag::RPMTAG_VENDOR, text(project.vendor())),
            (Tag::RPMTAG_CHANGELOGTIME, IndexData::Int32(noons.collect())),
            (
                Tag::RPMTAG_CHANGELOGNAME,
                IndexData::StringArray(changes.iter().map(|it| it.0.clone()).collect()),
            ),
            (
                Tag::RPMTAG_CHANGELOGTEXT,
                IndexData::StringArray(changes.iter().map(|it| it.1.clone()).collect()),
            ),
        ];
        common.extend(plan.epoch().map(|epoch| (Tag::RPMTAG_EPOCH, IndexData::Int32(vec![epoch]))));
        common.extend(project.url.as_deref().map(|url| (Tag::RPMTAG_URL, text(url))));
        common.extend(plan.commit().map(|commit| (Tag::RPMTAG_VCS, text(&format!("git:{commit}")))));
        Ok(Self { context, system: SystemFolders::new(plan)?, common })
    }

    fn source_name(&self) -> String {
        format!("{}-{}.src.rpm", self.context.plan.target.project, self.context.plan.file_version())
    }

    fn arch(&self, package: &Package) -> &'static str {
        if package.is_noarch { "noarch" } else { self.context.plan.target.arch.name() }
    }

    fn archive<'e>(&'e self, package: &Package, entries: &'e Entries) -> Archive<'e> {
        let Context { plan, changelog, signer, .. } = self.context;
        let mut tags = identity(package, [&plan.package_version(), &plan.release(), self.arch(package)]);
        tags.extend(self.common.iter().cloned());
        Archive {
            label: format!("{}-{}", package.name, plan.file_version()),
            tags,
            relations: Relations::default(),
            entries,
            programs: BTreeSet::new(),
            time: changelog.time,
            compression: plan.target.compression.for_package(package.is_debug()),
            has_md5: plan.target.may_have_old_rpm(),
            signer: *signer,
        }
    }

    /// Writes the source RPM, whose files have bare names.
    pub fn write_source(&self, main: &Package, sources: &Entries, build_requires: &[Relation]) -> Result<()> {
        let Package { summary, description, section, license, is_noarch, .. } = main;
        let [summary, description, section, license] =
            [summary, description, section, license].map(String::clone);
        let name = self.context.plan.target.project.clone();
        let source = Package {
            name,
            summary,
            description,
            section,
            license,
            is_noarch: *is_noarch,
            ..Package::default()
        };
        let mut archive = self.archive(&source, sources);
        archive.tags.push((Tag::RPMTAG_SOURCEPACKAGE, IndexData::Int32(vec![1])));
        for relation in build_requires {
            archive.relations.add(Kind::Requires, &relation.clone().into(), "");
        }
        archive.write(&self.context.folder.join("source").join(self.source_name()))
    }
}

impl Writer for RpmWriter<'_> {
    fn write_package(&self, package: &Package) -> Result<Record> {
        let Context { plan, folder, .. } = self.context;
        let (name, isa) = (&package.name, plan.target.arch.isa());
        let mut entries = package.entries.clone();
        entries.retain(|path, entry| !entry.is_folder() || !self.system.contains(path));
        let mut archive = self.archive(package, &entries);
        archive.programs = package.binaries.iter().map(|(path, _)| &**path).collect();
        let Archive { tags, relations, .. } = &mut archive;

        tags.push((Tag::RPMTAG_SOURCERPM, text(&self.source_name())));
        if !package.is_debug() {
            // `rpm --prefix` works only with a single prefix, so settings stay in /etc.
            tags.push((
                Tag::RPMTAG_PREFIXES,
                IndexData::StringArray(vec![plan.layout.get("prefix").to_owned()]),
            ));
        }
        for (slot, text_tag, interpreter_tag, flag) in SCRIPTLETS {
            let Some(script) = package.scripts.iter().find(|it| it.name == slot) else { continue };
            tags.extend([(text_tag, text(&script.text)), (interpreter_tag, text(script.interpreter))]);
            match script.interpreter {
                LUA => relations.need_feature("BuiltinLuaScripts", "4.2.2-1"),
                program => {
                    relations.insert(Kind::Requires, program.to_owned(), String::new(), Flags::INTERP | flag)
                }
            }
        }

        package.links.iter().for_each(|(kind, link)| relations.add(*kind, link, isa));
        let mut at_this_version =
            |kind, name, flags| relations.insert(kind, name, plan.full_version(), Flags::EQUAL | flags);
        at_this_version(Kind::Provides, name.clone(), Flags::ANY);
        if !package.is_noarch {
            at_this_version(Kind::Provides, format!("{name}{isa}"), Flags::ANY);
        }
        for kind in
            [Kind::Provides, Kind::Requires].into_iter().filter(|_| entries.values().any(|it| it.is_config()))
        {
            at_this_version(kind, format!("config({name})"), Flags::CONFIG);
        }
        for id in &package.build_ids {
            relations.insert(Kind::Provides, "debuginfo(build-id)".into(), (*id).to_owned(), Flags::EQUAL);
        }

        let location = package.location(format!("{name}-{}.{}.rpm", plan.file_version(), self.arch(package)));
        let path = folder.join(&location);
        archive.write(&path)?;
        Ok(Record { sha256: files::sha256(&path)?, location, text: String::new() })
    }

    fn write_index(&self, records: &[Record]) -> Result<()> {
        let has_debug = records.iter().any(|record| record.location.starts_with("debug/"));
        let (name, text) = rpmlintrc(self.context.plan, &self.context.plan.packages, has_debug);
        files::write(&self.context.folder.join(name), text)?;
        repository::write_index(self.context, records)
    }
}

/// Writes a package without files that only provides `names`.
pub fn write_provider(name: &str, summary: &str, names: BTreeSet<String>, path: &Path) -> Result<()> {
    let package =
        Package { name: name.into(), summary: summary.into(), license: "none".into(), ..Package::default() };
    let mut tags = identity(&package, ["1", "1", Arch::host()?.name()]);
    tags.push((Tag::RPMTAG_SOURCERPM, text(&format!("{name}-1-1.src.rpm"))));
    let mut relations = Relations::default();
    relations.insert(Kind::Provides, name.into(), "1-1".into(), Flags::EQUAL);
    names.into_iter().for_each(|name| relations.insert(Kind::Provides, name, String::new(), Flags::ANY));
    let (label, entries, programs, compression) =
        (name.into(), &Entries::new(), BTreeSet::new(), Method::Gzip.into());
    Archive { label, tags, relations, entries, programs, time: 1, compression, has_md5: true, signer: None }
        .write(path)
}

/// The RPM group that matches a Debian section.
pub fn group(section: &str) -> &'static str {
    match section {
        "libs" => "System/Libraries",
        "libdevel" => "Development/Libraries",
        "devel" => "Development/Tools",
        "debug" => "Development/Debug",
        "doc" => "Documentation",
        _ => "Applications/System",
    }
}

/// The name and text of the file that holds the overrides for rpmlint, to which an unused one is an error.
pub fn rpmlintrc(plan: &Plan, packages: &[Outline], has_debug: bool) -> (String, String) {
    let filters = packages.iter().flat_map(|package| {
        let name = package.name.replace('.', r"\.").replace('+', r"\+");
        let filter = move |(tag, reason)| format!("# {reason}\naddFilter(r\"^{name}\\.\\w+: .: {tag}\")\n");
        package.table.rpmlint.iter().map(filter)
    });
    let for_debug = "# A file of debug information has no dynamic section.\n\
                  addFilter(r\"-debuginfo\\.\\w+: .: (shared-library-without-dependency|statically-linked)\")\n";
    let text = filters.chain(has_debug.then(|| for_debug.to_owned())).collect();
    (format!("{}-rpmlintrc", plan.target.project), text)
}
