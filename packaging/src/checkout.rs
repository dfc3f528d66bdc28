//! The project's files, and what git thinks of each.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use crate::{output, process};

const VCS_FOLDERS: [&str; 5] = [".git", ".hg", ".svn", ".bzr", ".jj"];

pub fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.args(["--no-optional-locks", "--literal-pathspecs"]).current_dir(folder).env("LC_ALL", "C");
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(name);
    }
    git
}

/// The top of the checkout that holds `folder`. One that git cannot read is an error: without git, nobody
/// knows which files are private.
pub fn top_of(folder: &Path) -> Result<Option<PathBuf>> {
    let Some(near) = folder.ancestors().find(|it| it.join(".git").exists()) else { return Ok(None) };
    match process::output(git(near).args(["rev-parse", "--show-toplevel"])) {
        Ok(top) => Ok(Some(OsStr::from_bytes(top.strip_suffix(b"\n").unwrap_or(&top)).into())),
        Err(error)
            if error.to_string().contains("not a git repository") && !near.join(".git/HEAD").exists() =>
        {
            Ok(None)
        }
        Err(error) => bail!(
            "git cannot read the checkout {}, so its version and its ignored files are unknown: {error:#}\n\
             fix: make `git status` work there, or build a copy from `git archive`",
            near.display()
        ),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Also every file outside a checkout.
    Tracked,
    /// Tracked by a clone that lies in the checkout and is no submodule.
    Cloned,
    Untracked,
    Ignored,
}

pub struct Found {
    pub path: PathBuf,
    pub is_folder: bool,
    pub standing: Standing,
}

#[derive(Default)]
struct Status {
    ignored: HashSet<PathBuf>,
    untracked: HashSet<PathBuf>,
}

impl Status {
    fn read(top: &Path) -> Result<Self> {
        let options =
            ["--porcelain", "-z", "-uall", "--ignored=matching", "--no-renames", "--ignore-submodules"];
        let mut status = Self::default();
        for line in process::output(git(top).arg("status").args(options))?.split(|byte| *byte == 0) {
            match line {
                [b'!', _, _, name @ ..] => status.ignored.insert(top.join(OsStr::from_bytes(name))),
                [b'?', _, _, name @ ..] => status.untracked.insert(top.join(OsStr::from_bytes(name))),
                _ => continue,
            };
        }
        Ok(status)
    }
}

/// Asks git once for each checkout, so it shows the files as they were at its first use.
pub struct Checkout {
    /// Folders of ours that may lie inside the project, and are no part of it.
    own_folders: Vec<PathBuf>,
    asks_git: bool,
    statuses: RefCell<HashMap<PathBuf, Rc<Status>>>,
    mentioned: RefCell<HashSet<PathBuf>>,
}

impl Checkout {
    pub fn new(own_folders: Vec<PathBuf>) -> Self {
        Self { own_folders, asks_git: true, ..Self::blind() }
    }

    /// For a copy of the source, of which git knows nothing.
    pub fn blind() -> Self {
        Self {
            own_folders: Vec::new(),
            asks_git: false,
            statuses: RefCell::default(),
            mentioned: RefCell::default(),
        }
    }

    /// True once for each path, so that a build for several targets tells of it once.
    pub fn is_news(&self, path: &Path) -> bool {
        self.mentioned.borrow_mut().insert(path.to_owned())
    }

    fn status(&self, folder: &Path) -> Result<Rc<Status>> {
        let near = folder.ancestors().find(|it| self.asks_git && it.join(".git").exists());
        let Some(near) = near else { return Ok(Rc::default()) };
        if let Some(status) = self.statuses.borrow().get(near) {
            return Ok(status.clone());
        }
        let status = Rc::new(top_of(near)?.map(|top| Status::read(&top)).transpose()?.unwrap_or_default());
        self.statuses.borrow_mut().insert(near.to_owned(), status.clone());
        Ok(status)
    }

    pub fn is_ignored(&self, path: &Path) -> Result<bool> {
        let status = self.status(path.parent().unwrap_or(path))?;
        Ok(path.ancestors().any(|it| status.ignored.contains(it)))
    }

    /// Everything below `folder`, in order, without what is below an ignored folder. A folder that is itself
    /// ignored is output, of which git knows nothing.
    pub fn walk(&self, folder: &Path) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        self.descend(folder, &*self.status(folder)?, Standing::Tracked, &mut found)?;
        Ok(found)
    }

    fn descend(
        &self,
        folder: &Path,
        status: &Status,
        tracked: Standing,
        found: &mut Vec<Found>,
    ) -> Result<()> {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let (path, is_folder) = (entry.path(), entry.file_type()?.is_dir());
            if VCS_FOLDERS.iter().any(|name| entry.file_name() == *name)
                || (is_folder && (self.own_folders.contains(&path) || output::is_output(&path)))
            {
                continue;
            }
            let is_untracked = status.untracked.contains(&path);
            let standing = match () {
                () if status.ignored.contains(&path) => Standing::Ignored,
                () if is_untracked && is_folder => Standing::Cloned,
                () if is_untracked => Standing::Untracked,
                () => tracked,
            };
            found.push(Found { path: path.clone(), is_folder, standing });
            if is_folder && standing != Standing::Ignored {
                let own = path.join(".git").exists().then(|| self.status(&path)).transpose()?;
                self.descend(&path, own.as_deref().unwrap_or(status), standing, found)?;
            }
        }
        Ok(())
    }
}

/// Keeps what `is_wanted`, but no folder that this leaves empty.
pub fn retain(found: Vec<Found>, is_wanted: impl Fn(&Found) -> bool) -> Vec<Found> {
    let filled: HashSet<_> = found.iter().filter_map(|it| Some(it.path.parent()?.to_owned())).collect();
    let (mut kept, mut needed) = (Vec::new(), HashSet::new());
    for it in found.into_iter().rev() {
        if needed.contains(&it.path) || (is_wanted(&it) && !filled.contains(&it.path)) {
            needed.extend(it.path.parent().map(Path::to_owned));
            kept.push(it);
        }
    }
    kept.reverse();
    kept
}
