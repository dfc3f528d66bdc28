//! One writer for each package format and its repository.

pub mod compress;
pub mod copyright;
pub mod deb;
pub mod deb_repository;
pub mod read;
pub mod rpm;
pub mod tar;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use sha2::{Digest, Sha256};

use crate::changelog::Changelog;
use crate::package::Package;
use crate::plan::Plan;
use crate::process::{in_parallel, progress};
use crate::sign::Signer;
use crate::target::Format;

/// What the packages of one repository have in common.
pub struct Context<'a> {
    pub plan: &'a Plan<'a>,
    pub changelog: Changelog<'a>,
    pub signer: Option<&'a Signer>,
    pub folder: PathBuf,
}

/// What the index of a repository needs to know of a package.
pub struct Record {
    pub location: String,
    pub sha256: String,
    /// A DEB's paragraph.
    pub text: String,
}

pub trait Writer: Sync {
    fn write_package(&self, package: &Package) -> Result<Record>;
    fn write_index(&self, records: &[Record]) -> Result<()>;
}

/// Writes every repository, and returns the checksum of each package. The packages of all of them share the
/// cores, the largest first.
pub fn write_repositories(repositories: &[(Context, Vec<Package>)]) -> Result<HashMap<PathBuf, String>> {
    let (mut writers, mut jobs) = (Vec::<Box<dyn Writer>>::new(), Vec::new());
    for (number, (context, packages)) in repositories.iter().enumerate() {
        writers.push(match context.plan.target.format() {
            Format::Rpm => Box::new(rpm::RpmWriter::new(context)?),
            Format::Deb => Box::new(deb::DebWriter::new(context)?),
        });
        for package in packages {
            jobs.push((number, package, package.size()?));
        }
    }
    let records = in_parallel(
        &jobs,
        |job| job.2,
        |&(number, package, _)| {
            let plan = repositories[number].0.plan;
            progress("Packaging", format!("{} for {}", package.name, plan.target.folder));
            writers[number].write_package(package).with_context(|| format!("cannot package {}", package.name))
        },
    )?;
    let (mut rest, mut checksums) = (&records[..], HashMap::new());
    for (writer, (context, packages)) in writers.iter().zip(repositories) {
        let own;
        (own, rest) = rest.split_at(packages.len());
        writer.write_index(own)?;
        checksums.extend(own.iter().map(|it| (context.folder.join(&it.location), it.sha256.clone())));
    }
    Ok(checksums)
}

/// A stream that knows the size and the SHA-256 of what it has passed on.
struct Hashing<W> {
    sink: W,
    size: u64,
    hasher: Sha256,
}

impl<W> Hashing<W> {
    fn new(sink: W) -> Self {
        Self { sink, size: 0, hasher: Sha256::new() }
    }

    fn finish(self) -> (u64, String) {
        (self.size, hex::encode(self.hasher.finalize()))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.sink.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// The URL of a folder on this machine.
pub fn file_url(folder: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("file://{}", folder.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>())
}
