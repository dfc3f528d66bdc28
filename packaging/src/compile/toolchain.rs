//! Chooses between the host's compilers and zig, which links for another architecture or an older glibc.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::elf::Elf;
use crate::manifest::Library;
use crate::plan::Plan;
use crate::target::{Arch, Target};
use crate::version::Version;
use crate::{files, host, process};

pub enum Toolchain {
    Host,
    Zig { arch: Arch, floors: BTreeMap<String, Version> },
}

impl Toolchain {
    pub fn for_target(target: &Target) -> Result<Self> {
        let older =
            target.floors.get("glibc").is_some_and(|floor| host::glibc().is_none_or(|it| *floor < it));
        Ok(if older || target.arch != Arch::host()? {
            Self::Zig { arch: target.arch, floors: target.floors.clone() }
        } else {
            Self::Host
        })
    }

    /// Builds with the same name and the same switches are the same build.
    pub fn name(&self) -> String {
        match self {
            Self::Host => "host".to_owned(),
            Self::Zig { arch, floors } => floors
                .iter()
                .fold(arch.name().to_owned(), |name, (library, it)| format!("{name}-{library}-{it}")),
        }
    }

    /// Fails, with the fix, unless the host has what this toolchain needs.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        let Self::Zig { arch, .. } = self else { return Ok(()) };
        let why = format!("{} ({}) differs from this host", plan.target.folder, self.name());
        let uses_cargo = plan.manifest.build.cargo;
        let linkable = zig().is_some() && (!uses_cargo || host::find_program("cargo-zigbuild").is_some());
        ensure!(linkable, "{why}, and is linked with zig\nfix: pip install ziglang cargo-zigbuild");
        let triple = arch.rust_triple();
        ensure!(
            !uses_cargo || rust_has(plan, &triple)? || rust_has(plan, "src")?,
            "{why}, and Rust has no standard library for it\nfix: rustup target add {triple}"
        );
        objcopy(*arch).map(drop)
    }

    /// Adds cargo's subcommand and target, and returns the flags that rustc needs.
    pub fn start_cargo(&self, cargo: &mut Command, plan: &Plan, work: &Path) -> Result<Vec<String>> {
        let Self::Zig { arch, .. } = self else {
            cargo.arg("build");
            return Ok(Vec::new());
        };
        cargo.args(["zigbuild", "--target", &format!("{}{}", arch.rust_triple(), self.glibc_suffix())]);
        if !rust_has(plan, &arch.rust_triple())? {
            cargo.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1");
        }
        let stubs = self.stubs(plan, work)?;
        Ok(vec![format!("-Lnative={}", stubs.display())])
    }

    /// The variables that make `configure` and `make` use this toolchain.
    pub fn c_environment(&self, plan: &Plan, work: &Path) -> Result<Vec<(&'static str, String)>> {
        let flags = super::flags::for_linker(plan);
        let Self::Zig { .. } = self else { return Ok(vec![("LDFLAGS", flags)]) };
        let (zig, target) = (zig().context("zig is not installed")?.join(" "), self.zig_target());

        Ok(vec![
            ("CC", format!("{zig} cc -target {target}")),
            ("CXX", format!("{zig} c++ -target {target}")),
            ("AR", format!("{zig} ar")),
            ("RANLIB", format!("{zig} ranlib")),
            ("LDFLAGS", format!("{flags} -L{}", self.stubs(plan, work)?.display())),
        ])
    }

    fn glibc_suffix(&self) -> String {
        let Self::Zig { floors, .. } = self else { return String::new() };
        floors.get("glibc").map(|floor| format!(".{floor}")).unwrap_or_default()
    }

    fn zig_target(&self) -> String {
        let Self::Zig { arch, .. } = self else { return "native".to_owned() };
        arch.multiarch() + &self.glibc_suffix()
    }

    /// For each `[library]` that the host has, builds a stand-in with only the symbols of the floor.
    fn stubs(&self, plan: &Plan, work: &Path) -> Result<PathBuf> {
        let folder = files::reset_folder(work.join(format!("{}-stubs", self.name())))?;
        let zig = zig().context("zig is not installed")?;
        for (name, library) in &plan.manifest.libraries {
            for soname in library.sonames.keys() {
                let found = process::text(Command::new("cc").arg(format!("-print-file-name={soname}")))?;
                let original = files::open(Path::new(&found)).and_then(|file| Elf::read(file, true));
                let Ok(Some(original)) = original else { continue };
                let (code, versions) = stub_source(&original, library, plan.target.floors.get(&**name))?;
                files::write(&folder.join("stub.c"), code)?;
                let stem = soname.split(".so").next().unwrap_or(soname);
                let mut command = Command::new(zig[0]);
                command.args(&zig[1..]).args([
                    "cc",
                    "-target",
                    &self.zig_target(),
                    "-shared",
                    "-w",
                    "stub.c",
                ]);
                command.arg(format!("-Wl,-soname,{soname}")).arg(format!("-o{stem}.so"));
                if !versions.is_empty() {
                    files::write(&folder.join("stub.map"), versions)?;
                    command.arg("-Wl,--version-script=stub.map");
                }
                process::run(command.current_dir(&folder))?;
            }
        }
        Ok(folder)
    }
}

