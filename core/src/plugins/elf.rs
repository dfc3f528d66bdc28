//! What is checked before `dlopen`, which runs a library's constructors and raises SIGBUS on a short file.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::slice;

use libc::{Elf64_Ehdr, Elf64_Phdr};
use ucx_plugin_api::table::{ABI_VERSION, Note};
use ucx_plugin_api::{Error, Result, fail};

const MAX_NOTES: u64 = 4096;

/// A structure of integers, for which any bytes are a value.
trait Header {}
impl Header for Elf64_Ehdr {}
impl Header for Elf64_Phdr {}

fn read<T: Header>(file: &File, offset: u64) -> Option<T> {
    let mut header = MaybeUninit::<T>::zeroed();
    // SAFETY: the slice covers exactly the zeroed header.
    let bytes = unsafe { slice::from_raw_parts_mut(header.as_mut_ptr().cast(), size_of::<T>()) };
    file.read_exact_at(bytes, offset).ok()?;
    // SAFETY: any bytes are a `Header`.
    Some(unsafe { header.assume_init() })
}

/// Passes a whole library that was made with `export_plugin!` for this version of the interface.
pub fn check(path: &Path) -> Result<()> {
    let length = path.metadata().map_err(|error| Error::os("read it", error))?.len();
    let file =
        path.is_file().then(|| File::open(path)).transpose().map_err(|error| Error::os("read it", error))?;
    let header = file.as_ref().and_then(|file| read::<Elf64_Ehdr>(file, 0));
    let is_library =
        |header: &Elf64_Ehdr| header.e_ident.starts_with(b"\x7fELF\x02") && header.e_type == libc::ET_DYN;
    let (Some(file), Some(header)) = (file, header.filter(is_library)) else {
        fail!(UNSUPPORTED, "it is not a shared library for this machine");
    };
    let mut version = None;
    for index in 0..u64::from(header.e_phnum) {
        let segment =
            read::<Elf64_Phdr>(&file, header.e_phoff.saturating_add(index * u64::from(header.e_phentsize)));
        let Some(segment) =
            segment.filter(|segment| segment.p_offset.saturating_add(segment.p_filesz) <= length)
        else {
            fail!(IO_ERROR, "it is cut short, at {length} bytes; install it again");
        };
        if segment.p_type == libc::PT_NOTE && version.is_none() {
            let mut notes = vec![0; segment.p_filesz.min(MAX_NOTES) as usize];
            file.read_exact_at(&mut notes, segment.p_offset).map_err(|error| Error::os("read it", error))?;
            let mut values =
                notes.windows(Note::NAME.len() + 4).filter_map(|note| note.strip_prefix(&Note::NAME));
            version = values.find_map(|value| value.try_into().ok()).map(u32::from_ne_bytes);
        }
    }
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
