//! The RPM file: lead, signature, header and payload. The payload streams to its place, since the size of
//! what goes before it is known beforehand.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use rpm::{
    DependencyFlags as Flags, Header, HeaderEntry, IndexData, IndexSignatureTag as Signature,
    IndexTag as Tag, Lead, PackageMetadata, SignatureHeaderBuilder,
};

use super::payload::Payload;
use super::{SHA256, Tags, text};
use crate::files;
use crate::format::Hashing;
use crate::format::compress::{Compression, Method};
use crate::manifest::Alternatives;
use crate::outline::Kind;
use crate::process::join;
use crate::sign::Signer;
use crate::stage::Entries;
use crate::version::Comparison;

/// Room for a signature, which `rpmsign` can also use.
const SIGNATURE_ROOM: usize = 4096;

/// The name, version and flags of each relation, by the tags of the three.
#[derive(Default)]
pub struct Relations(BTreeMap<[u32; 3], BTreeSet<(String, String, u32)>>);

impl Relations {
    pub fn insert(&mut self, kind: Kind, name: String, version: String, flags: Flags) {
        let tags = match kind {
            Kind::PreRequires | Kind::Requires => {
                [Tag::RPMTAG_REQUIRENAME, Tag::RPMTAG_REQUIREVERSION, Tag::RPMTAG_REQUIREFLAGS]
            }
            Kind::Recommends => {
                [Tag::RPMTAG_RECOMMENDNAME, Tag::RPMTAG_RECOMMENDVERSION, Tag::RPMTAG_RECOMMENDFLAGS]
            }
            Kind::Suggests => [Tag::RPMTAG_SUGGESTNAME, Tag::RPMTAG_SUGGESTVERSION, Tag::RPMTAG_SUGGESTFLAGS],
            Kind::Enhances => [Tag::RPMTAG_ENHANCENAME, Tag::RPMTAG_ENHANCEVERSION, Tag::RPMTAG_ENHANCEFLAGS],
            Kind::Supplements => {
                [Tag::RPMTAG_SUPPLEMENTNAME, Tag::RPMTAG_SUPPLEMENTVERSION, Tag::RPMTAG_SUPPLEMENTFLAGS]
            }
            Kind::Provides => [Tag::RPMTAG_PROVIDENAME, Tag::RPMTAG_PROVIDEVERSION, Tag::RPMTAG_PROVIDEFLAGS],
            Kind::Conflicts | Kind::Breaks => {
                [Tag::RPMTAG_CONFLICTNAME, Tag::RPMTAG_CONFLICTVERSION, Tag::RPMTAG_CONFLICTFLAGS]
            }
            Kind::Replaces => {
                [Tag::RPMTAG_OBSOLETENAME, Tag::RPMTAG_OBSOLETEVERSION, Tag::RPMTAG_OBSOLETEFLAGS]
            }
        };
        let flags = if kind == Kind::PreRequires { flags | Flags::SCRIPT_PRE } else { flags };
        for (sign, feature, since) in
            [('~', "TildeInVersions", "4.10.0-1"), ('^', "CaretInVersions", "4.15.0-1")]
        {
            if version.contains(sign) {
                self.need_feature(feature, since);
            }
        }
        self.0.entry(tags.map(|tag| tag as u32)).or_default().insert((name, version, flags.bits()));
    }

    pub fn add(&mut self, kind: Kind, alternatives: &Alternatives, isa: &str) {
        let [relation] = &alternatives.0[..] else {
            self.need_feature("RichDependencies", "4.12.0-1");
            return self.insert(kind, alternatives.rpm(isa), String::new(), Flags::ANY);
        };
        let (flags, version) = match relation.bound.clone() {
            None => (Flags::ANY, String::new()),
            Some((Comparison::Less, version)) => (Flags::LESS, version),
            Some((Comparison::LessOrEqual, version)) => (Flags::LE, version),
            Some((Comparison::Equal, version)) => (Flags::EQUAL, version),
            Some((Comparison::GreaterOrEqual, version)) => (Flags::GE, version),
            Some((Comparison::Greater, version)) => (Flags::GREATER, version),
        };
        self.insert(kind, relation.rpm_name(isa), version, flags);
    }

    pub fn need_feature(&mut self, feature: &str, since: &str) {
        self.insert(
            Kind::Requires,
            format!("rpmlib({feature})"),
            since.to_owned(),
            Flags::RPMLIB | Flags::LE,
        );
    }

    fn entries(&self) -> impl Iterator<Item = HeaderEntry> {
        self.0.iter().flat_map(|(tags, items)| {
            let columns = [
                IndexData::StringArray(items.iter().map(|it| it.0.clone()).collect()),
                IndexData::StringArray(items.iter().map(|it| it.1.clone()).collect()),
                IndexData::Int32(items.iter().map(|it| it.2).collect()),
            ];
            tags.iter().zip(columns).map(|(tag, data)| HeaderEntry::new(*tag, data))
        })
    }
}

pub struct Archive<'a> {
    /// For the lead, which only `file` reads.
    pub label: String,
    pub tags: Tags,
    pub relations: Relations,
    pub entries: &'a Entries,
    pub programs: BTreeSet<&'a str>,
    pub time: u32,
    pub compression: Compression,
    /// Before 4.14, rpm checks a payload by no other digest.
    pub has_md5: bool,
    pub signer: Option<&'a Signer>,
}

