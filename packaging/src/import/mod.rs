//! `init` and `import`: each ends in a manifest, and lists what it could not carry over.

mod build_system;
mod cargo;
mod cargo_deb;
mod debian;
mod draft;
mod generate_rpm;
mod init;
mod nfpm;
mod spec;
mod survey;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::build_system::BuildSystem;
pub use self::draft::Note;
use self::draft::{Draft, Fill};
use crate::diagnostic::SourceFile;
use crate::files;
use crate::manifest::Manifest;
use crate::plan::{Choices, Plan};

#[derive(clap::Args)]
pub struct Init {
    /// The build system, where the project has several [default: the first of meson, autotools, cmake, cargo, make]
    #[arg(long, value_name = "NAME")]
    build_system: Option<BuildSystem>,
    /// Do not build the project to see what it installs; one package then takes everything
    #[arg(long)]
    no_build: bool,
    /// Install the build system's tools with apt, dnf or zypper, through sudo
    #[arg(long)]
    install_deps: bool,
    /// Replace the manifest if there is one
    #[arg(long)]
    force: bool,
    /// Arguments for the build, such as --enable-tls
    #[arg(last = true, value_name = "ARGS")]
    args: Vec<String>,
}

#[derive(clap::Args)]
pub struct Import {
    /// An RPM spec, a debian folder, nfpm's YAML, a Cargo.toml, or a project's folder that has one of them
    #[arg(value_name = "FILE_OR_FOLDER")]
    source: PathBuf,
    /// Take this variant of cargo-deb's or cargo-generate-rpm's table
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Replace the manifest if there is one
    #[arg(long)]
    force: bool,
}

pub struct Written {
    pub path: PathBuf,
    pub packages: Vec<String>,
    pub notes: Vec<Note>,
}

fn free_path(given: Option<&Path>, force: bool) -> Result<PathBuf> {
    let path = given.unwrap_or(Path::new("pack.toml"));
    ensure!(
        force || !path.exists(),
        "{} exists\nfix: pass --force to replace it, or --manifest to write another",
        path.display()
    );
    files::create_folder(&std::path::absolute(path)?.with_file_name(""))?;
    Ok(path.to_owned())
}

pub fn init(options: &Init, manifest: Option<&Path>) -> Result<Written> {
    let (path, root) = (free_path(manifest, options.force)?, env::current_dir()?.canonicalize()?);
    let files = survey::files(&root)?;
    let draft = match options.build_system.or_else(|| BuildSystem::detect(&files)) {
        Some(BuildSystem::Cargo) => cargo::init(&root, &options.args)?,
        Some(system) => init::draft(&root, system, &files, options, &path)?,
        None => bail!(
            "{} has no Cargo.toml, meson.build, configure.ac, CMakeLists.txt or Makefile\n\
             fix: run `init` in the project's top folder, or write the manifest by hand",
            root.display()
        ),
    };
    write(draft, path)
}

pub fn import(options: &Import, manifest: Option<&Path>) -> Result<Written> {
    let path = free_path(manifest, options.force)?;
    let source =
        options.source.canonicalize().with_context(|| format!("cannot open {}", options.source.display()))?;
    let source = if source.is_dir() { find_in(&source)? } else { source };
    let (folder, name) =
        (source.with_file_name(""), source.file_name().unwrap_or_default().to_string_lossy());
    let folder = folder.canonicalize()?;
    // A spec or a YAML file in a subfolder speaks of the folder that the tool is run in.
    let here = env::current_dir()?.canonicalize()?;
    let is_project = BuildSystem::detect(&Vec::from_iter(
        folder.read_dir()?.flatten().map(|it| it.file_name().to_string_lossy().into()),
    ))
    .is_some();
    let root = if folder.starts_with(&here) && options.source.is_file() && !is_project {
        here
    } else {
        folder.clone()
    };
    let draft = match &*name {
        "Cargo.toml" => cargo::import(&folder, options.variant.as_deref())?,
        "control" | "rules" => debian::import(&folder)?,
        _ if name.ends_with(".yaml") || name.ends_with(".yml") => nfpm::import(&source, root)?,
        _ if name.contains(".spec") => spec::import(&source, root)?,
        _ => bail!(
            "cannot tell what {name} is; name a .spec, a debian folder, a .yaml of nfpm or a Cargo.toml"
        ),
    };
    write(draft, path)
}

/// The one thing to import in a folder.
fn find_in(folder: &Path) -> Result<PathBuf> {
    if folder.join("control").is_file() {
        return Ok(folder.join("control"));
    }
    let is_source = |name: &String| {
        let bare = crate::pattern::split(name).1.trim_start_matches('.');
        name.matches('/').count() <= 1
            && (name == "debian/control"
                || name.ends_with(".spec")
                || ["nfpm.yaml", "nfpm.yml"].contains(&bare)
                || name == "Cargo.toml"
                    && ["metadata.deb", "metadata.generate-rpm"]
                        .iter()
                        .any(|it| survey::read(folder, name).contains(it)))
    };
    match &survey::files(folder)?.into_iter().filter(is_source).collect::<Vec<_>>()[..] {
        [one] => Ok(folder.join(one)),
        [] => bail!(
            "{} has no spec, debian/, nfpm.yaml or packaging table in Cargo.toml\nfix: run `init` there",
            folder.display()
        ),
        several => {
            bail!("{} has several things to import; name one of {}", folder.display(), several.join(", "))
        }
    }
}

/// The text of the manifest at `path`, and what reading it gives.
fn finish(draft: &mut Draft, path: &Path) -> Result<(String, Result<Manifest>)> {
    survey::complete(draft)?;
    let folder = std::path::absolute(path)?.with_file_name("").canonicalize()?;
    let common = folder.ancestors().find(|it| draft.root.starts_with(it)).unwrap_or(Path::new("/"));
    let up = folder.strip_prefix(common)?.components().map(|_| Path::new(".."));
    let root: PathBuf = up.chain(draft.root.strip_prefix(common)?.iter().map(Path::new)).collect();
    draft.project().set_some("root", root.to_str().filter(|it| !it.is_empty()));
    draft.notes.sort();
    draft.notes.dedup();
    let text = draft.text();
    Ok((text.clone(), Manifest::parse(SourceFile { path: path.to_owned(), text })))
}

fn write(mut draft: Draft, path: PathBuf) -> Result<Written> {
    let (text, manifest) = finish(&mut draft, &path)?;
    files::replace(&path, 0o644, text.as_bytes())?;
    let check = |manifest: Manifest| {
        let plans = Plan::all(&manifest, &Choices::default())?;
        plans.iter().try_for_each(|plan| plan.packages.iter().try_for_each(|it| it.check_relations(plan)))
    };
    manifest
        .and_then(check)
        .with_context(|| format!("wrote {}, which needs mending by hand", path.display()))?;
    Ok(Written { path, packages: draft.tables.at("package").keys().cloned().collect(), notes: draft.notes })
}
