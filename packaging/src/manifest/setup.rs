//! What a package does to a system besides placing files: accounts, services, scripts and upgrades.

use std::fmt;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Condition, Destination, Line, ProjectPath, Template};
use crate::target::Format;

/// The name of a user or group, as useradd and systemd-sysusers both take it.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Hash)]
#[serde(try_from = "String")]
pub struct AccountName(String);

impl TryFrom<String> for AccountName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_valid = name.len() <= 31
            && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !is_valid {
            return Err(format!(
                "{name:?} cannot name a user or group; use up to 31 letters, digits, _ and -"
            ));
        }
        Ok(Self(name))
    }
}

impl Deref for AccountName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    pub comment: Option<Line>,
    pub home: Option<Destination>,
    pub shell: Option<Destination>,
    pub uid: Option<u32>,
    /// Those besides its own.
    pub groups: Vec<AccountName>,
}

/// Where a field is absent, the distribution's convention holds.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    pub enable: Option<bool>,
    pub start: Option<bool>,
    pub restart: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    PreInstall,
    PostInstall,
    PreRemove,
    PostRemove,
    PostTransaction,
}

impl Moment {
    pub const ALL: [Self; 5] =
        [Self::PreInstall, Self::PostInstall, Self::PreRemove, Self::PostRemove, Self::PostTransaction];

    pub fn name(self, format: Format) -> &'static str {
        let names = match format {
            Format::Rpm => ["pre", "post", "preun", "postun", "posttrans"],
            Format::Deb => ["preinst", "postinst", "prerm", "postrm", "posttrans"],
        };
        names[self as usize]
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scripts {
    pre_install: ScriptList,
    post_install: ScriptList,
    pre_remove: ScriptList,
    post_remove: ScriptList,
    pub purge: ScriptList,
    rpm: RpmScripts,
    deb: DebScripts,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RpmScripts {
    pre: ScriptList,
    post: ScriptList,
    preun: ScriptList,
    postun: ScriptList,
    posttrans: ScriptList,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DebScripts {
    preinst: ScriptList,
    postinst: ScriptList,
    prerm: ScriptList,
    postrm: ScriptList,
}

impl Scripts {
    /// Those that are written once for both formats.
    pub fn portable(&self, moment: Moment) -> &[Script] {
        let lists = [&self.pre_install, &self.post_install, &self.pre_remove, &self.post_remove];
        lists.get(moment as usize).map_or(&[], |list| &list.0)
    }

    /// Those that get the package manager's own arguments.
    pub fn native(&self, format: Format, moment: Moment) -> &[Script] {
        let Self { rpm, deb, .. } = self;
        let lists: &[_] = match format {
            Format::Rpm => &[&rpm.pre, &rpm.post, &rpm.preun, &rpm.postun, &rpm.posttrans],
            Format::Deb => &[&deb.preinst, &deb.postinst, &deb.prerm, &deb.postrm],
        };
        lists.get(moment as usize).map_or(&[], |list| &list.0)
    }

    pub fn all(&self) -> impl Iterator<Item = &Script> {
        let at = |moment| {
            [self.portable(moment), self.native(Format::Rpm, moment), self.native(Format::Deb, moment)]
        };
        Moment::ALL.into_iter().flat_map(at).flatten().chain(&self.purge.0)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    pub text: Option<String>,
    pub file: Option<ProjectPath>,
    #[serde(default)]
    pub when: Condition,
}

/// A text, a table, or a list of them.
#[derive(Default)]
pub struct ScriptList(pub Vec<Script>);

impl<'de> Deserialize<'de> for ScriptList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyForm;

        impl<'de> Visitor<'de> for AnyForm {
            type Value = Vec<Script>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a script's text, or a table such as { file = \"setup.sh\" }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(vec![Script { text: Some(text.to_owned()), file: None, when: Condition::default() }])
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                let script = Script::deserialize(MapAccessDeserializer::new(map))?;
                if script.text.is_some() == script.file.is_some() {
                    return Err(de::Error::custom("a script takes either `text` or `file`"));
                }
                Ok(vec![script])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                let lists = Vec::<ScriptList>::deserialize(SeqAccessDeserializer::new(items))?;
                Ok(lists.into_iter().flat_map(|list| list.0).collect())
            }
        }

        deserializer.deserialize_any(AnyForm).map(Self)
    }
}

/// A change since an earlier version that the package managers do not make by themselves.
#[derive(Deserialize)]
#[serde(try_from = "WrittenUpgrade")]
pub enum Upgrade {
    RemovedConfig(Template),
    MovedConfig { from: Template, to: Template },
    FolderToLink { path: Template, target: Template },
    LinkToFolder { path: Template, target: Template },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenUpgrade {
    removed_config: Option<Destination>,
    moved_config: Option<Destination>,
    folder_to_link: Option<Destination>,
    link_to_folder: Option<Destination>,
    to: Option<Destination>,
    target: Option<Template>,
}

impl TryFrom<WrittenUpgrade> for Upgrade {
    type Error = &'static str;

    fn try_from(it: WrittenUpgrade) -> Result<Self, Self::Error> {
        let paths = [it.removed_config, it.moved_config, it.folder_to_link, it.link_to_folder];
        Ok(match (paths.map(|path| path.map(|it| it.0)), it.to, it.target) {
            ([Some(path), None, None, None], None, None) => Self::RemovedConfig(path),
            ([None, Some(from), None, None], Some(to), None) => Self::MovedConfig { from, to: to.0 },
            ([None, None, Some(path), None], None, Some(target)) => Self::FolderToLink { path, target },
            ([None, None, None, Some(path)], None, Some(target)) => Self::LinkToFolder { path, target },
            _ => {
                return Err("an upgrade is { removed_config }, { moved_config, to }, \
                            { folder_to_link, target } or { link_to_folder, target }");
            }
        })
    }
}
