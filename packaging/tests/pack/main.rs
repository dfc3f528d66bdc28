//! Tests of ucx-pack on small projects, with the real compilers, package managers and linters.

mod building;
mod cargo_projects;
mod daemons;
mod exports;
mod files;
mod imports;
mod init;
mod leaks;
mod limits;
mod managers;
mod manifests;
mod random_trees;
mod relations;
mod releases;
#[path = "../support.rs"]
pub mod support;
mod switches;
mod upgrades;