/// The C source and the version script of a stub.
fn stub_source(original: &Elf, library: &Library, floor: Option<&Version>) -> Result<(String, String)> {
    let since = |version: &Option<String>| version.as_deref().and_then(|it| library.since.get(it));
    // A symbol with several versions gets the newest one that the floor has.
    let mut symbols: Vec<_> = original.exports.iter().collect();
    symbols.retain(|it| {
        it.version.is_none() || floor.is_none_or(|floor| since(&it.version).is_some_and(|it| it <= floor))
    });
    symbols.sort_by_key(|symbol| (&symbol.name, symbol.hidden, std::cmp::Reverse(since(&symbol.version))));
    symbols.dedup_by_key(|symbol| &symbol.name);

    let (mut code, mut by_version) = (String::new(), BTreeMap::<_, String>::new());
    for symbol in symbols {
        match symbol.size {
            Some(size) => writeln!(code, "char {}[{}] = {{0}};", symbol.name, size.max(1))?,
            None => writeln!(code, "void {}(void) {{}}", symbol.name)?,
        }
        if let Some(version) = &symbol.version {
            write!(by_version.entry(version).or_default(), " {};", symbol.name)?;
        }
    }
    Ok((
        code,
        by_version.iter().map(|(version, names)| format!("{version} {{ global:{names} }};\n")).collect(),
    ))
}

/// zig's own program, or the one that PyPI's `ziglang` installs.
fn zig() -> Option<Vec<&'static str>> {
    if host::find_program("zig").is_some() {
        return Some(vec!["zig"]);
    }
    process::succeeds(Command::new("python3").args(["-c", "import ziglang"]))
        .then(|| vec!["python3", "-m", "ziglang"])
}

fn rust_has(plan: &Plan, component: &str) -> Result<bool> {
    Ok(rust_component(plan, component)?.is_dir())
}

pub fn rust_component(plan: &Plan, component: &str) -> Result<PathBuf> {
    let sysroot =
        process::text(Command::new("rustc").arg("--print=sysroot").current_dir(&plan.manifest.root))?;
    Ok(Path::new(&sysroot).join("lib/rustlib").join(component))
}

/// An objcopy that reads binaries of `arch`.
pub fn objcopy(arch: Arch) -> Result<PathBuf> {
    let own =
        if arch == Arch::host()? { "objcopy".to_owned() } else { format!("{}-objcopy", arch.multiarch()) };
    let found = host::find_program(&own).or_else(|| host::find_program("llvm-objcopy"));
    found.with_context(|| {
        format!("found neither {own} nor llvm-objcopy\nfix: install binutils for {}, or llvm", arch.name())
    })
}
