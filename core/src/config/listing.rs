//! Settings as text that reads back as a `ucx.conf`.

use std::fmt;

use ucx_plugin_api::settings::{Declaration, Settings};

const HELP_WIDTH: usize = 77;

/// A setting with the value that it has.
#[derive(Clone, Debug)]
pub struct Entry {
    /// With its `UCX_`.
    pub name: String,
    pub value: String,
    /// `None` for a default.
    pub origin: Option<String>,
    pub declaration: Declaration,
}

impl Entry {
    pub(crate) fn new(declaration: Declaration, settings: &Settings) -> Self {
        let assignment = settings.find(&declaration.prefixes, &declaration.name);
        Self {
            name: format!("UCX_{}", declaration.names().next().unwrap_or_default()),
            value: assignment.map_or(&declaration.default, |assignment| &assignment.value).clone(),
            origin: assignment.map(|assignment| assignment.origin.clone()),
            declaration,
        }
    }
}

/// What to print besides one `UCX_NAME=value` line for each setting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub help: bool,
    pub origins: bool,
    pub comment_out_defaults: bool,
}

/// Displays entries in a style.
pub struct Listing {
    pub entries: Vec<Entry>,
    pub style: Style,
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry { name, value, origin, declaration } in &self.entries {
            if self.style.help {
                writeln!(f, "#")?;
                writeln!(f, "{}", textwrap::indent(&textwrap::fill(&declaration.help, HELP_WIDTH), "# "))?;
                writeln!(f, "#\n# syntax:    {}", declaration.syntax)?;
                for general in declaration.names().skip(1) {
                    writeln!(f, "# inherits:  UCX_{general}")?;
                }
                writeln!(f, "#")?;
            }
            let mark = if self.style.comment_out_defaults && origin.is_none() { "# " } else { "" };
            // A line break would start another setting.
            let value = value.replace(['\n', '\r'], " ");
            let quote = if value.contains(" #") || value.contains(" ;") { "\"" } else { "" };
            write!(f, "{mark}{name}={quote}{value}{quote}")?;
            if self.style.origins {
                write!(f, "  # {}", origin.as_deref().unwrap_or("default"))?;
            }
            writeln!(f, "{}", if self.style.help { "\n" } else { "" })?;
        }
        Ok(())
    }
}
