//! Errors that point at a line of a file and suggest the nearest valid name.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

const MAX_BYTES: u64 = 16 << 20;
const MAX_LISTED: usize = 24;

/// A text file that people edit, without its byte-order mark and with plain line ends.
pub struct SourceFile {
    pub path: PathBuf,
    pub text: String,
}

impl SourceFile {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
        ensure!(text.len() as u64 <= MAX_BYTES, "{} is over the limit of 16 MiB", path.display());
        Ok(Self::new(path, &text))
    }

    pub fn new(path: &Path, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { path: path.to_owned(), text }
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let message = error.message();
            // serde says: unknown field `x`, expected one of `a`, `b`
            let mut quoted = message.split('`').skip(1).step_by(2);
            let hint = match quoted.next() {
                Some(wrong) if message.starts_with("unknown ") && message.contains(", expected") => {
                    nearest(wrong, quoted)
                }
                _ => None,
            };
            let hint = hint.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            self.error(error.span().map_or(0, |span| span.start), format!("{message}{hint}"))
        })
    }

    pub fn error(&self, offset: usize, message: impl AsRef<str>) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let number = before.matches('\n').count() + 1;
        // A no-break space or a control character is often the very fault, and would not show.
        let visible = |c: char| {
            if c != ' ' && c != '\t' && (c.is_whitespace() || c.is_control()) {
                c.escape_unicode().to_string()
            } else {
                c.to_string()
            }
        };
        let line: String =
            self.text.lines().nth(number - 1).unwrap_or("").chars().take(200).map(visible).collect();
        anyhow!("{}:{number}: {}\n{number:>5} | {line}", self.path.display(), message.as_ref())
    }
}

fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wrong: String = wrong.to_lowercase().chars().take(100).collect();
    names
        .map(|name| (strsim::osa_distance(&wrong, name), name))
        .filter(|(distance, _)| *distance <= (wrong.len() / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// The message for a name that is none of `names`.
pub fn unknown<'a>(kind: &str, wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    let hint = match nearest(wrong, names.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if names.is_empty() => "the manifest declares none".to_owned(),
        None if names.len() > MAX_LISTED => format!("choose from {}, ...", names[..MAX_LISTED].join(", ")),
        None => format!("choose from {}", names.join(", ")),
    };
    format!("unknown {kind} `{wrong}`; {hint}")
}
