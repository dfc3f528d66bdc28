//! Single copies with a peer on this host that names any address it likes.

use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::{Direction, PeerCopy, Plugin, Result, SingleCopy, Status};

/// That peer is in this process, so the kernel checks what is read from it, and nothing is written to it.
#[derive(Clone)]
pub struct Copier;

impl Plugin for Copier {
    fn single_copy(&self, _: &Settings) -> Result<Option<Box<dyn SingleCopy>>> {
        Ok(Some(Box::new(Self)))
    }
}

impl SingleCopy for Copier {
    fn name(&self) -> &str {
        "cma"
    }

    unsafe fn copy(&self, copy: &PeerCopy) -> Status {
        let range = |start: *mut u8| libc::iovec { iov_base: start.cast(), iov_len: copy.length };
        // SAFETY: the local bytes are the caller's to vouch for, which is what is being tested.
        let copied = unsafe {
            match copy.direction {
                Direction::ToPeer => {
                    std::hint::black_box(std::slice::from_raw_parts(copy.local, copy.length).to_vec()).len()
                }
                Direction::FromPeer => libc::process_vm_readv(
                    libc::getpid(),
                    &range(copy.local),
                    1,
                    &range(copy.remote as _),
                    1,
                    0,
                ) as usize,
            }
        };
        if copied == copy.length { Status::OK } else { Status::INVALID_ADDR }
    }
}
