//! What a binary needs and offers, read without loading it whole.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, FileKind, Object, ReadCache, ReadRef, StringTable};

use crate::files;
use crate::target::Arch;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol {
    pub name: String,
    pub version: Option<String>,
    /// A hidden version serves only the programs that were linked against it.
    pub hidden: bool,
    /// The size of a variable; none for a function.
    pub size: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Elf {
    pub arch: Option<Arch>,
    pub soname: Option<String>,
    /// Each library that it needs, with the symbol versions that it needs from there.
    pub needed: BTreeMap<String, BTreeSet<String>>,
    /// The symbols that it needs, as `name@version`, or `name@Base` without one.
    pub imports: HashSet<String>,
    /// The symbol versions that it defines.
    pub versions: BTreeSet<String>,
    /// Empty unless they were asked for.
    pub exports: Vec<Symbol>,
    pub run_path: Vec<String>,
    pub is_library: bool,
    pub has_symbols: bool,
    pub has_appended_data: bool,
    pub build_id: Option<String>,
    pub has_debug_info: bool,
    pub needs_gnu_hash: bool,
}

impl Elf {
    /// `None` unless the file is a 64-bit program or shared library.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Self::read(files::open(path)?, false)
            .with_context(|| format!("{} is a damaged ELF file", path.display()))
    }

    pub fn read(content: impl Read + Seek, with_exports: bool) -> Result<Option<Self>> {
        let data = &ReadCache::new(content);
        if !matches!(FileKind::parse(data), Ok(FileKind::Elf64)) {
            return Ok(None);
        }
        let file = ElfFile64::<Endianness, _>::parse(data)?;
        let (header, endian) = (file.elf_header(), file.endian());
        if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(endian)) {
            return Ok(None);
        }
        let (segments, sections) = (file.elf_program_headers(), file.elf_section_table());
        let ranges = segments
            .iter()
            .map(|it| it.file_range(endian))
            .chain(sections.iter().filter_map(|it| it.file_range(endian)));
        let table = (header.e_shoff(endian), sections.len() as u64 * u64::from(header.e_shentsize(endian)));
        let end = ranges.chain([table]).map(|(start, length)| start.saturating_add(length)).max();
        let has = |section| file.section_by_name(section).is_some();
        let mut result = Self {
            arch: match header.e_machine(endian) {
                elf::EM_X86_64 => Some(Arch::X86_64),
                elf::EM_AARCH64 => Some(Arch::Aarch64),
                elf::EM_PPC64 => Some(Arch::Ppc64le),
                elf::EM_S390 => Some(Arch::S390x),
                _ => None,
            },
            build_id: file.build_id()?.map(hex::encode).filter(|id| id.len() > 2),
            has_debug_info: has(".debug_info"),
            is_library: header.e_type(endian) == elf::ET_DYN
                && segments.iter().all(|it| it.p_type(endian) != elf::PT_INTERP),
            has_symbols: has(".symtab") || has(".debug_info"),
            has_appended_data: end < data.len().ok(),
            needs_gnu_hash: has(".gnu.hash") && !has(".hash"),
            ..Self::default()
        };
        result.read_dynamic(&file, data, with_exports)?;
        result.is_library |= result.soname.is_some();
        Ok(Some(result))
    }

    fn read_dynamic<'d, R: ReadRef<'d>>(
        &mut self,
        file: &ElfFile64<'d, Endianness, R>,
        data: R,
        with_exports: bool,
    ) -> Result<()> {
        let (sections, endian) = (file.elf_section_table(), file.endian());
        let Some((entries, link)) = sections.dynamic(endian, data)? else { return Ok(()) };
        // Read whole, since the cache would read each name by itself.
        let names = sections.section(link)?.data(endian, data)?;
        let strings = StringTable::new(names, 0, names.len() as u64);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let string = |entry: &elf::Dyn64<Endianness>| {
            let bytes = entry.val32(endian).and_then(|offset| strings.get(offset).ok());
            bytes.map(text).context("a name lies outside the string table")
        };
        for entry in entries {
            match entry.tag32(endian) {
                Some(elf::DT_SONAME) => self.soname = Some(string(entry)?),
                Some(elf::DT_NEEDED) => {
                    self.needed.entry(string(entry)?).or_default();
                }
                Some(elf::DT_RPATH | elf::DT_RUNPATH) => {
                    let list = string(entry)?;
                    self.run_path.extend(list.split(':').filter(|_| !list.is_empty()).map(str::to_owned));
                }
                _ => {}
            }
        }
        if let Some((mut definitions, _)) = sections.gnu_verdef(endian, data)? {
            while let Some((definition, mut names)) = definitions.next()? {
                if let Some(name) =
                    names.next()?.filter(|_| definition.vd_flags.get(endian) & elf::VER_FLG_BASE == 0)
                {
                    self.versions.insert(text(name.name(endian, strings)?));
                }
            }
        }
        if let Some((mut libraries, _)) = sections.gnu_verneed(endian, data)? {
            while let Some((library, mut versions)) = libraries.next()? {
                let needed = self.needed.entry(text(library.file(endian, strings)?)).or_default();
                while let Some(version) = versions.next()? {
                    needed.insert(text(version.name(endian, strings)?));
                }
            }
        }
        let versions: object::read::elf::VersionTable<FileHeader64<Endianness>> =
            sections.versions(endian, data)?.unwrap_or_default();
        let symbols = file.elf_dynamic_symbol_table();
        for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| !symbol.is_local()) {
            let version_index = versions.version_index(endian, index);
            let name = || symbol.name(endian, strings).map(text);
            let version = || versions.version(version_index).map(|it| it.map(|it| text(it.name())));
            // A program's copy of a library's variable is defined, and needed all the same.
            if symbol.is_undefined(endian) || (!self.is_library && symbol.st_type() == elf::STT_OBJECT) {
                self.imports.insert(format!("{}@{}", name()?, version()?.as_deref().unwrap_or("Base")));
            }
            if with_exports
                && self.soname.is_some()
                && !symbol.is_undefined(endian)
                && !symbol.is_absolute(endian)
            {
                self.exports.push(Symbol {
                    name: name()?,
                    version: version()?,
                    hidden: version_index.is_hidden(),
                    size: (symbol.st_type() == elf::STT_OBJECT).then(|| symbol.st_size(endian)),
                });
            }
        }
        Ok(())
    }
}

/// A library and its symbol versions, in rpm's spelling. As for rpmbuild, one of an odd name has none.
pub fn rpm_capabilities<'a>(soname: &'a str, versions: &'a BTreeSet<String>) -> impl Iterator<Item = String> {
    let is_usual =
        soname.contains(".so") && ["lib", "ld.", "ld-", "ld64"].iter().any(|it| soname.starts_with(it));
    let versions = versions.iter().map(String::as_str).chain([""]).filter(move |_| is_usual);
    versions.map(move |version| format!("{soname}({version})(64bit)"))
}
