//! The metadata that dnf, yum and zypper read, and the `.repo` file that points them at it.

use std::path::Path;

use anyhow::Result;
use rpmrepo_metadata::{
    Checksum, ChecksumType, CompressionType, Package, PackageSource, RepomdData, RepomdRecord, RepomdXml,
    RepositoryOptions, RepositoryWriter, utils,
};

use crate::files;
use crate::format::{Context, Record};

fn describe(context: &Context, record: &Record) -> Result<Package> {
    let path = context.folder.join(&record.location);
    files::set_modified(&path, context.changelog.time)?;
    let source = PackageSource {
        checksum: Some(Checksum::Sha256(record.sha256.clone())),
        size_package: Some(path.metadata()?.len()),
        time_file: context.changelog.time.into(),
        location_href: record.location.clone(),
        location_base: None,
    };
    Ok(Package::from_package_metadata(&rpm::PackageMetadata::open(path)?, source, Default::default())?)
}

pub fn write_index(context: &Context, records: &[Record]) -> Result<()> {
    let (folder, time) = (&*context.folder, context.changelog.repository_time);
    let options = RepositoryOptions::default().compression_type(CompressionType::Gzip);
    let mut writer = RepositoryWriter::new_with_options(folder, records.len(), options)?;
    for record in records {
        writer.add_package(&describe(context, record)?)?;
    }
    writer.finish()?;

    // The writer dates its summary now; write that again with the release's time.
    let mut summary = RepomdData::default();
    summary.set_revision(&time.to_string());
    for name in ["primary", "filelists", "other"] {
        let location = format!("repodata/{name}.xml.gz");
        let mut record = RepomdRecord::new(name, Path::new(&location), folder, ChecksumType::Sha256)?;
        record.timestamp = time.into();
        summary.add_record(record);
    }
    let mut xml = utils::create_xml_writer(Vec::new());
    RepomdXml::write_data(&summary, &mut xml)?;
    let path = folder.join("repodata/repomd.xml");
    files::write(&path, xml.into_inner())?;
    context.signer.map_or(Ok(()), |signer| signer.sign_beside(&path))
}

/// The priority makes dnf and zypper prefer our packages, even to newer ones of the distribution.
pub fn repo_file(id: &str, url: &str, signed: bool) -> String {
    let checks = if signed {
        format!("gpgcheck=1\nrepo_gpgcheck=1\ngpgkey={url}/{id}.asc")
    } else {
        "gpgcheck=0".to_owned()
    };
    format!(
        "[{id}]\nname={id}\nbaseurl={url}\nenabled=1\npriority=10\nautorefresh=1\nmetadata_expire=60\n{checks}\n"
    )
}
