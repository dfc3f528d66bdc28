//! Settings. Each is declared once, with [`settings!`](crate::settings!); parsing, `ucx_info -c` and the
//! reference page all come from that declaration.
//!
//! Names are written without their `UCX_`.

mod field;
mod syntax;

#[doc(hidden)]
pub use field::Field;
use field::Grammar;
pub use syntax::{Advisory, Attempt, Auto, Bool, Count, List, Number, Size, Syntax, Text, Time};

use crate::{Error, Result, Status};

/// A value that somebody gave to a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: String,
    pub value: String,
    /// A file and line, a variable, or the program.
    pub origin: String,
}

impl Assignment {
    pub fn parse<S: Syntax>(&self) -> Result<S::Value> {
        S::parse(&self.value).ok_or_else(|| self.refusal(&S::describe()))
    }

    fn refusal(&self, syntax: &str) -> Error {
        let Self { name, value, origin } = self;
        Error::new(Status::INVALID_PARAM, format!("{origin}: UCX_{name} is {value:?}, but must be {syntax}"))
    }
}

/// All that files, the environment and the program have set. A later assignment wins.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub Vec<Assignment>);

impl Settings {
    /// Assignments by the program: `Settings::of(&[("IB_GID_INDEX", "1")])`.
    pub fn of(pairs: &[(&str, &str)]) -> Self {
        let mut settings = Self::default();
        pairs.iter().for_each(|(name, value)| settings.assign(name, value, "the program"));
        settings
    }

    pub fn assign(&mut self, name: &str, value: &str, origin: impl Into<String>) {
        self.0.push(Assignment { name: name.into(), value: value.into(), origin: origin.into() });
    }

    /// The assignment that decides `name`. `prefixes` go from specific to general, as in
    /// `["RC_VERBS_", "RC_", "IB_"]`, and a more specific name wins wherever it was set.
    pub fn find(&self, prefixes: &[impl AsRef<str>], name: &str) -> Option<&Assignment> {
        prefixes.iter().find_map(|prefix| {
            self.0.iter().rfind(|assignment| assignment.name.strip_prefix(prefix.as_ref()) == Some(name))
        })
    }

    /// The value of one setting, if it has any. A plugin reads the core's settings so, defaults included.
    pub fn get<S: Syntax>(&self, name: &str) -> Result<Option<S::Value>> {
        // Whoever declared the setting warns of its value.
        let text = Grammar::of::<S>().interpret(self, &[""], &[name], &mut Vec::new())?;
        Ok(text.and_then(|text| S::parse(&text)))
    }
}

/// What there is to say about a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// From specific to general. The setting is listed under the first.
    pub prefixes: Vec<String>,
    pub name: String,
    pub default: String,
    /// Completes "must be …".
    pub syntax: String,
    pub help: String,
}

impl Declaration {
    /// Every name that sets it, the most specific first.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.prefixes.iter().map(|prefix| format!("{prefix}{}", self.name))
    }
}

/// Declares a struct of settings. Each field names its [`Syntax`], and has that syntax's value as its type.
/// Further names follow the first after a `|`, count only where it is not set, and are [`Advisory`].
///
/// ```
/// use ucx_plugin_api::settings::{Auto, Count, Settings, Size};
///
/// ucx_plugin_api::settings! {
///     pub struct Queues {
///         /// The size of a receive buffer.
///         segment: Size = "SEG_SIZE", "8K";
///         /// The GID to use.
///         gid_index: Auto<Count<u8>> = "GID_INDEX", "auto";
///     }
/// }
///
/// let settings = Settings::of(&[("RC_SEG_SIZE", "1K"), ("IB_SEG_SIZE", "2K")]);
/// let queues = Queues::read(&settings, &["RC_", "IB_"])?;
/// assert_eq!((queues.segment, queues.gid_index), (1024, None));
/// # Ok::<(), ucx_plugin_api::Error>(())
/// ```
#[macro_export]
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $group:ident {
            $($(#[doc = $help:literal])+ $field:ident: $syntax:ty = $name:literal $(| $alias:literal)*, $default:literal;)*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug)]
        $visibility struct $group {
            $($(#[doc = $help])+ pub $field: <$syntax as $crate::settings::Syntax>::Value,)*
        }

        impl $group {
            const FIELDS: &[$crate::settings::Field] = &[$($crate::settings::Field::new::<$syntax>(
                &[$name $(, $alias)*],
                $default,
                concat!($($help),+),
            )),*];

            /// Each setting's name, without a prefix, and its default.
            #[allow(dead_code)]
            pub const DEFAULTS: &[(&str, &str)] = &[$(($name, $default)),*];

            /// The further names, without a prefix.
            #[allow(dead_code)]
            pub const ALIASES: &[&str] = &[$($($alias,)*)*];

            /// Reads each setting under the first of `prefixes` that has it, and logs the warnings.
            pub fn read(settings: &$crate::settings::Settings, prefixes: &[&str]) -> $crate::Result<Self> {
                let (read, warnings) = Self::read_quietly(settings, prefixes)?;
                warnings.into_iter().for_each($crate::log::warn_once);
                Ok(read)
            }

            /// The same, but it returns the warnings.
            pub fn read_quietly(
                settings: &$crate::settings::Settings,
                prefixes: &[&str],
            ) -> $crate::Result<(Self, Vec<String>)> {
                let (texts, warnings) = $crate::settings::Field::read_all(Self::FIELDS, settings, prefixes)?;
                let mut texts = texts.iter();
                Ok((Self { $($field: $crate::settings::Field::parse_next::<$syntax>(&mut texts),)* }, warnings))
            }

            pub fn declare(prefixes: &[&str]) -> Vec<$crate::settings::Declaration> {
                Self::FIELDS.iter().map(|field| field.declare(prefixes)).collect()
            }
        }

        impl Default for $group {
            fn default() -> Self {
                Self::read(&Default::default(), &[]).expect("only assignments can be wrong")
            }
        }
    };
}

/// Declares an enum that is its own [`Syntax`]. Each variant lists its spellings, the usual one first.
///
/// ```
/// ucx_plugin_api::choice! {
///     pub enum Policy { Dedicated = "dcs" | "dcs_quota", Random = "rand" }
/// }
/// ```
#[macro_export]
macro_rules! choice {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $choice:ident {
            $($(#[$about:meta])* $variant:ident = $word:literal $(| $other:literal)*),+ $(,)?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $choice {
            $($(#[$about])* $variant),+
        }

        impl $crate::settings::Syntax for $choice {
            type Value = Self;

            fn parse(text: &str) -> Option<Self> {
                match text.to_ascii_lowercase().as_str() {
                    $($word $(| $other)* => Some(Self::$variant),)+
                    _ => None,
                }
            }

            fn describe() -> String {
                format!("one of {}", [$($word),+].join(", "))
            }
        }
    };
}
