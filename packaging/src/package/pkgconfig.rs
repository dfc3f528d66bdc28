//! The version and the requirements of a pkg-config file.

use std::collections::HashMap;

use crate::manifest::Relation;
use crate::pattern::split;
use crate::plan::Plan;
use crate::version::Comparison;

/// The module that `path` describes, if pkg-config looks there.
pub fn module_at<'p>(plan: &Plan, path: &'p str) -> Option<&'p str> {
    let (folder, name) = split(path);
    let folder = folder.strip_suffix("/pkgconfig")?;
    let is_searched = [plan.layout.get("libdir"), "/usr/share", "/usr/lib"].contains(&folder);
    name.strip_suffix(".pc").filter(|_| is_searched)
}

#[derive(Default)]
pub struct Module {
    pub version: Option<String>,
    pub requires: Vec<Relation>,
}

impl Module {
    pub fn parse(text: &str) -> Self {
        let (mut module, mut variables) = (Self::default(), HashMap::<String, String>::new());
        for line in text.replace("\\\r\n", "").replace("\\\n", "").lines() {
            let line = line.split('#').next().unwrap_or_default();
            let Some(joint) = line.find([':', '=']) else { continue };
            let (key, value) = (line[..joint].trim(), line[joint + 1..].trim().to_owned());
            let value = variables.iter().fold(value, |value, (name, it)| {
                if value.len() < 1 << 12 { value.replace(&format!("${{{name}}}"), it) } else { value }
            });
            match key {
                _ if line[joint..].starts_with('=') => drop(variables.insert(key.to_owned(), value)),
                "Version" => module.version = value.split_whitespace().next().map(str::to_owned),
                "Requires" | "Requires.private" => module.add_requirements(&value),
                _ => {}
            }
        }
        module
    }

    /// Reads a list such as `zlib >= 1.2, glib-2.0 gio-2.0>=2.50`.
    fn add_requirements(&mut self, list: &str) {
        let mut joined = list.replace(',', " ").split_whitespace().collect::<Vec<_>>().join(" ");
        for sign in ["<", ">", "=", "!"] {
            joined = joined.replace(&format!(" {sign}"), sign).replace(&format!("{sign} "), sign);
        }
        self.requires.extend(joined.split_whitespace().map(|item| match Comparison::split(item) {
            Some((name, ..)) if name.ends_with('!') => Relation::any(name.trim_end_matches('!')),
            Some((name, comparison, version)) => Relation::new(name, comparison, version),
            None => Relation::any(item),
        }));
    }
}
