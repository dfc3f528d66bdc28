//! Notices that the process has loaded a library, which may be a GPU runtime, with no hook.
//!
//! The dynamic linker counts its loads, but takes a lock to tell. It also appends each library to a list, so
//! while a library of ours is the last there, one word of its entry says that nothing has been loaded.

use std::ffi::{CStr, c_int, c_void};
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

/// Loading a library costs about as much as asking the linker this many times.
const WORTH_A_LOAD: u32 = 4096;

/// Shows the loaded libraries to `visit`, until it returns true.
fn each_library<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) -> bool {
    unsafe extern "C" fn call<F: FnMut(&libc::dl_phdr_info) -> bool>(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the linker passes an entry, and the argument below.
        unsafe { (*visit.cast::<F>())(&*info) }.into()
    }
    // SAFETY: the callback matches its argument.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) != 0 }
}

/// Whether the file name of a loaded library starts so.
pub fn is_loaded(name: &str) -> bool {
    each_library(|info| {
        // SAFETY: each entry has a name.
        let path = unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes();
        path.rsplit(|&byte| byte == b'/').next().is_some_and(|file| file.starts_with(name.as_bytes()))
    })
}

pub fn count_of_loads() -> u64 {
    let mut count = 0;
    each_library(|info| {
        count = info.dlpi_adds;
        true
    });
    count
}

/// The public start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    _address_name_and_dynamic_section: [usize; 3],
    next: AtomicUsize,
}

/// A library that is loaded only for its place in the list, and the link to the next.
struct Marker {
    _library: Library,
    link: NonNull<AtomicUsize>,
}

impl Marker {
    fn load(plugin: &Path) -> Option<Self> {
        let mut entry = ptr::null_mut::<LinkMap>();
        // SAFETY: the file is one of our plugins, which do nothing until they are called. The entry lasts as
        // long as the handle.
        unsafe {
            let handle = Library::open(Some(plugin), RTLD_LAZY | RTLD_LOCAL).ok()?.into_raw();
            let _library = Library::from_raw(handle);
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut entry).cast());
            Some(Self { _library, link: NonNull::from(&entry.as_ref()?.next) })
        }
    }
}

/// Tells one worker, at next to no cost, that the process has no GPU runtime and so only host memory.
pub struct RuntimeWatch {
    link: NonNull<AtomicUsize>,
    marker: Option<Marker>,
    misses: u32,
}

// SAFETY: the link is a static, or lasts as long as the marker, which any thread may close.
unsafe impl Send for RuntimeWatch {}

impl Default for RuntimeWatch {
    fn default() -> Self {
        static NEVER_QUIET: AtomicUsize = AtomicUsize::new(1);
        Self { link: NonNull::from(&NEVER_QUIET), marker: None, misses: 0 }
    }
}

impl RuntimeWatch {
    /// False means only that buffers have to be looked at.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        // SAFETY: see `Send`.
        unsafe { self.link.as_ref() }.load(Ordering::Relaxed) == 0
    }

    /// Counts an operation for which it was not quiet. In the end it moves its marker to the end of the list,
    /// which works once every worker has let go of the old one. `sleeping_plugin` names a file to load, while
    /// there is no runtime.
    pub(crate) fn note_miss<'a>(&mut self, sleeping_plugin: impl Fn() -> Option<&'a Path>) {
        if self.marker.is_some() {
            *self = Self::default();
        }
        self.misses = (self.misses + 1) % WORTH_A_LOAD;
        if self.misses == 0
            && let Some(marker) = sleeping_plugin().and_then(Marker::load)
            // A runtime may have come just before the marker.
            && sleeping_plugin().is_some()
        {
            (self.link, self.marker) = (marker.link, Some(marker));
        }
    }
}
