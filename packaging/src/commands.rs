//! Carries the commands out. Each gives its report both as text and as JSON.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, ValueEnum};
use clap_complete::Shell;
use serde_json::{Value, json};

use crate::cli::{Cli, Command, Export, Place};
use crate::compile::{self, Compiler};
use crate::index::{Index, System};
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::plan::{Choices, Plan};
use crate::process::progress;
use crate::verify::sandbox::{self, Sandbox};
use crate::{build, bump, diff, export, files, host, import, stage, verify};

#[derive(Default)]
struct Report {
    text: String,
    json: Value,
}

/// Returns what to print.
pub fn run(cli: &Cli) -> Result<String> {
    let manifest = || Manifest::load(&cli.manifest.clone().map_or_else(Manifest::find, Ok)?);
    let report = match &cli.command {
        Command::Init(options) => written(&import::init(options, cli.manifest.as_deref())?)?,
        Command::Import(options) => written(&import::import(options, cli.manifest.as_deref())?)?,
        Command::Plan(choices) => {
            let manifest = manifest()?;
            plan(&Plan::current(&manifest, choices).or_else(|error| {
                // What is wrong with the choices is an error here too. What is wrong with git stops only a build.
                Plan::all(&manifest, choices).inspect(|_| progress("Warning", format!("{error:#}")))
            })?)?
        }
        Command::Stage { place, choices, compile } => stage(&manifest()?, choices, compile, place)?,
        Command::Build { options, choices, compile } => {
            let (folder, index) = build::build(&Plan::current(&manifest()?, choices)?, options, compile)?;
            summarize(&folder, &index)?
        }
        Command::Verify { out, install_deps, checks } => verify(
            &out.clone().map_or_else(|| manifest().map(|it| it.root.join("dist")), Ok)?,
            *install_deps,
            checks,
        )?,
        Command::Sandbox { script, include, suite } => {
            let names: std::collections::BTreeSet<_> = include.iter().cloned().collect();
            let system = System { packages: names.clone(), on_debian: names, ..System::default() };
            Sandbox::new(suite.clone())?.run(&system, script).map(|()| Report::default())?
        }
        Command::Export(options) => export(&manifest()?, options)?,
        Command::Bump { version, dry_run } => {
            let changes = bump::bump(&manifest()?, version, *dry_run)?;
            let mut text: String = changes.iter().map(bump::Change::describe).collect();
            text += if *dry_run { "Dry run: nothing was written\n" } else { "" };
            Report { text, json: json!({ "version": version, "dry_run": dry_run, "changes": changes }) }
        }
        Command::Diff { old, new } => {
            let packages = diff::diff(old, new)?;
            let text = packages.iter().map(diff::PackageChanges::describe).collect::<Result<String>>()?;
            Report {
                text: if text.is_empty() { "No differences\n".into() } else { text },
                json: json!({ "packages": packages }),
            }
        }
        Command::Completions { shell } => return Ok(completions(*shell)),
        Command::Manual { folder } => manual(folder).map(|()| Report::default())?,
        Command::DescribeRoot { root, package, provides } => {
            sandbox::describe_root(root, package, provides).map(|()| Report::default())?
        }
    };
    Ok(if cli.json { serde_json::to_string_pretty(&report.json)? + "\n" } else { report.text })
}

fn written(manifest: &import::Written) -> Result<Report> {
    let import::Written { path, packages, notes } = manifest;
    let mut text = format!("Wrote {}, with the packages {}\n", path.display(), packages.join(" "));
    if !notes.is_empty() {
        text += "These are not carried over, or want a look. They are also at the top of the manifest:\n";
        notes.iter().try_for_each(|note| writeln!(text, "  {note}"))?;
    }
    Ok(Report {
        text,
        json: json!({ "manifest": path.to_string_lossy(), "packages": packages, "notes": notes }),
    })
}

fn plan(plans: &[Plan]) -> Result<Report> {
    let (mut sections, mut last_build) = (Vec::new(), String::new());
    for plan in plans {
        let build = plan.describe_build()?;
        if build != last_build {
            sections.push(build.clone());
            last_build = build;
        }
        sections.push(plan.describe_packages()?);
    }
    // The top level describes the first target, which is all that most callers need.
    let targets: Value = plans.iter().map(Plan::json).collect();
    let mut json = targets[0].clone();
    json["targets"] = targets;
    Ok(Report { text: sections.join("\n"), json })
}

