//! Turns one manifest into build plans, RPMs, DEBs, repositories and other tools' recipes.
//!
//! There is one pass: [`manifest`] → [`switches`] → [`plan`] → [`compile`] → [`stage`] → [`format`].

pub mod arguments;
pub mod build;
pub mod bump;
pub mod changelog;
pub mod checkout;
pub mod cli;
pub mod commands;
pub mod compile;
pub mod diagnostic;
pub mod diff;
pub mod dpkg_database;
pub mod elf;
pub mod export;
pub mod files;
pub mod format;
pub mod host;
pub mod import;
pub mod index;
pub mod layout;
pub mod manifest;
pub mod outline;
pub mod output;
pub mod package;
pub mod pattern;
pub mod plan;
pub mod process;
pub mod sbom;
pub mod setup;
pub mod shell;
pub mod sign;
pub mod snapshot;
pub mod source_package;
pub mod stage;
pub mod switches;
pub mod system_folders;
pub mod target;
pub mod verify;
pub mod version;
