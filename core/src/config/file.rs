//! The format of `ucx.conf`.

use ucx_plugin_api::settings::Assignment;
use ucx_plugin_api::{Result, fail};

use super::machine::Property;
use super::{Options, suggest};

const KEYS: &str = "settings start with UCX_, and the filters are CPU vendor, CPU model and Product name";

/// What a file says to this machine.
#[derive(Debug, Default)]
pub struct Contents {
    /// Names are as written, with their `UCX_`.
    pub assignments: Vec<Assignment>,
    pub warnings: Vec<String>,
}

/// `matches` says whether a glob fits a property of the machine.
pub fn parse(path: &str, text: &str, mut matches: impl FnMut(Property, &str) -> bool) -> Result<Contents> {
    if text.contains('\0') {
        fail!(INVALID_PARAM, "{path} is not plain text; save it as UTF-8");
    }
    let mut contents = Contents::default();
    let (mut section, mut is_excluded) = (Vec::new(), false);
    for (index, line) in text.lines().flat_map(|line| line.trim_end().split('\r')).enumerate() {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let origin = format!("{path}:{}", index + 1);
        if line.starts_with('[') && without_comment(line).ends_with(']') {
            contents.assignments.extend(section.drain(..).filter(|_| !is_excluded));
            is_excluded = false;
            continue;
        }
        let Some((key, value)) = line.split_once(['=', ':']).filter(|_| !line.starts_with('[')) else {
            // The C implementation's `ucx_info -f -a` writes such lines, and sites save its output.
            if line.starts_with("UCX_") && line.ends_with("(deprecated)") {
                continue;
            }
            fail!(INVALID_PARAM, "{origin}: {line:.80?} must be NAME=value, a [section] or a # comment");
        };
        let key = key.strip_prefix("export ").unwrap_or(key).trim();
        let Some(value) = unquote(value) else {
            fail!(INVALID_PARAM, "{origin}: the value of {key} must end with the quote that it starts with");
        };
        let name = key.to_ascii_uppercase();
        // UCC reads its settings through libucs.
        let is_setting = name.contains("UCX_") || name.contains("UCC_");
        if is_setting && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            section.push(Assignment { name, value: value.into(), origin });
        } else if let Some(property) = Property::named(key) {
            is_excluded = is_excluded || !matches(property, value);
        } else if let Some(meant) = setting_meant(&name) {
            contents.warnings.push(format!("{origin}: {key} is ignored; did you mean UCX_{meant}?"));
        } else {
            // It may be a misspelt filter, and its section must not apply to every machine.
            is_excluded = true;
            let meant = suggest::nearest(key, Property::NAMES.map(|(name, _)| name));
            let advice = meant.map_or(KEYS.into(), |meant| format!("did you mean {meant:?}?"));
            let warning = format!("{origin}: {key:.80?} is unknown, so its section is skipped; {advice}");
            contents.warnings.push(warning);
        }
    }
    contents.assignments.extend(section.into_iter().filter(|_| !is_excluded));
    Ok(contents)
}

/// The setting in a name whose `UCX_` is missing or misspelt.
fn setting_meant(name: &str) -> Option<&'static str> {
    let rest = name.split_once(['_', '-', ' ']).map(|(_, rest)| rest);
    Options::DEFAULTS.iter().map(|&(known, _)| known).find(|&known| known == name || Some(known) == rest)
}

/// A comment after a value needs a space before it.
fn without_comment(text: &str) -> &str {
    let mut marks = text.match_indices(['#', ';']).map(|(at, _)| at);
    text[..marks.find(|&at| text[..at].ends_with(char::is_whitespace)).unwrap_or(text.len())].trim()
}

fn unquote(value: &str) -> Option<&str> {
    for (open, close) in [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')] {
        if let Some(quoted) = value.trim_start().strip_prefix(open) {
            let (inside, rest) = quoted.split_once(close)?;
            let rest = rest.trim_start();
            return (rest.is_empty() || rest.starts_with(['#', ';'])).then_some(inside.trim());
        }
    }
    Some(without_comment(value))
}