fn stage(
    manifest: &Manifest,
    choices: &Choices,
    options: &compile::Options,
    place: &Place,
) -> Result<Report> {
    let mut plans = Plan::current(manifest, choices)?;
    ensure!(choices.target.is_empty() || plans.len() == 1, "a tree is staged for one target; name just one");
    plans.truncate(1);
    let folder = place.prefix.as_ref().or(place.destdir.as_ref()).context("pass --prefix or --destdir")?;
    let folder: PathBuf = std::path::absolute(folder)?.components().collect();
    let text = folder.to_str().context("the folder's name must be UTF-8")?;
    let top = if place.prefix.is_some() { text.trim_end_matches('/') } else { "" };
    if place.prefix.is_some() {
        plans[0].layout = Layout::tree(&manifest.project.name, &plans[0].version, top);
    }
    compile::prepare_host(&plans, options, Vec::new)?;
    let mut compiler = Compiler::new(manifest, options, folder.clone(), false)?;
    let entries = stage::collect(&plans[0], &compiler.build(&plans[0])?)?;
    let count = stage::tree::write(&plans[0], &entries, top, &folder)?;
    Ok(Report {
        text: format!("Staged {count} files in {text}\n"),
        json: json!({ "folder": text, "files": count }),
    })
}

fn verify(folder: &Path, install_deps: bool, checks: &verify::Options) -> Result<Report> {
    let mut index = Index::read(folder)?;
    let subjects: Vec<_> = index.repositories.iter().map(|it| (&*it.folder, it.family, it.arch)).collect();
    if install_deps {
        host::install(&verify::missing_tools(&subjects))?;
    }
    index.verified = verify::Verifier::new(&subjects, checks)?.check(folder, &index)?;
    summarize(folder, &index)
}

fn summarize(folder: &Path, index: &Index) -> Result<Report> {
    let (mut text, mut repositories) = (String::new(), Vec::new());
    for repository in &index.repositories {
        let (path, verified) = (folder.join(&repository.folder), index.verified.contains(&repository.folder));
        let state = if verified {
            format!(", verified with {}", repository.family.package_manager())
        } else {
            String::new()
        };
        writeln!(text, "{}{state}: {}", path.display(), repository.packages.join(" "))?;
        repositories.push(json!({ "folder": path.to_string_lossy(), "packages": repository.packages, "verified": verified }));
    }
    Ok(Report {
        text,
        json: json!({ "project": index.project, "version": index.version, "repositories": repositories }),
    })
}

fn export(manifest: &Manifest, options: &Export) -> Result<Report> {
    let folder = options.out.as_ref().unwrap_or(&manifest.root);
    let mut exports = Vec::new();
    match options.kind {
        Some(kind) => exports.push(kind.files(manifest, &options.choices)?),
        None => {
            for kind in
                export::Kind::value_variants().iter().filter(|kind| kind.suits(manifest, &options.choices))
            {
                exports.extend(
                    Some(kind.files(manifest, &options.choices)?).filter(|it| export::exists(folder, it)),
                );
            }
        }
    }
    ensure!(!exports.is_empty(), "{} holds no export to check; name one, or pass --out", folder.display());
    let paths: Vec<_> =
        exports.iter().flatten().map(|file| folder.join(&file.path).display().to_string()).collect();
    let text = if options.check {
        let drift: Vec<_> = exports.iter().flat_map(|files| export::drift(folder, files)).collect();
        ensure!(
            drift.is_empty(),
            "the exports differ from the manifest:\n  {}\nfix: export again",
            drift.join("\n  ")
        );
        format!("{} exported files match the manifest\n", paths.len())
    } else if folder == Path::new("-") {
        ensure!(options.kind != Some(export::Kind::Debian), "this export is a folder; give --out a folder");
        String::from_utf8_lossy(&exports[0][0].content).into_owned()
    } else {
        export::write(folder, &exports[0], options.force)?;
        paths.iter().map(|path| format!("Wrote {path}\n")).collect()
    };
    Ok(Report { text, json: json!({ "files": paths }) })
}

fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ucx-pack", &mut script);
    // clap_complete takes the hyphen of our name for a subcommand's in half of its bash script.
    String::from_utf8_lossy(&script).replace("ucx__subcmd__pack", "ucx__pack")
}

fn manual(folder: &Path) -> Result<()> {
    files::create_folder(&folder.join("man/man1"))?;
    clap_mangen::generate_to(Cli::command(), folder.join("man/man1"))?;
    let places = [
        (Shell::Bash, "bash-completion/completions/ucx-pack"),
        (Shell::Zsh, "zsh/site-functions/_ucx-pack"),
        (Shell::Fish, "fish/vendor_completions.d/ucx-pack.fish"),
    ];
    places.into_iter().try_for_each(|(shell, path)| files::write(&folder.join(path), completions(shell)))
}
