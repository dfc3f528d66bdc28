//! Reads an RPM or a DEB, whichever tool built it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rpm::{DependencyFlags as Flags, FileFlags};

use super::compress::decompressed;
use super::rpm::SCRIPTLETS;
use crate::elf::Elf;
use crate::files;
use crate::outline::Kind;
use crate::pattern::resolve;
use crate::target::Format;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum FileKind {
    #[default]
    File,
    Folder,
    Link(String),
    Ghost,
}

#[derive(Clone, Default)]
pub struct File {
    pub kind: FileKind,
    pub mode: u32,
    pub owner: String,
    /// Such as `config`, or its capabilities.
    pub marks: Vec<String>,
    pub checksum: String,
}

impl File {
    /// An upgrade keeps its edits.
    pub fn is_setting(&self) -> bool {
        self.kind == FileKind::File && self.marks.iter().any(|mark| mark == "config")
    }

    /// All but the content.
    pub fn attributes(&self) -> String {
        let kind = match &self.kind {
            FileKind::Link(target) => return format!("link to {target}"),
            FileKind::File => "file",
            FileKind::Folder => "folder",
            FileKind::Ghost => "ghost",
        };
        format!("{kind} {:04o} {} {}", self.mode & 0o7777, self.owner, self.marks.join(" "))
            .trim_end()
            .to_owned()
    }
}

#[derive(Default)]
pub struct Contents {
    pub path: PathBuf,
    pub name: String,
    pub version: String,
    pub files: BTreeMap<String, File>,
    pub relations: BTreeSet<(Kind, String)>,
    pub scripts: BTreeMap<String, String>,
    pub sonames: BTreeSet<String>,
    pub symbols: BTreeSet<String>,
}

/// Reads one package, or all below a folder but those of sources and debug symbols. Each has its key: its
/// repository's folder, or else its format, and its name.
pub fn read_all(place: &Path) -> Result<BTreeMap<String, Contents>> {
    let paths: Vec<_> = if place.is_file() {
        vec![(String::new(), place.to_owned())]
    } else {
        files::walk(place)?.into_iter().map(|(name, entry)| (name, entry.into_path())).collect()
    };
    let mut packages = BTreeMap::new();
    for (name, path) in paths {
        let left_out =
            [".src.rpm", "-debuginfo-", "-debugsource-", "-dbgsym_"].iter().any(|it| name.contains(it));
        let format = path.extension().and_then(|it| it.to_str()?.parse::<Format>().ok());
        let Some(format) = format.filter(|_| !left_out) else { continue };
        let mut contents = Contents { path: path.clone(), ..Contents::default() };
        let result = if format == Format::Rpm { contents.read_rpm() } else { contents.read_deb() };
        result.with_context(|| format!("cannot read the package {}", path.display()))?;
        // rpmbuild has a folder for each architecture.
        let folder = name.rsplit_once('/').map(|(folder, _)| folder);
        let folder = folder.filter(|it| *it != "noarch" && it.parse::<crate::target::Arch>().is_err());
        let key = format!("{}/{}", folder.unwrap_or(format.name()), contents.name);
        ensure!(!packages.contains_key(&key), "{} holds two versions of {key}; take one", place.display());
        packages.insert(key, contents);
    }
    ensure!(!packages.is_empty(), "{} holds no RPM or DEB", place.display());
    Ok(packages)
}