impl Archive<'_> {
    pub fn write(mut self, path: &Path) -> Result<()> {
        let payload = Payload::new(self.entries, self.time)?;
        let is_source = self.tags.iter().any(|it| it.0 == Tag::RPMTAG_SOURCEPACKAGE);
        self.describe_payload(&payload, is_source);
        let mut metadata = PackageMetadata {
            lead: Lead::new(&self.label),
            signature: Header::new_empty(),
            header: self.header(&payload, payload.digests(true)?, "0".repeat(64)),
        };
        let offset = 96 + SIGNATURE_ROOM + metadata.header_bytes()?.len();

        let mut file = files::create(path)?;
        file.seek(SeekFrom::Start(offset as u64))?;
        let mut archive_size = 0;
        let fill = |stream: &mut dyn std::io::Write| payload.write(stream).map(|size| archive_size = size);
        let (digests, written) = join(
            payload.size(),
            || payload.digests(false),
            || self.compression.apply(payload.size(), Hashing::new(&file), fill),
        );
        let (size, digest) = written?.finish();
        metadata.header = self.header(&payload, digests?, digest);

        let header = metadata.header_bytes()?;
        let digests = SignatureHeaderBuilder::new()
            .format(rpm::RpmFormat::V4)
            .reserved_space(None)
            .calculate_digests(&header);
        let mut entries =
            digests.set_content_length(header.len() as u64 + size).build()?.get_all_entries()?;
        entries.retain(|(tag, _)| *tag != Signature::HEADER_SIGNATURES as u32);
        let mut add = |tag: Signature, data| entries.push((tag as u32, data));
        match u32::try_from(archive_size) {
            Ok(size) => add(Signature::RPMSIGTAG_PAYLOADSIZE, IndexData::Int32(vec![size])),
            Err(_) => add(Signature::RPMSIGTAG_LONGARCHIVESIZE, IndexData::Int64(vec![archive_size])),
        }
        if self.has_md5 {
            let mut content = files::open(path)?;
            content.seek(SeekFrom::Start(offset as u64))?;
            add(Signature::RPMSIGTAG_MD5, IndexData::Bin(files::md5(header.chain(content))?.to_vec()));
        }
        if let Some(signature) = self.signer.map(|signer| signer.sign_bytes(&header)).transpose()? {
            let tag = if signature.is_rsa { Signature::RPMSIGTAG_RSA } else { Signature::RPMSIGTAG_DSA };
            add(tag, IndexData::Bin(signature.packet));
        }
        let mut with_room = |room: usize| -> Result<Vec<u8>> {
            let room = (Signature::RPMSIGTAG_RESERVEDSPACE as u32, IndexData::Bin(vec![0; room]));
            let entries =
                entries.iter().cloned().chain([room]).map(|(tag, data)| HeaderEntry::new(tag, data));
            metadata.signature = Header::from_entries(entries, Signature::HEADER_SIGNATURES);
            let mut start = Vec::new();
            metadata.write(&mut start)?;
            Ok(start)
        };
        let spare = offset.saturating_sub(with_room(8)?.len());
        let mut start = with_room(8 + spare)?;
        ensure!(start.len() == offset, "the signature is too long; sign with a shorter key");
        // The seventh and eighth bytes of the lead hold the package's type.
        start[7] = is_source.into();
        Ok(file.write_all_at(&start, 0)?)
    }

    fn describe_payload(&mut self, payload: &Payload, is_source: bool) {
        let Compression { method, level } = self.compression;
        let features = [
            Some(("CompressedFileNames", "3.0.4-1")),
            Some(("FileDigests", "4.6.0-1")),
            (!is_source).then_some(("PayloadFilesHavePrefix", "4.0-1")),
            (method == Method::Zstd).then_some(("PayloadIsZstd", "5.4.18-1")),
            (method == Method::Xz).then_some(("PayloadIsXz", "5.2-1")),
        ];
        for (feature, since) in features.into_iter().flatten().chain(payload.features()) {
            self.relations.need_feature(feature, since);
        }
        self.tags.extend([
            (Tag::RPMTAG_HEADERI18NTABLE, IndexData::StringArray(vec!["C".into()])),
            (Tag::RPMTAG_OS, text("linux")),
            (Tag::RPMTAG_ENCODING, text("utf-8")),
            (Tag::RPMTAG_RPMVERSION, text("4.14.0")),
            (Tag::RPMTAG_BUILDTIME, IndexData::Int32(vec![self.time])),
            (Tag::RPMTAG_BUILDHOST, text("reproducible")),
            (Tag::RPMTAG_PAYLOADFORMAT, text("cpio")),
            (Tag::RPMTAG_PAYLOADSHA256ALGO, IndexData::Int32(vec![SHA256])),
        ]);
        if method != Method::None {
            self.tags.push((Tag::RPMTAG_PAYLOADCOMPRESSOR, text(method.name())));
            self.tags.push((Tag::RPMTAG_PAYLOADFLAGS, text(&level.to_string())));
        }
    }

    fn header(&self, payload: &Payload, digests: Vec<String>, digest: String) -> Header<Tag> {
        let of_files = payload.tags(digests, |path| self.programs.contains(path));
        let tags = self.tags.iter().cloned().chain(of_files);
        let tags = tags.chain([(Tag::RPMTAG_PAYLOADSHA256, IndexData::StringArray(vec![digest]))]);
        let entries = tags.map(|(tag, data)| HeaderEntry::new(tag as u32, data));
        Header::from_entries(entries.chain(self.relations.entries()), Tag::RPMTAG_HEADERIMMUTABLE)
    }
}
