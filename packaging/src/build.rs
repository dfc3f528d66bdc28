//! The `build` command: from plans to a folder of repositories.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::changelog::Changelog;
use crate::compile::{self, Compiler};
use crate::format::{self, Context, deb_repository, file_url, rpm};
use crate::host::Need;
use crate::index::{Index, Repository};
use crate::output::Draft;
use crate::package::Package;
use crate::plan::Plan;
use crate::sign::Signer;
use crate::stage::binaries::Binaries;
use crate::stage::leaks::BuildFolders;
use crate::target::Format;
use crate::{files, host, sbom, source_package, stage, verify};

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The folder for the repositories, which is replaced whole [default: dist in the project]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Check the packages as `verify` does, before they replace the previous output
    #[arg(long)]
    pub verify: bool,
    #[command(flatten)]
    pub checks: verify::Options,
    /// Sign packages, repositories and checksums with this gpg key
    #[arg(long, value_name = "KEY")]
    pub sign: Option<String>,
    /// Also write a source RPM, with the crates vendored
    #[arg(long)]
    pub source: bool,
    /// Where the output folder will be served [default: its file:// URL]
    #[arg(long, value_name = "URL")]
    pub url: Option<String>,
}

pub fn build(
    plans: &[Plan],
    options: &Options,
    compile_options: &compile::Options,
) -> Result<(PathBuf, Index)> {
    let manifest = plans[0].manifest;
    let verifies = options.verify || options.checks.from.is_some() || options.checks.suite.is_some();
    let plain_url = |url: &String| url.contains("://") && url.chars().all(|c| c.is_ascii_graphic());
    ensure!(options.url.iter().all(plain_url), "--url takes a URL without spaces, such as https://host/path");
    plans.iter().try_for_each(|plan| plan.packages.iter().try_for_each(|it| it.check_relations(plan)))?;
    let draft = Draft::new(&options.out.clone().unwrap_or_else(|| manifest.root.join("dist")))?;
    let changelogs = plans.iter().map(Changelog::of).collect::<Result<Vec<_>>>()?;
    let systems: Vec<_> =
        plans.iter().map(|plan| (&*plan.target.folder, plan.target.family, plan.target.arch)).collect();
    compile::prepare_host(plans, compile_options, || {
        let gpg = options.sign.as_ref().and_then(|_| Need::program("gpg", "gnupg2", "--sign"));
        Need::program("objcopy", "binutils", "stripping").into_iter().chain(gpg).collect()
    })?;
    let signer = options.sign.as_deref().map(Signer::new).transpose()?;
    if verifies && compile_options.install_deps {
        host::install(&verify::missing_tools(&systems))?;
    }
    let verifier = verifies.then(|| verify::Verifier::new(&systems, &options.checks)).transpose()?;

    let mut compiler = Compiler::new(manifest, compile_options, draft.destination.clone(), true)?;
    let folders = BuildFolders::new(&compiler.work, &manifest.root);
    let mut binaries = Binaries::new(&compiler.work)?;
    let (mut builds, mut trees) = (Vec::new(), Vec::new());
    for plan in plans {
        let built = compiler.build(plan)?;
        let staged = stage::collect(plan, &built)?;
        folders.check(&staged, built.destdir.as_deref())?;
        binaries.add(plan, &staged)?;
        builds.push(built);
        trees.push(staged);
    }
    let (mut repositories, mut needs) = (Vec::new(), Vec::new());
    for (((plan, changelog), built), staged) in plans.iter().zip(changelogs).zip(&builds).zip(trees) {
        let folder = draft.folder.join(&plan.target.folder);
        let (packages, system) = Package::all(plan, built, staged, &binaries, &folders)?;
        repositories.push((Context { plan, changelog, signer: signer.as_ref(), folder }, packages));
        needs.push(system);
    }
    let checksums = format::write_repositories(&repositories)?;

    let mut index = Index::new(&plans[0]);
    for (((context, packages), built), system) in repositories.iter().zip(&builds).zip(needs) {
        let Context { plan, folder, .. } = context;
        if options.source && plan.target.format() == Format::Rpm {
            source_package::write(context, packages, &compiler)?;
        }
        files::write_json(&folder.join("sbom.cdx.json"), &sbom::document(plan, built, packages)?)?;
        if let Some(signer) = &signer {
            files::write(&folder.join(format!("{}.asc", plan.repository_id())), &signer.public_key)?;
        }
        index.repositories.push(Repository::new(plan, system, signer.is_some())?);
    }
    index.write(&draft.folder)?;
    write_checksums(&draft.folder, checksums, signer.as_ref())?;

    // These alone depend on where the output is, so they come after the checksums.
    let base = options.url.clone().unwrap_or_else(|| file_url(&draft.destination));
    for repository in &index.repositories {
        let url = format!("{}/{}", base.trim_end_matches('/'), repository.folder);
        for (name, text) in client_files(repository, &url) {
            files::write(&draft.folder.join(&repository.folder).join(name), text)?;
        }
    }
    if let Some(verifier) = verifier {
        index.verified = verifier.check(&draft.folder, &index)?;
    }
    Ok((draft.publish()?, index))
}

/// The files that a client copies to use a repository at `url`.
pub fn client_files(repository: &Repository, url: &str) -> Vec<(String, String)> {
    let Repository { id, signed, .. } = repository;
    match repository.family.format() {
        Format::Rpm => vec![(format!("{id}.repo"), rpm::repository::repo_file(id, url, *signed))],
        Format::Deb => vec![
            (format!("{id}.sources"), deb_repository::sources_file(id, url, *signed)),
            (format!("{id}.pref"), deb_repository::pin_file(id)),
        ],
    }
}

/// `known` has those that need not be computed again.
fn write_checksums(
    folder: &Path,
    mut known: HashMap<PathBuf, String>,
    signer: Option<&Signer>,
) -> Result<()> {
    let mut text = String::new();
    for (name, entry) in files::walk(folder)?.iter().filter(|(_, entry)| entry.file_type().is_file()) {
        writeln!(
            text,
            "{}  {name}",
            known.remove(entry.path()).map_or_else(|| files::sha256(entry.path()), Ok)?
        )?;
    }
    let path = folder.join("SHA256SUMS");
    files::write(&path, text)?;
    signer.map_or(Ok(()), |signer| signer.sign_beside(&path))
}
