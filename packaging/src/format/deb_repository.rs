//! A flat apt repository, and the files that point apt at it.

use std::fmt::Write;

use anyhow::Result;
use chrono::DateTime;

use super::{Context, Record};
use crate::files;

pub fn write_index(context: &Context, records: &[Record]) -> Result<()> {
    let Context { plan, folder, .. } = context;
    let (id, arch) = (plan.repository_id(), plan.target.arch.debian());
    let date = DateTime::from_timestamp(context.changelog.repository_time.into(), 0).unwrap_or_default();
    let date = date.format("%a, %d %b %Y %T UTC");
    let mut release = format!("Origin: {id}\nLabel: {id}\nDate: {date}\nArchitectures: {arch}\nSHA256:\n");
    let packages = records.iter().map(|it| &*it.text).collect::<Vec<_>>().join("\n").into_bytes();
    for (name, content) in [("Packages.gz", files::gzip(&packages)?), ("Packages", packages)] {
        writeln!(release, " {} {} {name}", files::digest::<sha2::Sha256>(&content[..])?, content.len())?;
        files::write(&folder.join(name), content)?;
    }
    files::write(&folder.join("Release"), release)?;
    context
        .signer
        .map_or(Ok(()), |signer| signer.sign_inline(&folder.join("Release"), &folder.join("InRelease")))
}

pub fn sources_file(id: &str, url: &str, signed: bool) -> String {
    let trust =
        if signed { format!("Signed-By: /etc/apt/keyrings/{id}.asc") } else { "Trusted: yes".to_owned() };
    format!("Types: deb\nURIs: {url}\nSuites: ./\n{trust}\n")
}

/// Above 1000, apt prefers our packages even to newer ones of the distribution.
pub fn pin_file(id: &str) -> String {
    format!("Package: *\nPin: release o={id}\nPin-Priority: 1001\n")
}
