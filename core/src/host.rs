//! Who and where this process is.

use rustix::rand::{GetRandomFlags, getrandom};
use ucx_plugin_api::{Error, Result};

/// Unguessable words. Nothing is kept in the process, so a forked child draws its own.
pub fn random<const N: usize>() -> Result<[u64; N]> {
    let mut words = [0; N];
    rustix::io::retry_on_intr(|| {
        getrandom(bytemuck::cast_slice_mut::<_, u8>(&mut words), GetRandomFlags::empty())
    })
    .map_err(|error| Error::os("draw random numbers", error))?;
    Ok(words)
}

/// Tells apart running kernels, and the network namespaces of one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Place {
    pub kernel: u64,
    pub network: u64,
}

impl Place {
    /// Without `/proc` all such places look alike, and connecting sorts them out.
    pub fn here() -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let kernel = u128::from_str_radix(&boot.trim().replace('-', ""), 16).unwrap_or(0);
        let network = rustix::fs::stat("/proc/self/ns/net").map_or(0, |namespace| namespace.st_ino);
        Self { kernel: (kernel >> 64) as u64 ^ kernel as u64, network }
    }
}

/// How often the calling thread has left its core to another while it could have run.
pub fn core_losses() -> u64 {
    // SAFETY: zero is a valid `rusage`, and the call only fills it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw as u64
    }
}

/// Remembers which process made something. A forked child shares its parent's sockets and rings, and must
/// leave them alone.
#[derive(Clone, Copy, Debug)]
pub struct Maker(u32);

impl Maker {
    pub fn this_process() -> Self {
        Self(std::process::id())
    }

    pub fn is_this_process(self) -> bool {
        self.0 == std::process::id()
    }
}
