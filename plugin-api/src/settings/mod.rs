//! Settings. Each is declared once, with [`settings!`](crate::settings!); parsing, `ucx_info -c` and the
//! reference page all come from that declaration.
//!
//! Names are written without their `UCX_`.

mod syntax;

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
        S::parse(&self.value).ok_or_else(|| self.refusal::<S>())
    }

    fn refusal<S: Syntax>(&self) -> Error {
        let Self { name, value, origin } = self;
        let message = format!("{origin}: UCX_{name} is {value:?}, but must be {}", S::describe());
        Error::new(Status::INVALID_PARAM, message)
    }

    /// Like `parse`, but what [`Syntax::mend`] can put right is only a warning. `None` leaves the default.
    fn interpret<S: Syntax>(&self, warnings: &mut Vec<String>) -> Result<Option<S::Value>> {
        if let Some(value) = S::parse(&self.value) {
            return Ok(Some(value));
        }
        // These leave the choice to the library. The first is what a script gives when its own variable is not set.
        if ["", "auto", "try", "maybe"].iter().any(|word| self.value.eq_ignore_ascii_case(word)) {
            return Ok(None);
        }
        let refusal = self.refusal::<S>();
        let Some(mended) = S::mend(&self.value) else { return Err(refusal) };
        let value = S::parse(&mended);
        warnings.push(format!("{refusal}; using {}", if value.is_some() { &mended } else { "the default" }));
        Ok(value)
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
        self.interpret::<S>(&[""], &[name], &mut Vec::new())
    }

    /// The value under the first of `names` that has one. It is what [`settings!`](crate::settings!) calls.
    #[doc(hidden)]
    pub fn interpret<S: Syntax>(
        &self,
        prefixes: &[&str],
        names: &[&str],
        warnings: &mut Vec<String>,
    ) -> Result<Option<S::Value>> {
        match names.iter().enumerate().find_map(|(index, name)| Some((index, self.find(prefixes, name)?))) {
            None => Ok(None),
            Some((0, assignment)) => assignment.interpret::<S>(warnings),
            Some((_, assignment)) => assignment.interpret::<Advisory<S>>(warnings),
        }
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
    /// The prefixes and the name of a setting that may have several names. If it does, they are all prefixes.
    #[doc(hidden)]
    pub fn spell(prefixes: &[&str], names: &[&str]) -> (Vec<String>, String) {
        let (endings, name) = if let [name] = names { (&[""][..], *name) } else { (names, "") };
        let start = |ending| prefixes.iter().map(move |prefix| format!("{prefix}{ending}"));
        (endings.iter().flat_map(start).collect(), name.into())
    }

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
                let mut warnings = Vec::new();
                let read = Self {
                    $($field: match settings.interpret::<$syntax>(prefixes, &[$name $(, $alias)*], &mut warnings)? {
                        Some(value) => value,
                        None => <$syntax as $crate::settings::Syntax>::parse($default)
                            .expect(concat!("the default of ", $name, " follows its syntax")),
                    },)*
                };
                Ok((read, warnings))
            }

            pub fn declare(prefixes: &[&str]) -> Vec<$crate::settings::Declaration> {
                vec![$({
                    let (prefixes, name) = $crate::settings::Declaration::spell(prefixes, &[$name $(, $alias)*]);
                    $crate::settings::Declaration {
                        prefixes,
                        name,
                        default: $default.into(),
                        syntax: <$syntax as $crate::settings::Syntax>::describe(),
                        help: concat!($($help),+).trim().into(),
                    }
                }),*]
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
