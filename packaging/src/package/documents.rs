//! Compresses manuals, and keeps the links to them whole.

use std::collections::HashSet;
use std::io::Read;

use anyhow::{Result, ensure};

use crate::files;
use crate::pattern::{resolve, split};
use crate::plan::Plan;
use crate::stage::{Content, Entries, Entry};
use crate::target::Format;

fn is_compressed_in_packages(plan: &Plan, path: &str) -> bool {
    let Some((folder, rest)) = plan.layout.in_datadir(path).and_then(|it| it.split_once('/')) else {
        return false;
    };
    let name = split(rest).1;
    let is_packed = [".gz", ".bz2", ".xz", ".zst"].iter().any(|end| name.ends_with(end));
    match folder {
        "man" => !is_packed,
        "info" => !is_packed && name.contains(".info"),
        "doc" => {
            plan.target.format() == Format::Deb
                && ["changelog", "changelog.Debian", "NEWS.Debian"].contains(&name)
        }
        _ => false,
    }
}

pub fn compress(plan: &Plan, packages: &mut [Entries]) -> Result<()> {
    let is_document = |(path, entry): &(&String, &Entry)| {
        !entry.is_folder() && !entry.is_ghost() && is_compressed_in_packages(plan, path)
    };
    let renamed: HashSet<_> =
        packages.iter().flatten().filter(is_document).map(|(path, _)| path.clone()).collect();
    for entries in packages.iter_mut().filter(|_| !renamed.is_empty()) {
        for (path, entry) in entries.iter_mut() {
            if let Content::Link(target) = &mut entry.content {
                let place = resolve(split(path).0, target);
                // A page's link may lead to another package's page.
                if renamed.contains(&place)
                    || (renamed.contains(path) && is_compressed_in_packages(plan, &place))
                {
                    *target += ".gz";
                }
            }
        }
        let documents: Vec<_> =
            entries.extract_if(.., |path, entry| renamed.contains(path) && !entry.is_folder()).collect();
        for (path, mut entry) in documents {
            if entry.is_regular() {
                let mut page = Vec::new();
                entry.reader()?.read_to_end(&mut page)?;
                (entry.content, entry.inode) = (Content::Bytes(files::gzip(&page)?), None);
            }
            let is_new = entries.insert(format!("{path}.gz"), entry).is_none();
            ensure!(is_new, "{path} is there both plain and compressed; exclude one");
        }
    }
    Ok(())
}
