//! An RPM's files: their tags in the header, and the cpio archive that holds their contents.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use indexmap::IndexSet;
use rpm::{FileFlags, IndexData, IndexTag};

use super::Tags;
use crate::files;
use crate::manifest::Role;
use crate::process::in_parallel;
use crate::stage::{Content, Entries, Entry, first_names};

struct File<'a> {
    path: &'a str,
    entry: &'a Entry,
    size: u64,
    /// The number of its first name.
    first: usize,
}

pub struct Payload<'a> {
    files: Vec<File<'a>>,
    time: u32,
}

impl File<'_> {
    fn mode(&self) -> u32 {
        self.entry.mode
            | match self.entry.content {
                Content::Folder | Content::Ghost { is_folder: true } => 0o040_000,
                Content::Link(_) => 0o120_000,
                _ => 0o100_000,
            }
    }

    fn flags(&self) -> FileFlags {
        let role = match self.entry.role.filter(|_| self.mode() & 0o170_000 != 0o040_000) {
            Some(Role::Config) => FileFlags::CONFIG | FileFlags::NOREPLACE,
            Some(Role::ReplacedConfig) => FileFlags::CONFIG,
            Some(Role::Doc) => FileFlags::DOC,
            Some(Role::License) => FileFlags::LICENSE,
            Some(Role::Plain) | None => FileFlags::empty(),
        };
        let is_spec = !self.path.contains('/') && self.path.ends_with(".spec");
        let others = [(self.entry.is_ghost(), FileFlags::GHOST), (is_spec, FileFlags::SPECFILE)];
        others.into_iter().filter(|it| it.0).fold(role, |all, it| all | it.1)
    }

    fn target(&self) -> &str {
        if let Content::Link(target) = &self.entry.content { target } else { "" }
    }
}

impl<'a> Payload<'a> {
    pub fn new(entries: &'a Entries, time: u32) -> Result<Self> {
        let files = entries.iter().zip(first_names(entries)).map(|((path, entry), first)| {
            let size = if let Content::Link(target) = &entry.content {
                target.len() as u64
            } else {
                entry.size()?
            };
            Ok(File { path, entry, size, first })
        });
        Ok(Self { files: files.collect::<Result<_>>()?, time })
    }

    /// Without the further names of a file.
    pub fn size(&self) -> u64 {
        self.files.iter().enumerate().filter(|(number, file)| file.first == *number).map(|it| it.1.size).sum()
    }

    /// cpio cannot tell the size of such a file, so rpm has a format of its own for them.
    fn has_large_files(&self) -> bool {
        self.files.iter().any(|file| file.size >= u32::MAX.into())
    }

    /// What rpm must be able to do, and the version that could first.
    pub fn features(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let features = [
            (self.has_large_files(), ("LargeFiles", "4.12.0-1")),
            (self.files.iter().any(|file| file.entry.caps.is_some()), ("FileCaps", "4.6.1-1")),
        ];
        features.into_iter().filter(|it| it.0).map(|it| it.1)
    }

    /// With `is_draft`, zeros that are as long.
    pub fn digests(&self, is_draft: bool) -> Result<Vec<String>> {
        let digest = |file: &File| match file.entry.is_regular() {
            false => Ok(String::new()),
            true if is_draft => Ok("0".repeat(64)),
            true => files::digest::<sha2::Sha256>(file.entry.reader()?),
        };
        if is_draft {
            self.files.iter().map(digest).collect()
        } else {
            in_parallel(&self.files, |it| it.size, digest)
        }
    }

