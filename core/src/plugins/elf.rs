//! What is checked before `dlopen`, which runs a library's constructors and raises SIGBUS on a short file.

use std::fs::File;
use std::path::Path;

use object::elf::{ET_DYN, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache};
use ucx_plugin_api::table::{ABI_VERSION, Note};
use ucx_plugin_api::{Error, Result, fail};

/// Passes a whole library that was made with `export_plugin!` for this version of the interface.
pub fn check(path: &Path) -> Result<()> {
    let (unreadable, order) = (|error| Error::os("read it", error), NativeEndian::default());
    let length = path.metadata().map_err(unreadable)?.len();
    let file =
        path.is_file().then(|| File::open(path).map(ReadCache::new)).transpose().map_err(unreadable)?;
    let parsed = file.as_ref().and_then(|file| Some((file, FileHeader64::parse(file).ok()?)));
    let Some((file, header)) = parsed.filter(|(_, header)| header.e_type(order) == ET_DYN) else {
        fail!(UNSUPPORTED, "it is not a shared library for this machine");
    };
    let is_whole = |(start, size): (u64, u64)| start.saturating_add(size) <= length;
    let segments = header.program_headers(order, file).ok();
    let Some(segments) = segments.filter(|all| all.iter().all(|it| is_whole(it.file_range(order)))) else {
        fail!(IO_ERROR, "it is cut short, at {length} bytes; install it again");
    };
    let notes = segments.iter().filter_map(|segment| segment.notes(order, file).ok()?);
    let mut ours =
        notes.flat_map(|all| all.map_while(|it| it.ok())).filter(|it| it.name_bytes() == Note::NAME);
    let version = ours.find_map(|note| note.desc().try_into().ok()).map(u32::from_ne_bytes);
    match version {
        Some(ABI_VERSION) => Ok(()),
        Some(other) => fail!(
            UNSUPPORTED,
            "it was built for version {other} of the plugin interface, and this ucx has {ABI_VERSION}; \
             install the plugin of the same release"
        ),
        // It is whole, and there is nothing to repair.
        None => fail!(
            NO_DEVICE,
            "it is not a plugin of this implementation of UCX; those of the C one do not fit"
        ),
    }
}
