//! Tar archives that depend on nothing but their entries.

use std::io::{self, Write};

use anyhow::Result;

use crate::stage::{Content, Entries, first_names};

/// Symbolic links come last, as dpkg's own archives have them. dpkg finds an owner by its name.
pub fn write(stream: &mut dyn Write, entries: &Entries, time: u32) -> Result<()> {
    let mut archive = tar::Builder::new(stream);
    let paths: Vec<_> = entries.keys().collect();
    let (links, others): (Vec<_>, Vec<_>) = entries
        .iter()
        .zip(first_names(entries))
        .partition(|((_, entry), _)| matches!(entry.content, Content::Link(_)));
    for ((path, entry), first) in others.into_iter().chain(links).filter(|((_, entry), _)| !entry.is_ghost())
    {
        let mut header = tar::Header::new_gnu();
        let [user, group] = entry.owners();
        header.set_mode(entry.mode);
        header.set_mtime(time.into());
        header.set_size(0);
        header.set_uid(0);
        header.set_gid(0);
        header.set_username(user)?;
        header.set_groupname(group)?;
        let name = path.trim_start_matches('/');
        match &entry.content {
            Content::Link(target) => {
                header.set_entry_type(tar::EntryType::Symlink);
                // `append_link` would tidy a short target's `.` and `//` away.
                match header.set_link_name_literal(target) {
                    Ok(()) => archive.append_data(&mut header, name, io::empty())?,
                    Err(_) => archive.append_link(&mut header, name, target)?,
                }
            }
            Content::Folder => {
                header.set_entry_type(tar::EntryType::Directory);
                archive.append_data(&mut header, format!("{name}/"), io::empty())?;
            }
            _ if paths[first] != path => {
                header.set_entry_type(tar::EntryType::Link);
                archive.append_link(&mut header, name, paths[first].trim_start_matches('/'))?;
            }
            _ => {
                let size = entry.size()?;
                header.set_entry_type(tar::EntryType::Regular);
                header.set_size(size);
                archive.append_data(&mut header, name, io::empty())?;
                entry.copy_to(size, archive.get_mut())?;
                archive.get_mut().write_all(&[0; 512][..(size.wrapping_neg() % 512) as usize])?;
            }
        }
    }
    Ok(archive.finish()?)
}