    pub fn tags(&self, digests: Vec<String>, is_code: impl Fn(&str) -> bool) -> Tags {
        use IndexTag as Tag;
        let size = match u32::try_from(self.size()) {
            Ok(size) => (Tag::RPMTAG_SIZE, IndexData::Int32(vec![size])),
            Err(_) => (Tag::RPMTAG_LONGSIZE, IndexData::Int64(vec![self.size()])),
        };
        if self.files.is_empty() {
            return vec![size];
        }
        let files = || self.files.iter();
        let numbers = |of: &dyn Fn(&File) -> u32| IndexData::Int32(files().map(of).collect());
        let texts = |of: for<'f> fn(&'f File) -> &'f str| {
            IndexData::StringArray(files().map(|it| of(it).to_owned()).collect())
        };
        let mut folders = IndexSet::new();
        let indices = files()
            .map(|it| folders.insert_full(&it.path[..it.path.rfind('/').map_or(0, |at| at + 1)]).0 as u32);
        // A ghost's digest, size, target and time are not checked.
        let checks = |file: &File| if file.entry.is_ghost() { !0b10_0111 } else { !0 };
        let mut tags = vec![
            size,
            (Tag::RPMTAG_DIRINDEXES, IndexData::Int32(indices.collect())),
            (Tag::RPMTAG_DIRNAMES, IndexData::StringArray(folders.into_iter().map(str::to_owned).collect())),
            (Tag::RPMTAG_BASENAMES, texts(|it| crate::pattern::split(it.path).1)),
            match self.has_large_files() {
                true => (Tag::RPMTAG_LONGFILESIZES, IndexData::Int64(files().map(|it| it.size).collect())),
                false => (Tag::RPMTAG_FILESIZES, numbers(&|it| it.size as u32)),
            },
            (Tag::RPMTAG_FILEMODES, IndexData::Int16(files().map(|it| it.mode() as u16).collect())),
            (Tag::RPMTAG_FILERDEVS, IndexData::Int16(vec![0; self.files.len()])),
            (Tag::RPMTAG_FILEMTIMES, numbers(&|_| self.time)),
            (Tag::RPMTAG_FILEDIGESTS, IndexData::StringArray(digests)),
            (Tag::RPMTAG_FILEDIGESTALGO, IndexData::Int32(vec![super::SHA256])),
            (Tag::RPMTAG_FILELINKTOS, texts(|it| it.target())),
            (Tag::RPMTAG_FILEFLAGS, numbers(&|it| it.flags().bits())),
            (Tag::RPMTAG_FILEUSERNAME, texts(|it| it.entry.owners()[0])),
            (Tag::RPMTAG_FILEGROUPNAME, texts(|it| it.entry.owners()[1])),
            (Tag::RPMTAG_FILEVERIFYFLAGS, numbers(&checks)),
            (Tag::RPMTAG_FILEDEVICES, numbers(&|_| 1)),
            (Tag::RPMTAG_FILEINODES, numbers(&|it| it.first as u32 + 1)),
            (Tag::RPMTAG_FILELANGS, texts(|_| "")),
            // By this rpm prefers a 64-bit file to its 32-bit twin.
            (Tag::RPMTAG_FILECOLORS, numbers(&|it| if is_code(it.path) { 2 } else { 0 })),
        ];
        if files().any(|file| file.entry.caps.is_some()) {
            tags.push((Tag::RPMTAG_FILECAPS, texts(|it| it.entry.caps.as_deref().unwrap_or(""))));
        }
        tags
    }

    /// Returns the archive's size. Files with several names come last, and the last name has the content.
    pub fn write(&self, stream: &mut dyn Write) -> Result<u64> {
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (number, file) in self.files.iter().enumerate().filter(|it| !it.1.entry.is_ghost()) {
            sets.entry(file.first).or_default().push(number);
        }
        let (single, linked): (Vec<_>, Vec<_>) = sets.into_values().partition(|set| set.len() == 1);
        let (mut archive, is_stripped) = (Cpio { stream, size: 0 }, self.has_large_files());
        for set in single.iter().chain(&linked) {
            for number in set {
                let file = &self.files[*number];
                let size = if set.last() == Some(number) { file.size } else { 0 };
                if is_stripped {
                    archive.put(format!("07070X{number:08x}").as_bytes())?;
                } else {
                    let name = format!("{}{}", if file.path.starts_with('/') { "." } else { "" }, file.path);
                    archive.header(
                        &name,
                        [file.first as u32 + 1, file.mode(), set.len() as u32, self.time, size as u32],
                    )?;
                }
                if file.entry.is_regular() && size > 0 {
                    file.entry.copy_to(size, archive.stream)?;
                    archive.size += size;
                }
                archive.put(file.target().as_bytes())?;
            }
        }
        archive.header("TRAILER!!!", [0, 0, 1, 0, 0])?;
        Ok(archive.size)
    }
}

struct Cpio<'a> {
    stream: &'a mut dyn Write,
    size: u64,
}

impl Cpio<'_> {
    /// Writes `bytes`, and pads the archive to a multiple of four.
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        let end = self.size + bytes.len() as u64;
        self.size = end.next_multiple_of(4);
        self.stream.write_all(bytes)?;
        Ok(self.stream.write_all(&[0; 3][..(self.size - end) as usize])?)
    }

    fn header(&mut self, name: &str, [inode, mode, links, time, size]: [u32; 5]) -> Result<()> {
        let fields = [inode, mode, 0, 0, links, time, size, 0, 0, 0, 0, name.len() as u32 + 1, 0];
        self.put(format!("070701{}{name}\0", hex::encode(fields.map(u32::to_be_bytes).concat())).as_bytes())
    }
}
