//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::plan::Choices;
use crate::version::Version;
use crate::{build, compile, export, import, verify};

/// Build RPMs, DEBs and their repositories from one manifest
#[derive(Parser)]
#[command(name = "ucx-pack", version)]
pub struct Cli {
    /// The manifest to read or to write [default: pack.toml or packaging/<cargo package>.toml, here or above]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Common options")]
    pub manifest: Option<PathBuf>,
    /// Report in JSON
    #[arg(long, global = true, help_heading = "Common options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write the manifest for the Cargo, CMake, Meson, autotools or make project in this folder
    Init(import::Init),
    /// Write the manifest from an RPM spec, debian/, nfpm's YAML, or cargo-deb's or cargo-generate-rpm's table
    Import(import::Import),
    /// Show what would be built, and why, without building anything
    Plan(Choices),
    /// Build a tree that runs where it is
    Stage {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        choices: Choices,
        #[command(flatten)]
        compile: compile::Options,
    },
    /// Build the packages and their repositories
    Build {
        #[command(flatten)]
        options: build::Options,
        #[command(flatten)]
        choices: Choices,
        #[command(flatten)]
        compile: compile::Options,
    },
    /// Install a build into throwaway roots with the real package managers, and run the manifest's checks
    Verify {
        /// The output of `build` [default: dist in the project]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Install the tools for this with apt, dnf or zypper, through sudo
        #[arg(long)]
        install_deps: bool,
        #[command(flatten)]
        checks: verify::Options,
    },
    /// Run a bash script beside a throwaway root, at which its dnf, zypper, rpm and apt-get are aimed
    Sandbox {
        /// The script. $ROOT is the root, `inside CMD` runs a command there, and `share DIR` mounts a folder
        script: String,
        /// Put these packages of the host's distribution into the root
        #[arg(long, value_name = "PACKAGE", value_delimiter = ',')]
        include: Vec<String>,
        /// Make the root of this release of the host's distribution, such as trixie
        #[arg(long, value_name = "NAME")]
        suite: Option<String>,
    },
    /// Write the manifest in another tool's terms
    Export(Export),
    /// Set the version in the project, its changelog and its pins
    Bump {
        /// The new version, such as 1.2.0 or 1.2.0-rc1
        #[arg(id = "new_version", value_name = "VERSION")]
        version: Version,
        /// Show the changes without making them
        #[arg(long, short = 'n')]
        dry_run: bool,
    },
    /// Show the packages, files, relations, scripts, sonames and symbols that differ between two builds
    Diff {
        /// A package, or a folder with packages
        old: PathBuf,
        /// The same, for the newer build
        new: PathBuf,
    },
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages and the completions below a `share` folder
    Manual { folder: PathBuf },
    #[command(hide = true)]
    DescribeRoot { root: PathBuf, package: PathBuf, provides: Vec<String> },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Place {
    /// The folder that gets bin, lib, include and etc
    #[arg(long, value_name = "DIR")]
    pub prefix: Option<PathBuf>,
    /// Lay the files out as the target's packages do, below this folder
    #[arg(long, value_name = "DIR")]
    pub destdir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Export {
    /// What to write; with --check, every export that exists by default
    #[arg(required_unless_present = "check")]
    pub kind: Option<export::Kind>,
    /// Write below this folder, or with `-` to standard output [default: the project's folder]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Write nothing, and fail if the files differ from the export
    #[arg(long)]
    pub check: bool,
    /// Replace files that no export wrote
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub choices: Choices,
}
