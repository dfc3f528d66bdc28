//! What a cargo project's root `Cargo.toml` adds: the version, and a switch for each feature.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::{Condition, Conditional, Name, Tables, Template};
use crate::diagnostic::SourceFile;
use crate::version::Version;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CargoManifest {
    pub package: CargoPackage,
    pub workspace: Workspace,
    features: IndexMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Workspace {
    pub package: CargoPackage,
}

/// A field that is not a string is inherited from the workspace.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CargoPackage {
    pub name: Option<String>,
    pub version: Option<Spanned<toml::Value>>,
    pub license: Option<toml::Value>,
}

impl CargoManifest {
    pub fn read(folder: &Path) -> Result<Self> {
        SourceFile::read(&folder.join("Cargo.toml"))?.parse_toml()
    }

    /// The version as written, with its place in the file.
    pub fn version_field(&self) -> Option<&Spanned<toml::Value>> {
        [&self.package, &self.workspace.package]
            .into_iter()
            .find_map(|package| package.version.as_ref().filter(|version| version.get_ref().is_str()))
    }

    pub fn version(&self) -> Option<Version> {
        self.version_field()?.get_ref().as_str()?.parse().ok()
    }

    pub fn default_features(&self) -> Vec<String> {
        let defaults = self.features.get("default").into_iter().flatten();
        defaults.filter(|name| self.features.contains_key(*name)).cloned().collect()
    }

    /// Declares the features as switches, in their order and with the rules that cargo gives them.
    pub fn add_switches(&self, tables: &mut Tables) {
        let mut declared = std::mem::take(&mut tables.switches);
        let defaults = self.features.get("default").map_or(&[][..], Vec::as_slice);
        for (name, enables) in self.features.iter().filter(|(name, _)| *name != "default") {
            let (key, mut switch) = declared
                .shift_remove_entry(&**name)
                .unwrap_or_else(|| (Name::built_in(name), Default::default()));
            switch.is_feature = true;
            if switch.default.is_none() && defaults.contains(name) {
                switch.default = Some(Condition::default());
            }
            for other in enables.iter().filter(|other| self.features.contains_key(*other)) {
                switch.requires = switch.requires.and(&Condition::switch(other, true));
            }
            tables.switches.insert(key, switch);
        }
        tables.switches.extend(declared);
        // A default may also be an optional dependency, or a feature of one. No switch stands for those.
        if defaults.iter().any(|name| !self.features.contains_key(name)) {
            let switches = self.default_features().into_iter().map(|name| Condition::switch(&name, true));
            let when = switches.fold(Condition::default(), |all, it| all.and(&it));
            tables.build.args.push(Conditional { value: Template::text("--features=default"), when });
        }
    }
}
