//! The manifest's small value types. Each is checked as it is read, so that errors carry a line.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::Condition;
use super::relation::is_capability;

/// Whether `text` is safe, unquoted, as a file name and in a spec, a control file and a shell.
pub fn is_name(text: &str) -> bool {
    text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.+-".contains(c))
}

/// The name of a table, or a reference to one.
#[derive(Clone, Debug, Default)]
pub struct Name {
    text: String,
    pub offset: usize,
}

impl Name {
    pub(crate) fn built_in(text: &str) -> Self {
        Self { text: text.to_owned(), offset: 0 }
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Spanned::<String>::deserialize(deserializer)?;
        if !is_name(text.get_ref()) {
            let text = text.get_ref();
            return Err(de::Error::custom(format!(
                "{text:?} is not a name; use letters, digits and _ . + -"
            )));
        }
        Ok(Self { offset: text.span().start, text: text.into_inner() })
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.text
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Name {}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// Text for a one-line field. Line breaks become spaces, so that it cannot start another field.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Line(pub(super) String);

impl TryFrom<String> for Line {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let words: Vec<_> = text
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|word| !word.is_empty())
            .collect();
        if words.is_empty() { Err("this text must not be empty") } else { Ok(Self(words.join(" "))) }
    }
}

impl Deref for Line {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A name, or `false` for none.
#[derive(Clone, Debug)]
pub struct OrNone<T>(pub Option<T>);

impl<'de> Deserialize<'de> for OrNone<Name> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Spanned::<toml::Value>::deserialize(deserializer)?;
        match value.get_ref() {
            toml::Value::Boolean(false) => Ok(Self(None)),
            toml::Value::String(text) if is_capability(text) => {
                Ok(Self(Some(Name { text: text.clone(), offset: value.span().start })))
            }
            other => Err(de::Error::custom(format!("{other} is neither the name of a package nor `false`"))),
        }
    }
}

/// A package release, such as `1` or `"0.2.beta"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Release(pub String);

impl TryFrom<toml::Value> for Release {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_valid = text.starts_with(|c: char| c.is_ascii_digit())
            && text
                .split(['.', '+', '~'])
                .all(|it| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric()));
        if is_valid { Ok(Self(text)) } else { Err("write the release like 1 or \"0.2.beta\"") }
    }
}

/// A list item, written `"value"` or `{ value = "value", when = "condition" }`.
#[derive(Clone, Debug)]
pub struct Conditional<T> {
    pub value: T,
    pub when: Condition,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Conditional<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table<T> {
            value: T,
            when: Condition,
        }

        struct EitherForm<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for EitherForm<T> {
            type Value = Conditional<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string, or a table with `value` and `when`")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Conditional {
                    value: T::deserialize(text.into_deserializer())?,
                    when: Condition::default(),
                })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                let Table { value, when } = Table::deserialize(MapAccessDeserializer::new(map))?;
                Ok(Conditional { value, when })
            }
        }

        deserializer.deserialize_any(EitherForm(PhantomData))
    }
}
