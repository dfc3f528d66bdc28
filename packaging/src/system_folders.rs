//! The folders that belong to the system. rpm refuses a second owner whose mode differs, and on removal
//! takes an empty folder away from under the first.

use anyhow::Result;

use crate::pattern::{self, Pattern};
use crate::plan::Plan;

pub struct SystemFolders {
    patterns: Vec<Pattern>,
    project: String,
}

/// Folders such as /etc/sudoers.d take the files of many packages, unless they have the project's name.
pub const DROP_IN_PARENTS: [&str; 2] = ["/etc", "/usr/lib"];

impl SystemFolders {
    pub fn new(plan: &Plan) -> Result<Self> {
        let patterns = Self::list(plan).into_iter().map(|it| Pattern::new(&it)).collect::<Result<_>>()?;
        Ok(Self { patterns, project: plan.manifest.project.name.to_string() })
    }

    /// Their patterns, with those that the manifest adds.
    pub fn list(plan: &Plan) -> Vec<String> {
        let lines = include_str!("system_folders.txt").lines().filter(|line| !line.starts_with('#'));
        let mut list = Vec::new();
        for (parent, names) in lines.filter_map(|line| line.split_once(' ')) {
            let parent = parent.replace("LIB", &plan.target.lib);
            list.extend(names.split(' ').map(|name| pattern::resolve(&parent, name)));
        }
        for added in &plan.manifest.project.system_folders {
            let path = plan.layout.expand(&added.0);
            list.extend(pattern::parents(&path).map(str::to_owned));
            list.push(path);
        }
        list
    }

    pub fn contains(&self, path: &str) -> bool {
        let (parent, name) = pattern::split(path);
        (DROP_IN_PARENTS.contains(&parent) && name.ends_with(".d") && !name.contains(&self.project))
            || self.patterns.iter().any(|pattern| pattern.matches(path))
    }
}
