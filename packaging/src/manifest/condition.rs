//! The `when` language: terms that must all hold, each a choice of facts, as in `cuda|rocm !arch=s390x`.

use std::fmt;

use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use crate::diagnostic::unknown;
use crate::target::{Arch, Format};
use crate::version::{Comparison, Version};

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Switch(String),
    Arch(Arch),
    Distro(String),
    Format(Format),
    Program(String),
    Version(Comparison, Version),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Literal {
    pub fact: Fact,
    pub holds: bool,
}

/// Holds when each term has a literal that holds. The default has no terms, and always holds.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    pub terms: Vec<Vec<Literal>>,
    pub offset: usize,
}

impl Condition {
    pub fn constant(value: bool) -> Self {
        Self { terms: if value { vec![] } else { vec![vec![]] }, offset: 0 }
    }

    pub fn switch(name: &str, holds: bool) -> Self {
        Self::of(Fact::Switch(name.to_owned()), holds)
    }

    pub fn of(fact: Fact, holds: bool) -> Self {
        Self { terms: vec![vec![Literal { fact, holds }]], offset: 0 }
    }

    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.terms.extend(other.terms.iter().filter(|term| !self.terms.contains(term)).cloned());
        both
    }

    /// What is left to decide once the facts that `known` answers are put in; `None` if it cannot hold.
    pub fn reduce(&self, known: impl Fn(&Fact) -> Option<bool>) -> Option<Self> {
        let mut terms = Vec::new();
        for term in &self.terms {
            if term.iter().any(|literal| known(&literal.fact) == Some(literal.holds)) {
                continue;
            }
            let open: Vec<_> =
                term.iter().filter(|literal| known(&literal.fact).is_none()).cloned().collect();
            if open.is_empty() {
                return None;
            }
            terms.push(open);
        }
        Some(Self { terms, offset: self.offset })
    }

    pub fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.terms.iter().flatten().map(|literal| &literal.fact)
    }

    /// As a manifest has it.
    pub fn written(&self) -> String {
        let literal = |it: &Literal| it.to_string().replacen("not ", "!", 1);
        let term = |term: &Vec<Literal>| term.iter().map(literal).collect::<Vec<_>>().join("|");
        self.terms.iter().map(term).collect::<Vec<_>>().join(" ")
    }

    /// Spells the condition in another language, given that language's literals and operators.
    pub fn render(&self, and: &str, or: &str, literal: impl Fn(&Literal) -> String) -> String {
        let term = |term: &Vec<Literal>| {
            let text = term.iter().map(&literal).collect::<Vec<_>>().join(or);
            if term.len() > 1 && self.terms.len() > 1 { format!("({text})") } else { text }
        };
        self.terms.iter().map(term).collect::<Vec<_>>().join(and)
    }
}

fn parse_literal(text: &str) -> Result<Literal, String> {
    let (holds, body) = text.strip_prefix('!').map_or((true, text), |body| (false, body));
    let is_word = |word| super::values::is_name(word);
    let fact = match Comparison::split(body) {
        None if is_word(body) => Fact::Switch(body.to_owned()),
        Some(("version", comparison, version)) => Fact::Version(comparison, version.parse()?),
        Some((key, Comparison::Equal, value)) if is_word(key) && is_word(value) => match key {
            "arch" => Fact::Arch(value.parse()?),
            "format" => Fact::Format(value.parse()?),
            "distro" => Fact::Distro(value.to_owned()),
            "program" => Fact::Program(value.to_owned()),
            _ => return Err(unknown("fact", key, ["arch", "distro", "format", "program", "version"])),
        },
        _ => {
            return Err(format!(
                "cannot read `{text}`; a condition looks like `cuda|rocm !debug version>=2.0`, \
                 with spaces only between its terms"
            ));
        }
    };
    Ok(Literal { fact, holds })
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected true, false or a condition such as \"cuda !debug\"")]
        enum Written {
            Constant(bool),
            Text(String),
        }

        let written = Spanned::<Written>::deserialize(deserializer)?;
        let terms = match written.get_ref() {
            Written::Constant(value) => Self::constant(*value).terms,
            Written::Text(text) => text
                .split_whitespace()
                .map(|term| term.split('|').map(parse_literal).collect())
                .collect::<Result<_, _>>()
                .map_err(de::Error::custom)?,
        };
        Ok(Self { terms, offset: written.span().start })
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.holds { "" } else { "not " })?;
        match &self.fact {
            Fact::Switch(name) => f.write_str(name),
            Fact::Arch(arch) => write!(f, "arch={}", arch.name()),
            Fact::Distro(name) => write!(f, "distro={name}"),
            Fact::Format(format) => write!(f, "format={}", format.name()),
            Fact::Program(name) => write!(f, "program={name}"),
            Fact::Version(comparison, version) => write!(f, "version{}{version}", comparison.symbol()),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(" and ", " or ", Literal::to_string))
    }
}
