//! Inspects programs and libraries, holds them to the target's floors, and splits their debug information off.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, bail, ensure};

use super::{Content, Entries, Entry};
use crate::compile::objcopy;
use crate::elf::Elf;
use crate::files;
use crate::manifest::Treatment;
use crate::pattern::{self, is_below};
use crate::plan::Plan;
use crate::process::{self, in_parallel};
use crate::version::Version;

#[derive(Clone)]
pub struct Binary {
    /// None for a static library.
    pub elf: Option<Elf>,
    pub stripped: PathBuf,
    pub debug_info: Option<PathBuf>,
}

/// Where an ELF file is never run.
pub const DATA_FOLDERS: [&str; 5] =
    ["/usr/share/doc", "/usr/lib/firmware", "/lib/firmware", "/usr/lib/debug", "/usr/src"];

pub fn is_library_name(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.") || name.ends_with(".node")
}

/// A file, or one with several names, and what may be done to it.
type Key<'a> = (Result<(u64, u64), &'a Path>, bool);

/// `None` unless the entry may be code: something to run, or to link.
fn key<'e>(path: &str, entry: &'e Entry) -> Option<Key<'e>> {
    let Content::File(file) = &entry.content else { return None };
    let may_be_code =
        entry.is_executable() || is_library_name(pattern::split(path).1) || path.ends_with(".a");
    let is_data = entry.treatment == Treatment::Data || DATA_FOLDERS.iter().any(|it| is_below(it, path));
    (may_be_code && !is_data)
        .then(|| (entry.inode.ok_or(file.as_path()), entry.treatment == Treatment::Usual))
}

/// Remembers each file that it has seen, since the formats and most targets share them.
pub struct Binaries {
    folder: PathBuf,
    seen: HashMap<String, Option<Binary>>,
}

impl Binaries {
    pub fn new(work: &Path) -> Result<Self> {
        Ok(Self { folder: files::reset_folder(work.join("stripped"))?, seen: HashMap::new() })
    }

    fn name(plan: &Plan, key: Key) -> String {
        format!("{} {key:?}", plan.target.arch.name())
    }

    pub fn add(&mut self, plan: &Plan, packages: &[Entries]) -> Result<()> {
        let mut new = indexmap::IndexMap::new();
        for (path, entry) in packages.iter().flatten() {
            if let (Some(key), Content::File(file)) = (key(path, entry), &entry.content)
                && !self.seen.contains_key(&Self::name(plan, key))
            {
                let stripped = key.1.then(|| self.folder.join((self.seen.len() + new.len()).to_string()));
                new.entry(Self::name(plan, key)).or_insert((path, file, stripped));
            }
        }
        let jobs: Vec<_> = new.values().collect();
        let size = |job: &&(_, &PathBuf, _)| job.1.metadata().map_or(0, |it| it.len());
        let split =
            in_parallel(&jobs, size, |(path, file, stripped)| split(plan, path, file, stripped.as_deref()))?;
        self.seen.extend(new.into_keys().zip(split));
        Ok(())
    }

    pub fn get(&self, plan: &Plan, path: &str, entry: &Entry) -> Option<&Binary> {
        self.seen.get(&Self::name(plan, key(path, entry)?))?.as_ref()
    }
}

/// Writes the stripped file to `stripped`, unless that is `None` or there is nothing to gain.
fn split(plan: &Plan, path: &str, file: &Path, stripped: Option<&Path>) -> Result<Option<Binary>> {
    let arch = plan.target.arch;
    let copy = |flags: &[&str], to: Option<PathBuf>| -> Result<Option<PathBuf>> {
        let Some(to) = to else { return Ok(None) };
        process::output(Command::new(objcopy(arch)?).args(flags).arg(file).arg(&to)).map(|_| Some(to))
    };
    let is_among_data = plan.layout.is_below("datadir", path);
    let advice = "fix: make the build use $CC, which compiles for the target; if the file is not run there, give it data = true";
    let elf = match Elf::open(file) {
        Err(_) if is_among_data => return Ok(None),
        elf => elf.map_err(|error| anyhow!("{path}: {error:#}\n{advice}"))?,
    };
    let Some(elf) = elf else {
        if !path.ends_with(".a") || is_among_data || Entry::file(file.to_owned()).start(8)? != b"!<arch>\n" {
            return Ok(None);
        }
        // Its debug information has nowhere else to go, but no C linker reads the bitcode.
        let stripped = copy(&["-D", "-R.llvmbc", "-R.llvmcmd"], stripped.map(Path::to_owned))?;
        return Ok(Some(Binary {
            elf: None,
            stripped: stripped.unwrap_or(file.to_owned()),
            debug_info: None,
        }));
    };
    if elf.arch != Some(arch) {
        ensure!(is_among_data, "{path} is not built for {}\n{advice}", arch.name());
        return Ok(None);
    }
    // objcopy drops what follows the last section, where self-extracting programs keep their data.
    let stripped = stripped.filter(|_| elf.has_symbols && !elf.has_appended_data);
    let keeps =
        elf.has_debug_info && elf.build_id.is_some() && plan.manifest.build.debug_packages != Some(false);
    let debug_info =
        copy(&["--only-keep-debug"], stripped.filter(|_| keeps).map(|it| it.with_extension("debug")))?;
    let stripped = copy(&["--strip-unneeded", "-R.comment"], stripped.map(Path::to_owned))?;
    Ok(Some(Binary { elf: Some(elf), stripped: stripped.unwrap_or(file.to_owned()), debug_info }))
}

/// The release of glibc that brought a symbol version.
pub fn glibc_since(symbol_version: &str) -> Option<Version> {
    match symbol_version.strip_prefix("GLIBC_")? {
        "ABI_DT_RELR" => "2.36".parse().ok(),
        number => number.parse().ok(),
    }
}

/// Refuses a binary that would not load on the target.
pub fn check_floors(plan: &Plan, path: &str, elf: &Elf) -> Result<()> {
    for (name, floor) in &plan.target.floors {
        let library = plan.manifest.libraries.get(&**name);
        for (soname, versions) in &elf.needed {
            let too_new = |version: &&String| match library {
                None => glibc_since(version).is_some_and(|since| since > *floor),
                Some(library) => {
                    library.sonames.contains_key(&**soname)
                        && library.since.get(&***version).is_none_or(|since| since > floor)
                }
            };
            if let Some(version) = versions.iter().find(too_new) {
                bail!(
                    "{path} needs {version} from {soname}, which {} ({name} {floor}) does not have\n\
                     fix: link it with $CC and $LDFLAGS, look newer calls up at run time, or raise the floor",
                    plan.target.name
                );
            }
        }
    }
    Ok(())
}
