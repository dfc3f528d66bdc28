//! Versions, in one spelling and with the order that rpm and dpkg both give them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A version such as `1.18.1`, `2.2a` or `1.19.0-rc1`. A leading `v` is dropped.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Version(String);

/// The words after a hyphen that mark a version as following its release.
const AFTER_RELEASE: [&str; 6] = ["p", "pl", "patch", "post", "r", "rev"];
const BEFORE_RELEASE: [&str; 5] = ["alpha", "beta", "pre", "rc", "dev"];

impl Version {
    /// The spelling inside packages. `~` sorts a pre-release before its release. `+` and a word sort what
    /// follows a release before the next one, where rpm would take `+1` for `.1`.
    pub fn packaged(&self) -> String {
        let parts: Vec<_> = self.0.split('-').collect();
        let is_described = |pair: &[&str]| {
            pair[0].parse::<u32>().is_ok()
                && pair[1].strip_prefix('g').is_some_and(|it| it.chars().all(|c| c.is_ascii_hexdigit()))
        };
        let end = parts[1..].windows(2).position(is_described).map_or(parts.len(), |index| index + 1);
        let mut text = parts[0].to_owned();
        if end > 1 {
            let rest = parts[1..end].join(".");
            text += if text.contains('~') { "." } else { joint(&rest) };
            text += &rest;
        }
        if end < parts.len() {
            text += &format!("+git{}", parts[end..].join("."));
        }
        text
    }

    /// Whether it is written like `1.2-rc1`, which cannot be taken for a version and a package release.
    pub fn is_named_pre_release(&self) -> bool {
        self.0.split_once('-').is_some_and(|(_, rest)| names_pre_release(rest))
    }
}

pub fn names_pre_release(suffix: &str) -> bool {
    suffix
        .split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| BEFORE_RELEASE.contains(&&*word.to_lowercase()))
}

/// What takes the place of the hyphen before `suffix`.
fn joint(suffix: &str) -> &'static str {
    match suffix.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default() {
        "" if !names_pre_release(suffix) => "+p",
        word if AFTER_RELEASE.contains(&word) => "+",
        _ => "~",
    }
}

impl Default for Version {
    fn default() -> Self {
        Self("0".to_owned())
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let well_formed = bare.starts_with(|c: char| c.is_ascii_digit())
            && bare
                .split(['.', '-', '+', '~'])
                .all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric()));
        if !well_formed {
            return Err(format!("{text:?} is not a version; write it like 1.2.3 or 1.2.3-rc1"));
        }
        Ok(Self(match bare.split_once('~') {
            Some((release, rest)) if !release.contains('-') && joint(rest) != "~" => {
                format!("{release}~{}", rest.replace('~', "-"))
            }
            _ => bare.replace('~', "-"),
        }))
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        rpm_version::rpm_evr_compare(&self.packaged(), &other.packaged())
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
}

impl Comparison {
    /// Splits `left >= right` at its operator.
    pub fn split(text: &str) -> Option<(&str, Self, &str)> {
        let (left, rest) = text.split_at(text.find(['<', '=', '>'])?);
        [Self::LessOrEqual, Self::GreaterOrEqual, Self::Less, Self::Greater, Self::Equal]
            .into_iter()
            .find_map(|it| Some((left.trim(), it, rest.strip_prefix(it.symbol())?.trim())))
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Equal => "=",
            Self::GreaterOrEqual => ">=",
            Self::Greater => ">",
        }
    }

    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Equal => order.is_eq(),
            Self::GreaterOrEqual => order.is_ge(),
            Self::Greater => order.is_gt(),
        }
    }
}
