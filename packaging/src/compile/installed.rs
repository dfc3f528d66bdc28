//! What the build's commands installed, with the modes, owners and capabilities that they gave it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::NamedTempFile;

use crate::stage::{Entries, Entry};
use crate::{files, host, process};

/// Lets an ordinary user's `make install` give files away.
pub struct Fakeroot {
    state: NamedTempFile,
}

impl Fakeroot {
    pub fn find() -> Result<Option<Self>> {
        if host::is_root() || !process::succeeds(Command::new("fakeroot").arg("true")) {
            return Ok(None);
        }
        // fakeroot evaluates the name of this file as shell text, so no part of it may be the user's.
        Ok(Some(Self { state: NamedTempFile::new_in("/tmp")? }))
    }

    pub fn command(&self, program: &Path) -> Command {
        let (mut command, state) = (Command::new("fakeroot"), self.state.path());
        command.arg("-i").arg(state).arg("-s").arg(state).arg("--").arg(program);
        command
    }

    /// The mode, user and group of each inode, from lines such as `dev=fe01,ino=12,mode=100640,uid=0,gid=4,…`.
    fn inodes(&self) -> Result<HashMap<(u64, u64), [u32; 3]>> {
        let parse = |line: &str| {
            let mut values = line.split(',').filter_map(|field| Some(field.split_once('=')?.1));
            let mut next = |radix| u64::from_str_radix(values.next()?, radix).ok();
            Some(((next(16)?, next(10)?), [next(8)? as u32, next(10)? as u32, next(10)? as u32]))
        };
        Ok(fs::read_to_string(&self.state)?.lines().filter_map(parse).collect())
    }
}

/// Whoever builds, or owns the project, stands for root.
pub fn read(destdir: &Path, project: &Path, fakeroot: Option<&Fakeroot>) -> Result<Entries> {
    let faked = fakeroot.map(Fakeroot::inodes).transpose()?.unwrap_or_default();
    let builders = [destdir.metadata()?, project.metadata()?];
    let users = [0, builders[0].uid(), builders[1].uid()];
    let groups = [0, builders[0].gid(), builders[1].gid(), rustix::process::getegid().as_raw()];
    let mut names = HashMap::new();
    let mut name = |database: &'static str, id: u32| -> String {
        let look_up = || host::account(database, &id.to_string()).map_or(id.to_string(), |it| it[0].clone());
        names.entry((database, id)).or_insert_with(look_up).clone()
    };
    let mut entries = Entries::new();
    for (path, found) in files::walk(destdir)? {
        let metadata = found.metadata()?;
        let real = [metadata.mode(), metadata.uid(), metadata.gid()];
        let [mode, user, group] = *faked.get(&(metadata.dev(), metadata.ino())).unwrap_or(&real);
        let mut entry = Entry::on_disk(found.path(), &metadata)?;
        if !metadata.is_symlink() {
            entry.mode = mode & 0o7777;
            entry.user = (!users.contains(&user)).then(|| name("passwd", user));
            entry.group = (!groups.contains(&group)).then(|| name("group", group));
        }
        if entry.is_executable()
            && rustix::fs::lgetxattr(found.path(), "security.capability", &mut [0u8; 0]).is_ok()
        {
            let line =
                process::text(Command::new("getcap").env("PATH", host::search_path()).arg(found.path()))?;
            let caps = line.strip_prefix(&*found.path().to_string_lossy());
            entry.caps = caps.map(|caps| caps.trim_start_matches([' ', '=']).to_owned());
        }
        entries.insert(format!("/{path}"), entry);
    }
    Ok(entries)
}
