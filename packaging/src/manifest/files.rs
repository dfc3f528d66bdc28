//! One item of a package's `files`: where its content comes from, where it goes, and its attributes.

use std::path::{Component, Path};

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::template::{BUILD_TIME, Piece, Template};
use super::{AccountName, Condition, Line};

#[derive(Clone, Debug)]
pub enum Origin {
    /// A program or library that cargo reports, or `out/` and a pattern of what a build script wrote.
    Cargo(String),
    /// A file, folder or pattern of the project.
    Project(String),
    /// A file of the project, with `@variables@` filled in.
    Template(String),
    Text(Template),
    Link(Template),
    Folder,
    /// What the build's commands installed at this path or pattern.
    Installed(Template),
    /// What the package owns without holding it, since the software makes it.
    Ghost {
        is_folder: bool,
    },
}

/// What the package manager is told of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    /// An upgrade keeps its edits.
    Config,
    /// An upgrade by rpm sets its edits aside.
    ReplacedConfig,
    Doc,
    License,
}

/// What may be done to an ELF file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Treatment {
    #[default]
    Usual,
    Unstripped,
    /// It is neither changed nor read for relations.
    Data,
}

/// What a rule says of its files. The rest comes from the files themselves, and from where they go.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub user: Option<String>,
    pub group: Option<String>,
    pub caps: Option<String>,
    pub role: Option<Role>,
    pub treatment: Option<Treatment>,
}

#[derive(Clone, Debug)]
pub struct FileRule {
    pub origin: Origin,
    pub to: Template,
    /// `to` is a folder, in which the origin keeps its own name.
    pub is_into: bool,
    pub exclude: Vec<Template>,
    pub attributes: Attributes,
    /// It may match nothing.
    pub optional: bool,
    /// It follows from another field, and gives way to a rule with the same destination.
    pub is_implied: bool,
    pub when: Condition,
}

impl FileRule {
    pub fn implied(origin: Origin, to: Template, is_into: bool) -> Self {
        let (exclude, attributes, when) = Default::default();
        Self { origin, to, is_into, exclude, attributes, optional: false, is_implied: true, when }
    }

    /// Whether an `installed` rule puts its files somewhere else than the build did.
    pub fn moves(&self) -> bool {
        matches!(&self.origin, Origin::Installed(pattern) if *pattern != self.to)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`config` is true, false or \"replace\"")]
enum Config {
    Is(bool),
    Word(Replace),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Replace {
    Replace,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    cargo: Option<ProjectPath>,
    from: Option<ProjectPath>,
    template: Option<ProjectPath>,
    text: Option<Template>,
    link: Option<Template>,
    folder: Option<Destination>,
    installed: Option<Destination>,
    ghost: Option<Destination>,
    ghost_folder: Option<Destination>,
    to: Option<String>,
    exclude: Vec<Destination>,
    optional: bool,
    mode: Option<u32>,
    user: Option<AccountName>,
    group: Option<AccountName>,
    caps: Option<Line>,
    config: Option<Config>,
    doc: bool,
    license: bool,
    data: bool,
    strip: Option<bool>,
    when: Condition,
}

/// Checks the rule while its table is being read, so that an error has the table's line, not the list's.
impl<'de> Deserialize<'de> for FileRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Table;

        impl<'de> Visitor<'de> for Table {
            type Value = FileRule;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a table such as { from = \"FILE\", to = \"{datadir}/FILE\" }")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<FileRule, A::Error> {
                Written::deserialize(MapAccessDeserializer::new(map))?.try_into().map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_map(Table)
    }
}

impl Written {
    fn attributes(&self) -> Result<Attributes, String> {
        if self.mode.is_some_and(|mode| mode & !0o7777 != 0 || mode & 0o400 == 0) {
            return Err("write the mode in octal, readable by its owner, as in mode = 0o755".into());
        }
        if let Some(caps) = &self.caps {
            rpm::validate_caps_text(caps)
                .map_err(|error| format!("{error}; write it as caps = \"cap_net_bind_service=ep\""))?;
        }
        let config = self.config.as_ref().map(|config| match config {
            Config::Is(true) => Role::Config,
            Config::Is(false) => Role::Plain,
            Config::Word(Replace::Replace) => Role::ReplacedConfig,
        });
        let mut roles = [self.doc.then_some(Role::Doc), self.license.then_some(Role::License), config]
            .into_iter()
            .flatten();
        let role = roles.next();
        if roles.any(|other| other != Role::Plain) {
            return Err("a file is only one of `config`, `doc` and `license`".into());
        }
        let unstripped = self.strip.map(|strip| if strip { Treatment::Usual } else { Treatment::Unstripped });
        Ok(Attributes {
            mode: self.mode,
            user: self.user.as_deref().map(str::to_owned),
            group: self.group.as_deref().map(str::to_owned),
            caps: self.caps.as_deref().map(str::to_lowercase),
            role,
            treatment: self.data.then_some(Treatment::Data).or(unstripped),
        })
    }
}

impl TryFrom<Written> for FileRule {
    type Error = String;

