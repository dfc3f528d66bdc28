//! Paths and patterns of the installed system.

use anyhow::{Context, Result};
use glob::MatchOptions;

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The folders above `path`, nearest first and without the root.
pub fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(index, _)| &path[..index]).filter(|parent| !parent.is_empty())
}

/// The folder and the name of a path.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn is_below(folder: &str, path: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

/// Where `target` leads from `folder`, judged by the names alone.
pub fn resolve(folder: &str, target: &str) -> String {
    let mut parts = Vec::new();
    for part in (if target.starts_with('/') { "" } else { folder }).split('/').chain(target.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

/// `*`, `?` and `[a-z]` match within a name, and `**` any number of folders.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// The text before the first wildcard.
    pub start: String,
    glob: Option<glob::Pattern>,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        Self::escaped(text, text)
    }

    pub fn literal(text: &str) -> Self {
        Self { start: text.to_owned(), glob: None }
    }

    /// `escaped` is `text` with those wildcards disarmed that are only part of a folder's name.
    pub fn escaped(text: &str, escaped: &str) -> Result<Self> {
        let Some(wildcard) = text.find(WILDCARDS) else { return Ok(Self::literal(text)) };
        let glob = glob::Pattern::new(escaped).with_context(|| format!("{text} is not a valid pattern"))?;
        Ok(Self { start: text[..wildcard].to_owned(), glob: Some(glob) })
    }

    pub fn is_literal(&self) -> bool {
        self.glob.is_none()
    }

    /// The path itself, or the last folder before a wildcard.
    pub fn base(&self) -> &str {
        if self.is_literal() { &self.start } else { split(&self.start).0 }
    }

    pub fn matches(&self, path: &str) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        match &self.glob {
            Some(glob) => path.starts_with(&self.start) && glob.matches_with(path, options),
            None => path == self.start,
        }
    }

    /// Whether `path` matches, or lies below a folder that does.
    pub fn covers(&self, path: &str) -> bool {
        path.starts_with(&self.start) && (self.matches(path) || parents(path).any(|it| self.matches(it)))
    }
}
