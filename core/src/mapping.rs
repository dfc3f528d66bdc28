//! Memory that this library maps: private, or shared with other processes and with no name.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::fs::{self, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use ucx_plugin_api::{PrivateFd, sparing_stdio};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// `ulimit -f` applies to files in memory too, and the kernel answers a longer one with SIGXFSZ.
pub fn longest_file() -> usize {
    getrlimit(Resource::Fsize).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Makes a file that lives in memory until its last user is gone, so that a kill leaves nothing behind.
/// It takes no room in `/dev/shm`, and is sealed so that nobody can cut it short under a mapping.
pub fn shared_file(name: &str, length: usize) -> Result<OwnedFd> {
    if length > longest_file() {
        return Err(Errno::FBIG);
    }
    let file = sparing_stdio(|| fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING))?;
    fs::ftruncate(&file, length as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Opens another process's [`shared_file`]. Its id and descriptor may mean something else here, hence the name.
pub fn open_shared_file(process: u32, descriptor: i32, name: &str) -> Option<PrivateFd> {
    let path = format!("/proc/{process}/fd/{}", u32::try_from(descriptor).ok()?);
    fs::readlink(&path, []).ok().filter(|target| target.to_string_lossy().contains(name))?;
    PrivateFd::open(|| fs::open(&path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())).ok()
}

fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::INVAL)
}

#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping belongs to the process, and gives out only raw pointers and atomics.
unsafe impl Send for Mapping {}
// SAFETY: as for Send.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps part of a [`shared_file`], which may be a peer's.
    pub fn shared(file: impl AsFd, offset: usize, length: usize) -> Result<Self> {
        let sealed = fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        let end = offset.checked_add(length).ok_or(Errno::INVAL)?;
        if !sealed || (fs::fstat(&file)?.st_size as u64) < end as u64 {
            return Err(Errno::INVAL);
        }
        // SAFETY: the kernel picks a free address.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), length, READ_WRITE, MapFlags::SHARED, file, offset as u64) }?;
        Self::own(start.cast(), length)
    }

    /// Maps zeroed private memory.
    ///
    /// # Safety
    /// With `fixed`, the owner of whatever is mapped there gives it up.
    pub unsafe fn private(length: usize, fixed: Option<NonNull<u8>>) -> Result<Self> {
        let flags = if fixed.is_some() { MapFlags::PRIVATE | MapFlags::FIXED } else { MapFlags::PRIVATE };
        let wanted = fixed.map_or(ptr::null_mut(), NonNull::as_ptr);
        // SAFETY: the caller's contract.
        let start = unsafe { mm::mmap_anonymous(wanted.cast(), length, READ_WRITE, flags) }?;
        Self::own(start.cast(), length)
    }

    /// Replaces the contents with a part of one of our own [`shared_file`]s.
    pub fn share(&mut self, file: impl AsFd, offset: usize) -> Result<()> {
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: the range is ours, and no reference into it outlives the exclusive borrow.
        unsafe { mm::mmap(self.start().cast(), self.length, READ_WRITE, flags, file, offset as u64) }
            .map(drop)
    }

    /// Replaces the contents with a new System V segment, which goes when its last user does. Returns its id.
    pub fn share_as_segment(&mut self) -> Result<i32> {
        // SAFETY: as for `share`; the segment has the mapping's length.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, self.length, 0o600);
            let is_attached =
                id >= 0 && libc::shmat(id, self.start().cast(), libc::SHM_REMAP).addr() != usize::MAX;
            let outcome = if is_attached { Ok(id) } else { Err(last_error()) };
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            outcome
        }
    }

    /// Maps the segment that `process` has made with this length. In another IPC namespace there is none.
    pub fn segment(id: i32, process: u32, length: usize) -> Option<Self> {
        // SAFETY: zero is a valid `shmid_ds`, which the call fills, and the kernel picks a free address.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            libc::shmctl(id, libc::IPC_STAT, &mut status);
            let is_theirs = (status.shm_cpid as u32, status.shm_segsz) == (process, length);
            let start = is_theirs.then(|| libc::shmat(id, ptr::null(), 0));
            Self::own(start.filter(|start| start.addr() != usize::MAX)?.cast(), length).ok()
        }
    }

    /// Nothing may use or drop the mapping in a forked child.
    pub fn keep_from_children(&self) -> Result<()> {
        // SAFETY: the range is ours, and this process sees no change.
        unsafe { mm::madvise(self.start().cast(), self.length, mm::Advice::LinuxDontFork) }
    }

    fn own(start: *mut u8, length: usize) -> Result<Self> {
        Ok(Self { start: NonNull::new(start).ok_or(Errno::NOMEM)?, length })
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn first_word(&self) -> &AtomicU64 {
        // SAFETY: a mapping is at least one aligned page.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: a mapping starts on a page, and any bits are valid.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.length / size_of::<u64>()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and every borrow of it has ended.
        let _ = unsafe { mm::munmap(self.start().cast(), self.length) };
    }
}