    fn try_from(it: Written) -> Result<Self, String> {
        let attributes = it.attributes()?;
        let placed = |origin, place: Option<Destination>| place.map(|place| (origin, Some(place.0)));
        let origins = [
            it.cargo.map(|name| (Origin::Cargo(name.0), None)),
            it.from.map(|path| (Origin::Project(path.0), None)),
            it.template.map(|path| (Origin::Template(path.0), None)),
            it.text.map(|text| (Origin::Text(text), None)),
            it.link.map(|target| (Origin::Link(target), None)),
            it.installed.map(|place| (Origin::Installed(place.0.clone()), Some(place.0))),
            placed(Origin::Folder, it.folder),
            placed(Origin::Ghost { is_folder: false }, it.ghost),
            placed(Origin::Ghost { is_folder: true }, it.ghost_folder),
        ];
        let Ok([(origin, place)]) = <[_; 1]>::try_from(origins.into_iter().flatten().collect::<Vec<_>>())
        else {
            let kinds = "cargo, from, template, text, link, folder, installed, ghost, ghost_folder";
            return Err(format!("a file takes exactly one of {kinds}"));
        };
        let has_name = matches!(origin, Origin::Cargo(_) | Origin::Project(_) | Origin::Installed(_));
        let is_into = has_name && it.to.as_ref().is_some_and(|to| to.ends_with('/'));
        let to = match (place, it.to) {
            (Some(_), Some(_)) if !has_name => {
                return Err("a folder or a ghost names its own place; remove `to`".into());
            }
            (_, Some(to)) => Destination::try_from(to[..to.len() - usize::from(is_into)].to_owned())?.0,
            (Some(place), None) => place,
            (None, None) => return Err("this file has no destination; add to = \"{bindir}/NAME\"".into()),
        };
        let exclude = it.exclude.into_iter().map(|pattern| pattern.0).collect();
        Ok(Self {
            origin,
            to,
            is_into,
            exclude,
            attributes,
            optional: it.optional,
            is_implied: false,
            when: it.when,
        })
    }
}

/// A path or pattern of the installed system.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Destination(pub Template);

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let to = Template::try_from(text)?;
        if let Some(name) = to
            .variables()
            .find(|name| BUILD_TIME.contains(name) || ["libdir_to_prefix", "pkgconfig_prefix"].contains(name))
        {
            return Err(format!("a destination cannot use {{{name}}}"));
        }
        let rooted =
            matches!(to.pieces().first(), Some(Piece::Variable(name)) if super::FOLDERS.contains(name));
        let path = to.render(str::to_owned, |_| "x".to_owned());
        if !rooted && !path.starts_with('/') {
            return Err("a destination starts with a folder, as in \"{libdir}/NAME\"".into());
        }
        if path.split('/').skip(1).any(|part| matches!(part, "" | "." | ".."))
            || path.contains(char::is_control)
        {
            return Err("a destination has no `..`, `.` or empty part, and does not end in `/`".into());
        }
        Ok(Self(to))
    }
}

/// A relative path that stays inside the project.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct ProjectPath(pub String);

impl ProjectPath {
    pub fn file_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl TryFrom<String> for ProjectPath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        let inside =
            Path::new(&path).components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
        if !inside || path.is_empty() || path.contains(char::is_control) {
            return Err(format!(
                "{path:?} leaves the project; give a path below `project.root`, without `..`"
            ));
        }
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        Ok(Self(if parts.is_empty() { ".".to_owned() } else { parts.join("/") }))
    }
}