impl Contents {
    /// Returns the checksum of a file, and notes what it offers if it is a library.
    fn inspect(&mut self, mut content: impl Read) -> Result<String> {
        let mut start = Vec::new();
        content.by_ref().take(4).read_to_end(&mut start)?;
        let mut content = start.as_slice().chain(content);
        if start != b"\x7fELF" {
            return files::digest::<sha2::Sha256>(content);
        }
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut content, &mut copy)?;
        // One that is damaged is data, and offers nothing.
        if let Ok(Some(Elf { soname: Some(soname), exports, .. })) = Elf::read(&mut copy, true) {
            self.symbols.extend(exports.into_iter().map(|symbol| match symbol.version {
                Some(version) => format!("{soname} {}@{version}", symbol.name),
                None => format!("{soname} {}", symbol.name),
            }));
            self.sonames.insert(soname);
        }
        copy.rewind()?;
        files::digest::<sha2::Sha256>(copy)
    }

    fn read_rpm(&mut self) -> Result<()> {
        let mut reader = rpm::PackageReader::open(&self.path)?;
        let header = &reader.metadata;
        let epoch =
            header.get_epoch().ok().filter(|it| *it > 0).map(|it| format!("{it}:")).unwrap_or_default();
        self.version = format!("{epoch}{}-{}", header.get_version()?, header.get_release()?);
        self.name = header.get_name()?.to_owned();
        let relations = [
            (Kind::Requires, header.get_requires()?),
            (Kind::Recommends, header.get_recommends()?),
            (Kind::Suggests, header.get_suggests()?),
            (Kind::Enhances, header.get_enhances()?),
            (Kind::Supplements, header.get_supplements()?),
            (Kind::Provides, header.get_provides()?),
            (Kind::Conflicts, header.get_conflicts()?),
            (Kind::Replaces, header.get_obsoletes()?),
        ];
        for (kind, list) in relations {
            for it in list.iter().filter(|it| !it.name.starts_with("rpmlib(")) {
                let signs = [(Flags::LESS, '<'), (Flags::GREATER, '>'), (Flags::EQUAL, '=')];
                let sign: String =
                    signs.iter().filter(|(flag, _)| it.flags.contains(*flag)).map(|it| it.1).collect();
                let kind = if it.flags & (Flags::SCRIPT_PRE | Flags::INTERP) == Flags::SCRIPT_PRE {
                    Kind::PreRequires
                } else {
                    kind
                };
                self.relations.insert((kind, format!("{} {sign} {}", it.name, it.version).trim().to_owned()));
            }
        }
        for (name, text, interpreter, _) in SCRIPTLETS {
            if header.header.entry_is_present(text) || header.header.entry_is_present(interpreter) {
                let text = header.header.get_entry_data_as_string(text).unwrap_or_default();
                self.scripts.insert(name.to_owned(), text.trim_end().to_owned());
            }
        }
        let mut checksums = BTreeMap::new();
        for it in header.get_file_entries()? {
            let flags = it.flags();
            let role = match () {
                () if flags.contains(FileFlags::CONFIG | FileFlags::NOREPLACE) => Some("config"),
                () if flags.contains(FileFlags::CONFIG) => Some("replaced-config"),
                () if flags.contains(FileFlags::LICENSE) => Some("license"),
                () => flags.contains(FileFlags::DOC).then_some("doc"),
            };
            let kind = match it.file_type() {
                _ if flags.contains(FileFlags::GHOST) => FileKind::Ghost,
                rpm::FileType::Dir => FileKind::Folder,
                rpm::FileType::SymbolicLink => FileKind::Link(it.linkto().unwrap_or_default().to_owned()),
                _ => FileKind::File,
            };
            let marks = role
                .into_iter()
                .chain(it.caps().filter(|caps| !["", "="].contains(caps)))
                .map(str::to_owned)
                .collect();
            let (owner, path) = (format!("{}:{}", it.user(), it.group()), it.path().display().to_string());
            checksums.insert(path.clone(), it.digest().map(|it| it.as_hex().to_owned()));
            self.files.insert(
                path,
                File { kind, mode: it.permissions().into(), owner, marks, checksum: String::new() },
            );
        }
        // Of the names of one file only the last has content, and all have one digest in the header.
        let mut by_digest = BTreeMap::new();
        while let Some(mut file) = reader.next_file()? {
            if let Some(Some(digest)) = checksums.get(&file.metadata.path().display().to_string()) {
                let is_whole = file.metadata.size() == 0;
                let mut first = Vec::new();
                file.by_ref().take(1).read_to_end(&mut first)?;
                if is_whole || !first.is_empty() {
                    by_digest.insert(digest, self.inspect(first.as_slice().chain(&mut file))?);
                }
            }
            file.finish()?;
        }
        for (file, digest) in self.files.values_mut().zip(checksums.values()) {
            file.checksum = digest.as_ref().and_then(|it| by_digest.get(it)).cloned().unwrap_or_default();
        }
        Ok(())
    }

    fn read_deb(&mut self) -> Result<()> {
        let mut archive = ar::Archive::new(BufReader::new(files::open(&self.path)?));
        let mut settings = String::new();
        while let Some(member) = archive.next_entry().transpose()? {
            let is_control = member.header().identifier().starts_with(b"control.tar");
            if !is_control && !member.header().identifier().starts_with(b"data.tar") {
                continue;
            }
            for entry in tar::Archive::new(decompressed(member)?).entries()? {
                let entry = entry?;
                let path = resolve("", &entry.path()?.to_string_lossy());
                match &path[1..] {
                    "" => {}
                    _ if !is_control => self.add_from_tar(path, entry)?,
                    "control" => self.read_control(&io::read_to_string(entry)?)?,
                    "conffiles" => settings = io::read_to_string(entry)?,
                    "md5sums" => {}
                    name => {
                        let bytes =
                            BufReader::new(entry.take(16 << 20)).bytes().collect::<Result<Vec<_>, _>>()?;
                        self.scripts
                            .insert(name.to_owned(), String::from_utf8_lossy(&bytes).trim_end().to_owned());
                    }
                }
            }
        }
        for path in settings.lines() {
            self.files.entry(path.to_owned()).and_modify(|file| file.marks.push("config".into()));
        }
        // A DEB lists every folder above its files, so only those are kept that tell something.
        let filled: BTreeSet<_> =
            self.files.keys().map(|path| crate::pattern::split(path).0.to_owned()).collect();
        self.files.retain(|path, it| !filled.contains(path) || it.attributes() != "folder 0755 root:root");
        ensure!(!self.name.is_empty(), "it has no control file");
        Ok(())
    }

    fn add_from_tar(&mut self, path: String, entry: tar::Entry<impl Read>) -> Result<()> {
        let header = entry.header();
        let name = |name: Result<Option<&str>, _>, id: u64| match name {
            Ok(Some(name)) if !name.is_empty() => name.to_owned(),
            _ if id == 0 => "root".to_owned(),
            _ => id.to_string(),
        };
        let [user, group] = [(header.username(), header.uid()), (header.groupname(), header.gid())]
            .map(|it| name(it.0, it.1.unwrap_or(0)));
        let mut file = File { mode: header.mode()?, owner: format!("{user}:{group}"), ..File::default() };
        match (header.entry_type(), entry.link_name()?.map(|it| it.to_string_lossy().into_owned())) {
            (tar::EntryType::Link, Some(first)) => {
                file = self.files.get(&resolve("", &first)).cloned().unwrap_or(file)
            }
            (tar::EntryType::Directory, _) => file.kind = FileKind::Folder,
            (_, Some(target)) => file.kind = FileKind::Link(target),
            _ => file.checksum = self.inspect(entry)?,
        }
        self.files.insert(path, file);
        Ok(())
    }

    fn read_control(&mut self, text: &str) -> Result<()> {
        let text = text.replace("\n ", " ");
        let field = |name: &str| {
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
        };
        self.name = field("Package").context("it has no name")?.to_owned();
        self.version = field("Version").context("it has no version")?.to_owned();
        for kind in Kind::ALL {
            let items = field(kind.field(Format::Deb)).into_iter().flat_map(|list| list.split(','));
            self.relations
                .extend(items.map(str::trim).filter(|it| !it.is_empty()).map(|it| (kind, it.to_owned())));
        }
        Ok(())
    }
}
