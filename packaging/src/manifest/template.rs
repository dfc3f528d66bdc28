//! Text with `{variables}`. It is split once, so that each output can quote the text between them.

use serde::Deserialize;

use crate::diagnostic::unknown;

/// The variables that name an installation folder.
pub const FOLDERS: [&str; 17] = [
    "bindir",
    "sbindir",
    "libexecdir",
    "unitdir",
    "userunitdir",
    "sysusersdir",
    "tmpfilesdir",
    "libdir",
    "includedir",
    "mandir",
    "infodir",
    "docdir",
    "datadir",
    "sysconfdir",
    "localstatedir",
    "runstatedir",
    "prefix",
];
/// The variables that have a value only while the build's commands run.
pub const BUILD_TIME: [&str; 4] = ["destdir", "jobs", "artifacts", "args"];
const OTHERS: [&str; 5] = ["name", "version", "lib", "libdir_to_prefix", "pkgconfig_prefix"];

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Variable(&'static str),
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct Template(Vec<Piece>);

impl Template {
    pub fn text(text: impl Into<String>) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    /// A path below the folder that `variable` names.
    pub fn below(variable: &'static str, rest: &str) -> Self {
        Self(vec![Piece::Variable(variable), Piece::Text(format!("/{rest}"))])
    }

    pub fn concat(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0).collect())
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Variable(name) => Some(*name),
            Piece::Text(_) => None,
        })
    }

    /// Whether this word of a command stands for the build arguments.
    pub fn is_args(&self) -> bool {
        self.0 == [Piece::Variable("args")]
    }

    pub fn render(&self, text: impl Fn(&str) -> String, variable: impl Fn(&str) -> String) -> String {
        let render = |piece: &Piece| match piece {
            Piece::Text(it) => text(it),
            Piece::Variable(name) => variable(name),
        };
        self.0.iter().map(render).collect()
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let known = || FOLDERS.into_iter().chain(OTHERS).chain(BUILD_TIME);
        let (mut pieces, mut text, mut rest) = (Vec::new(), String::new(), source.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            text += before;
            let word =
                &after[..after.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(after.len())];
            match after[word.len()..].strip_prefix('}') {
                // `${word}` belongs to a shell.
                Some(tail) if !word.is_empty() && !text.ends_with('$') => {
                    let name = known().find(|name| *name == word);
                    pieces.push(Piece::Text(std::mem::take(&mut text)));
                    pieces.push(Piece::Variable(name.ok_or_else(|| unknown("variable", word, known()))?));
                    rest = tail;
                }
                _ => {
                    text.push('{');
                    rest = after.strip_prefix('{').unwrap_or(after);
                }
            }
        }
        pieces.push(Piece::Text(text + rest));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }
}
