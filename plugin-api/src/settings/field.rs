//! What [`settings!`](crate::settings!) makes of each line. It has no type parameter, so that reading and listing
//! are compiled once, and not for each setting.

use std::borrow::Cow;

use super::{Declaration, Settings, Syntax};
use crate::Result;

/// These leave the choice to the library. The first is what a script gives when its own variable is not set.
const NO_CHOICE: [&str; 4] = ["", "auto", "try", "maybe"];

/// A [`Syntax`] without its type of value.
pub(super) struct Grammar {
    accepts: fn(&str) -> bool,
    describe: fn() -> String,
    mend: fn(&str) -> Option<String>,
}

impl Grammar {
    pub const fn of<S: Syntax>() -> Self {
        Self { accepts: |text| S::parse(text).is_some(), describe: S::describe, mend: S::mend }
    }

    /// The text to parse for the first of `names` that has a value. `None` leaves the default.
    pub fn interpret<'a>(
        &self,
        settings: &'a Settings,
        prefixes: &[&str],
        names: &[&str],
        warnings: &mut Vec<String>,
    ) -> Result<Option<Cow<'a, str>>> {
        let found = names
            .iter()
            .enumerate()
            .find_map(|(index, name)| Some((index > 0, settings.find(prefixes, name)?)));
        let Some((is_alias, assignment)) = found else { return Ok(None) };
        let text = assignment.value.as_str();
        if (self.accepts)(text) {
            return Ok(Some(text.into()));
        } else if NO_CHOICE.iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Ok(None);
        }
        let (refusal, mended) = (assignment.refusal(&(self.describe)()), (self.mend)(text));
        if mended.is_none() && !is_alias {
            return Err(refusal);
        }
        let mended = mended.filter(|mended| (self.accepts)(mended));
        warnings.push(format!("{refusal}; using {}", mended.as_deref().unwrap_or("the default")));
        Ok(mended.map(Cow::Owned))
    }
}

pub struct Field {
    names: &'static [&'static str],
    default: &'static str,
    help: &'static str,
    grammar: Grammar,
}

impl Field {
    pub const fn new<S: Syntax>(
        names: &'static [&'static str],
        default: &'static str,
        help: &'static str,
    ) -> Self {
        Self { names, default, help, grammar: Grammar::of::<S>() }
    }

    /// A text for each field, and the warnings.
    pub fn read_all<'a>(
        fields: &[Self],
        settings: &'a Settings,
        prefixes: &[&str],
    ) -> Result<(Vec<Cow<'a, str>>, Vec<String>)> {
        let (mut texts, mut warnings) = (Vec::with_capacity(fields.len()), Vec::new());
        for Self { names, default, grammar, .. } in fields {
            texts.push(
                grammar
                    .interpret(settings, prefixes, names, &mut warnings)?
                    .unwrap_or(Cow::Borrowed(default)),
            );
        }
        Ok((texts, warnings))
    }

    #[inline(never)]
    pub fn parse_next<S: Syntax>(texts: &mut std::slice::Iter<'_, Cow<'_, str>>) -> S::Value {
        texts.next().and_then(|text| S::parse(text)).expect("a setting's default follows its syntax")
    }

    pub fn declare(&self, prefixes: &[&str]) -> Declaration {
        // A declaration has one name, so several all become prefixes.
        let (endings, name) = if let [name] = self.names { (&[""][..], *name) } else { (self.names, "") };
        let start = |ending| prefixes.iter().map(move |prefix| format!("{prefix}{ending}"));
        Declaration {
            prefixes: endings.iter().flat_map(start).collect(),
            name: name.into(),
            default: self.default.into(),
            syntax: (self.grammar.describe)(),
            help: self.help.trim().into(),
        }
    }
}
