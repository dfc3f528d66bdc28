//! One file, folder or link of a package.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};

use crate::files;
use crate::manifest::{Attributes, Role, Treatment};
use crate::pattern::parents;

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    File(PathBuf),
    Bytes(Vec<u8>),
    Link(String),
    Folder,
    Ghost {
        is_folder: bool,
    },
    /// A file that an export knows only by its name.
    Unbuilt,
}

impl Content {
    pub fn may_be(&self, other: &Self) -> bool {
        self == other || *self == Self::Unbuilt || *other == Self::Unbuilt
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub content: Content,
    pub mode: u32,
    /// The manifest gave the mode, so no convention changes it.
    pub has_fixed_mode: bool,
    /// None is root.
    pub user: Option<String>,
    pub group: Option<String>,
    pub caps: Option<String>,
    /// None until the place decides.
    pub role: Option<Role>,
    pub treatment: Treatment,
    /// The device and inode of a file with several names.
    pub inode: Option<(u64, u64)>,
}

/// A package's entries, by their absolute path once installed.
pub type Entries = BTreeMap<String, Entry>;

impl Entry {
    pub fn new(content: Content) -> Self {
        let mode = match content {
            Content::Link(_) => 0o777,
            Content::Folder | Content::Ghost { is_folder: true } => 0o755,
            _ => 0o644,
        };
        let (user, group, caps, role, treatment, inode) = Default::default();
        Self { content, mode, has_fixed_mode: false, user, group, caps, role, treatment, inode }
    }

    pub fn bytes(content: impl Into<Vec<u8>>) -> Self {
        Self::new(Content::Bytes(content.into()))
    }

    pub fn file(path: PathBuf) -> Self {
        Self::new(Content::File(path))
    }

    /// Of the mode, only the owner's execute bit is taken.
    pub fn on_disk(path: &Path, metadata: &Metadata) -> Result<Self> {
        if metadata.is_symlink() {
            let target = fs::read_link(path)?.into_os_string().into_string();
            let target = target.map_err(|target| anyhow!("the link to {target:?} is not UTF-8"))?;
            return Ok(Self::new(Content::Link(target)));
        }
        if metadata.is_dir() {
            return Ok(Self::new(Content::Folder));
        }
        ensure!(metadata.is_file(), "{} is not a file, folder or link", path.display());
        Ok(Self {
            mode: if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 },
            inode: (metadata.nlink() > 1).then(|| (metadata.dev(), metadata.ino())),
            ..Self::file(path.to_owned())
        })
    }

    /// A folder takes the mode only `with_folders`.
    pub fn apply(&mut self, attributes: &Attributes, with_folders: bool) {
        if matches!(self.content, Content::Link(_)) {
            return;
        }
        if let Some(mode) = attributes.mode.filter(|_| with_folders || !self.is_folder()) {
            (self.mode, self.has_fixed_mode) = (mode, true);
        }
        for (own, given) in [(&mut self.user, &attributes.user), (&mut self.group, &attributes.group)] {
            if given.is_some() {
                *own = given.clone().filter(|name| name != "root");
            }
        }
        if !self.is_folder() {
            self.caps = attributes.caps.clone().or(self.caps.take());
            self.role = attributes.role.or(self.role);
            self.treatment = attributes.treatment.unwrap_or(self.treatment);
        }
    }

    pub fn is_regular(&self) -> bool {
        matches!(self.content, Content::File(_) | Content::Bytes(_) | Content::Unbuilt)
    }

    pub fn is_folder(&self) -> bool {
        self.content == Content::Folder
    }

    pub fn is_ghost(&self) -> bool {
        matches!(self.content, Content::Ghost { .. })
    }

    pub fn is_executable(&self) -> bool {
        self.is_regular() && self.mode & 0o111 != 0
    }

    pub fn is_config(&self) -> bool {
        self.is_regular() && matches!(self.role, Some(Role::Config | Role::ReplacedConfig))
    }

    pub fn owners(&self) -> [&str; 2] {
        [&self.user, &self.group].map(|name| name.as_deref().unwrap_or("root"))
    }

    pub fn size(&self) -> Result<u64> {
        Ok(match &self.content {
            Content::File(path) => path.metadata()?.len(),
            Content::Bytes(bytes) => bytes.len() as u64,
            _ => 0,
        })
    }

    pub fn reader(&self) -> Result<Box<dyn Read + '_>> {
        Ok(match &self.content {
            Content::File(path) => Box::new(files::open(path)?),
            Content::Bytes(bytes) => Box::new(&bytes[..]),
            _ => Box::new(std::io::empty()),
        })
    }

    /// Writes the content, whose size an archive has already announced.
    pub fn copy_to(&self, size: u64, sink: &mut dyn Write) -> Result<()> {
        ensure!(
            files::copy(self.reader()?, sink)? == size,
            "{:?} changed while it was packaged",
            self.content
        );
        Ok(())
    }

    /// Up to `limit` bytes from its start.
    pub fn start(&self, limit: u64) -> Result<Vec<u8>> {
        let mut start = Vec::with_capacity(limit.min(4096) as usize);
        self.reader()?.take(limit).read_to_end(&mut start)?;
        Ok(start)
    }

    /// A small file of settings, which need not be UTF-8 throughout.
    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.start(1 << 20)?).trim_start_matches('\u{feff}').to_owned())
    }
}

/// Adds the folders above the entries, as `folders` has them or else plain.
pub fn add_parents(entries: &mut Entries, folders: &Entries) {
    let (mut missing, mut last) = (Entries::new(), "");
    for (path, _) in entries.iter().filter(|(_, entry)| !entry.is_ghost()) {
        let folder = crate::pattern::split(path).0;
        if std::mem::replace(&mut last, folder) != folder {
            for parent in parents(path).filter(|parent| !entries.contains_key(*parent)) {
                let known = folders.get(parent).cloned();
                missing.insert(parent.to_owned(), known.unwrap_or_else(|| Entry::new(Content::Folder)));
            }
        }
    }
    entries.append(&mut missing);
}

/// For each entry, the number of the first that is the same file. Names whose attributes differ are copies,
/// and so is a file of settings, which an editor would part from its other names.
pub fn first_names(entries: &Entries) -> Vec<usize> {
    let mut seen = HashMap::new();
    let first = entries.values().enumerate().map(|(number, entry)| match entry.inode {
        Some(inode) if !entry.is_config() => {
            *seen.entry((inode, entry.mode, entry.owners(), &entry.caps)).or_insert(number)
        }
        _ => number,
    });
    first.collect()
}
