//! Refuses files that still lead to where they were built. Whoever owns that path on another machine
//! would decide what they load.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{Content, Entries};
use crate::elf::Elf;
use crate::pattern::{self, resolve};

pub struct BuildFolders {
    work: String,
    project: String,
}

impl BuildFolders {
    pub fn new(work: &Path, project: &Path) -> Self {
        Self { work: work.to_string_lossy().into(), project: project.to_string_lossy().into() }
    }

    /// A project may well be built in the folder that it is installed to.
    fn hold(&self, path: &str, packages: &[Entries]) -> bool {
        let is_in = |folder: &str| path == folder || pattern::is_below(folder, path);
        is_in(&self.work) || (is_in(&self.project) && packages.iter().all(|it| !it.contains_key(path)))
    }

    /// Looks at the links, and at the text files that the commands installed into `destdir`.
    pub fn check(&self, packages: &[Entries], destdir: Option<&Path>) -> Result<()> {
        for (path, entry) in packages.iter().flatten() {
            match (&entry.content, destdir) {
                (Content::Link(target), _) => {
                    // `ln -sr` makes a relative link that climbs out of the staging folder.
                    let from =
                        format!("{}{}", destdir.unwrap_or(Path::new("")).display(), pattern::split(path).0);
                    let place = resolve(&from, target);
                    let stays = !target.starts_with('/')
                        && destdir.is_none_or(|it| Path::new(&place).starts_with(it));
                    ensure!(
                        stays || !self.hold(&place, packages),
                        "{path} is a link into the build, to {target}\n\
                         fix: link to the installed path, without the folder that the build installs into"
                    );
                }
                (Content::File(file), Some(destdir))
                    if file.starts_with(destdir) && !entry.start(512)?.contains(&0) =>
                {
                    ensure!(
                        memchr::memmem::find(&entry.start(1 << 20)?, destdir.as_os_str().as_encoded_bytes())
                            .is_none(),
                        "{path} names the folder that the build installs into, {}\n\
                         fix: configure with {{prefix}} alone, and pass {{destdir}} only as DESTDIR",
                        destdir.display()
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn check_run_path(&self, path: &str, elf: &Elf, packages: &[Entries]) -> Result<()> {
        for folder in &elf.run_path {
            let is_safe = folder.starts_with('$')
                || (folder.starts_with('/') && !self.hold(&resolve("", folder), packages));
            ensure!(
                is_safe,
                "{path} looks for libraries in {folder:?}, which is a folder of the build or depends on where it runs\n\
                 fix: link it without that run path, or with one that starts with $ORIGIN"
            );
        }
        Ok(())
    }
}
