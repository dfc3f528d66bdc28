//! References to other packages: `name`, `name >= 1.2`, and alternatives such as `a | b`.

use std::fmt;

use serde::Deserialize;

use crate::version::Comparison;

/// Ties an RPM's relation to the package of the same architecture.
pub const ISA: &str = "%{?_isa}";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Relation {
    pub name: String,
    pub bound: Option<(Comparison, String)>,
    pub same_arch: bool,
}

impl Relation {
    pub fn any(name: impl Into<String>) -> Self {
        Self { name: name.into(), bound: None, same_arch: false }
    }

    pub fn new(name: impl Into<String>, comparison: Comparison, version: impl Into<String>) -> Self {
        Self { bound: Some((comparison, version.into())), ..Self::any(name) }
    }

    /// Reads rpm's spelling and Debian's, `name (>= 1.2)`.
    fn parse(text: &str) -> Option<Self> {
        let text = text.replace("<<", "<").replace(">>", ">").replace("==", "=");
        let mut relation = match Comparison::split(&text) {
            Some((name, comparison, version)) => match name.strip_suffix('(') {
                Some(name) => Self::new(name.trim(), comparison, version.strip_suffix(')')?.trim()),
                None => Self::new(name, comparison, version),
            },
            None => Self::any(text.trim()),
        };
        if let Some(name) = relation.name.strip_suffix(ISA).or(relation.name.strip_suffix("%{_isa}")) {
            (relation.name, relation.same_arch) = (name.to_owned(), true);
        }
        let is_version =
            |version: &str| made_of(&version.replace("{version}", "0").replace("{release}", "0"), ".+-~:^_");
        (is_capability(&relation.name) && relation.bound.as_ref().is_none_or(|it| is_version(&it.1)))
            .then_some(relation)
    }

    /// `isa` follows a name that is tied to the architecture.
    pub fn rpm_name(&self, isa: &str) -> String {
        format!("{}{}", self.name, if self.same_arch { isa } else { "" })
    }

    pub fn rpm(&self, isa: &str) -> String {
        match &self.bound {
            Some((comparison, version)) => {
                format!("{} {} {version}", self.rpm_name(isa), comparison.symbol())
            }
            None => self.rpm_name(isa),
        }
    }

    pub fn debian(&self) -> String {
        let Some((comparison, version)) = &self.bound else { return self.name.clone() };
        let symbol = match comparison {
            Comparison::Less => "<<",
            Comparison::Greater => ">>",
            other => other.symbol(),
        };
        format!("{} ({symbol} {version})", self.name)
    }

    /// Whether dpkg can read it. It knows no files or capabilities, only names of packages.
    pub fn suits_dpkg(&self) -> bool {
        let name = self.name.split_once(':').map_or(&*self.name, |(name, _arch)| name);
        let is_version = |version: &str| {
            version.starts_with(|c: char| c.is_ascii_digit())
                && made_of(version, ".+-~:")
                && !version.ends_with(['-', ':'])
        };
        made_of(&self.name, ".+-:")
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.bound.as_ref().is_none_or(|it| is_version(&it.1))
    }
}

fn made_of(word: &str, extra: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

/// A package's name, a file, or something like `pkgconfig(zlib)`.
pub fn is_capability(text: &str) -> bool {
    made_of(text, "_.+-/():")
        && !text.starts_with(['-', '(', ')', ':', '.', '+'])
        && text.matches('(').count() == text.matches(')').count()
}

/// Relations of which one must hold. Most have no alternative.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct Alternatives(pub Vec<Relation>);

impl Alternatives {
    pub fn rpm(&self, isa: &str) -> String {
        let text = self.0.iter().map(|it| it.rpm(isa)).collect::<Vec<_>>().join(" or ");
        if self.0.len() > 1 { format!("({text})") } else { text }
    }

    pub fn debian(&self) -> String {
        self.0.iter().map(Relation::debian).collect::<Vec<_>>().join(" | ")
    }
}

impl From<Relation> for Alternatives {
    fn from(relation: Relation) -> Self {
        Self(vec![relation])
    }
}

impl TryFrom<String> for Alternatives {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let relations: Option<_> = text.split('|').map(Relation::parse).collect();
        relations
            .map(Self)
            .ok_or_else(|| format!("cannot read {text:?}; write `name`, `name >= 1.2` or `a | b`"))
    }
}

impl fmt::Display for Alternatives {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|it| it.rpm("")).collect::<Vec<_>>().join(" | "))
    }
}
