//! Writes the files below a prefix, as a tree that runs where it is.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path};

use anyhow::{Context, Result};
use sha2::Sha256;

use super::{Content, Entries, first_names};
use crate::files;
use crate::pattern::is_below;
use crate::plan::Plan;

/// The files that were staged, relative to the prefix. Settings come with their checksum.
type Record = BTreeMap<String, Option<String>>;

/// Puts the entries below `top` into `prefix`, and counts them. The folder may hold other files, so only
/// those of the previous staging are removed.
pub fn write(plan: &Plan, packages: &[Entries], top: &str, prefix: &Path) -> Result<usize> {
    let record_path = prefix.join(format!(".{}.staged", plan.manifest.project.name));
    let previous: Record =
        fs::read(&record_path).ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
    let mut record = Record::new();
    let mut entries = Vec::new();
    let all: Entries = packages.iter().flatten().map(|(path, entry)| (path.clone(), entry.clone())).collect();
    let paths: Vec<_> = all.keys().collect();
    for ((path, entry), first) in all.iter().zip(first_names(&all)) {
        // The folders above a file that lies outside are left for that file to report.
        let is_above = all.range(format!("{path}/")..).next().is_some_and(|(next, _)| is_below(path, next));
        if entry.is_ghost() || (!is_below(top, path) && (is_above || path == top)) {
            continue;
        }
        let name = path.strip_prefix(top).and_then(|rest| rest.strip_prefix('/')).with_context(|| {
            format!("{path} lies outside the prefix; start its destination with a folder such as {{prefix}}")
        })?;
        let is_setting = entry.is_config();
        if !matches!(entry.content, Content::Folder) {
            record.insert(
                name.to_owned(),
                is_setting.then(|| files::digest::<Sha256>(entry.reader()?)).transpose()?,
            );
        }
        entries.push((
            name,
            entry,
            is_setting,
            Some(&paths[first][top.len() + 1..]).filter(|it| *it != name),
        ));
    }

    let is_edited = |name: &str| {
        let now = files::sha256(&prefix.join(name)).ok();
        now.is_some() && previous.get(name) != Some(&now)
    };
    for (name, checksum) in previous.iter().filter(|(name, _)| !record.contains_key(*name)) {
        let inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        if inside && !(checksum.is_some() && is_edited(name)) {
            files::remove(&prefix.join(name))?;
        }
    }
    for &(name, entry, is_setting, first_name) in &entries {
        let path = prefix.join(name);
        match &entry.content {
            Content::Folder if entry.mode == 0o755 => files::create_folder(&path)?,
            Content::Folder => {
                files::create_folder(&path).and_then(|()| files::set_mode(&path, entry.mode | 0o700))?
            }
            Content::Link(target) => {
                path.parent().map(files::create_folder).transpose()?;
                // A folder of the previous staging is empty by now, but for other folders.
                if path.is_dir() && !path.is_symlink() {
                    files::walk(&path)?.iter().rev().for_each(|(_, it)| drop(fs::remove_dir(it.path())));
                    let _ = fs::remove_dir(&path);
                }
                files::remove(&path)?;
                std::os::unix::fs::symlink(target, &path)
                    .with_context(|| format!("cannot link {}", path.display()))?;
            }
            _ if is_setting && is_edited(name) => {}
            _ => match first_name {
                Some(first) => {
                    files::remove(&path).and_then(|()| Ok(fs::hard_link(prefix.join(first), &path)?))?
                }
                None => files::replace(&path, entry.mode, entry.reader()?)?,
            },
        }
    }
    for (name, entry, ..) in entries.iter().filter(|it| it.1.is_folder() && it.1.mode & 0o700 != 0o700) {
        files::set_mode(&prefix.join(name), entry.mode)?;
    }
    files::replace(&record_path, 0o644, &serde_json::to_vec_pretty(&record)?[..])?;
    Ok(record.len())
}
