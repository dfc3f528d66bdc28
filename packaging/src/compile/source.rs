//! The source to build or to ship: the project's own files, or a checked download, and its patches.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::checkout::{self, Standing};
use crate::files;
use crate::manifest::Source;
use crate::plan::Plan;
use crate::process::{self, progress};
use crate::stage::project::Project;

/// Makes `tree` a fresh, patched copy of the source. An archive gets the project's files that the manifest names.
pub fn prepare(plan: &Plan, project: &Project, work: &Path, tree: PathBuf) -> Result<PathBuf> {
    let (tree, root) = (files::reset_folder(tree)?, &plan.manifest.root);
    let paths = if let Some(source) = plan.source() {
        let options = ["--no-same-owner", "--no-same-permissions", "--strip-components=1", "-xf"];
        process::run(
            Command::new("tar").args(options).arg(download(plan, source, work)?).current_dir(&tree),
        )?;
        project.named_files()?
    } else {
        let found = checkout::retain(project.checkout.walk(root)?, |it| it.standing != Standing::Ignored);
        found.into_iter().map(|it| it.path).chain(project.files_for_commands()?).collect()
    };
    let mut copies = HashMap::new();
    for path in paths {
        let to = tree.join(path.strip_prefix(root)?);
        // A link of the archive must not lead the copy elsewhere.
        let is_direct = to.ancestors().skip(1).take_while(|it| *it != tree).all(|it| !it.is_symlink());
        ensure!(is_direct, "{} lies below a link of the source archive; move it", path.display());
        copy(project, &path, &to, &mut copies).with_context(|| format!("cannot copy {}", path.display()))?;
    }
    for patch in plan.patches() {
        progress("Patching", &patch.file.0);
        let options = ["-p1", "--force", "--fuzz=0", "--no-backup-if-mismatch", "-i"];
        let file = plan.manifest.project_file(&patch.file.0)?;
        process::run(Command::new("patch").args(options).arg(file).current_dir(&tree))?;
    }
    Ok(tree)
}

/// `copies` has the first copy of each file with several names.
fn copy(project: &Project, from: &Path, to: &Path, copies: &mut HashMap<(u64, u64), PathBuf>) -> Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_dir() {
        files::create_folder(to)?;
        return files::set_mode(to, project.mode(&metadata) | 0o700);
    }
    to.parent().map(files::create_folder).transpose()?;
    files::remove(to)?;
    if metadata.is_symlink() {
        return Ok(std::os::unix::fs::symlink(fs::read_link(from)?, to)?);
    }
    if !metadata.is_file() {
        return Ok(());
    }
    if metadata.nlink() > 1 {
        let first = copies.entry((metadata.dev(), metadata.ino())).or_insert_with(|| to.to_owned());
        if first != to {
            return Ok(fs::hard_link(first, to)?);
        }
    }
    fs::copy(from, to)?;
    files::set_mode(to, project.mode(&metadata))?;
    // make compares these times, and would otherwise regenerate shipped files.
    Ok(files::open(to)?.set_modified(metadata.modified()?)?)
}

pub fn file_name(source: &Source) -> &str {
    source.url.rsplit('/').next().filter(|name| !name.trim_matches('.').is_empty()).unwrap_or("source.tar")
}

/// The archive of a source, fetched once and checked at every use.
pub fn download(plan: &Plan, source: &Source, work: &Path) -> Result<PathBuf> {
    if !source.url.contains("://") {
        let path = plan.manifest.project_file(&source.url)?;
        return check(source, &path).map(|()| path);
    }
    let path = work.join("downloads").join(file_name(source));
    if !path.is_file() || check(source, &path).is_err() {
        progress("Downloading", &source.url);
        let mut curl = Command::new("curl");
        process::run(
            curl.args(["--fail", "--location", "--create-dirs", "--url", &source.url, "-o"]).arg(&path),
        )?;
        check(source, &path)?;
    }
    Ok(path)
}

fn check(source: &Source, path: &Path) -> Result<()> {
    let (expected, actual) = match (&source.sha256, &source.md5) {
        (Some(expected), _) => (&**expected, files::sha256(path)?),
        (None, md5) => (md5.as_deref().unwrap_or(""), hex::encode(files::md5(files::open(path)?)?)),
    };
    ensure!(
        actual.eq_ignore_ascii_case(expected),
        "{} has the checksum {actual}, not the manifest's {expected}\nfix: find out which is right before changing either",
        source.url
    );
    Ok(())
}
