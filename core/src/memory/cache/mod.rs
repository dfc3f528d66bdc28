//! The registration cache. A registration is reused only while something proves it valid: the device's paging, the
//! program's own notices of its unmaps, or the kernel's.

mod keepers;
mod maps;
mod reader;
mod shelf;
mod userfault;
mod watch;

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use ucx_plugin_api::{Access, Generation, Result, Status, log};

use self::shelf::{Amount, Shelf, whole_pages};
use self::watch::Watch;
use super::handle::{Domain, Memh};
use super::{Span, unmap};
use crate::config::Config;

/// Registering costs about as much as copying this many bytes, so less is not registered for one transfer.
pub const WORTH_REGISTERING: usize = 256 << 10;
/// Each takes memory of the kernel's and of the device's.
const MOST_HANDLES: usize = 1 << 16;
/// How many short buffers are remembered in case they come again.
const MOST_MET: usize = 1 << 14;

pub struct RegistrationCache {
    shelf: Arc<Mutex<Shelf>>,
    /// How often each short buffer has been missed.
    met: Mutex<HashMap<(u64, u8, bool), u8>>,
    most: Amount,
    /// Started when it is first needed.
    watch: OnceLock<Option<Arc<Watch>>>,
    maker: Generation,
}

/// The locked memory that a cache may take. Queues, their buffers and the program's own regions need the rest.
fn pinned_share() -> usize {
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    // Registrations that overlap count more than once, so even with no limit there has to be an end.
    // SAFETY: sysconf has no conditions.
    let memory =
        (unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize).saturating_mul(rustix::param::page_size());
    let limit = getrlimit(Resource::Memlock).current.filter(|_| !is_exempt);
    limit.map_or(memory, |limit| memory.min(limit as usize / 4))
}

impl RegistrationCache {
    pub fn new(config: &Config) -> Self {
        let (handles, bytes) = (config.rcache_max_regions.min(MOST_HANDLES), config.rcache_max_size);
        let (shelf, met, watch) = Default::default();
        Self { shelf, met, most: Amount { handles, bytes, pinned: 0 }, watch, maker: Generation::current() }
    }

    /// A registration that is kept for later transfers. `None` if it could not be, or is not worth it yet.
    pub fn register(&self, domain: &Domain, span: Span, access: Access) -> Option<Memh> {
        let is_paged = domain.device.info().traits.on_demand_paging;
        if self.most.handles == 0 || !self.maker.is_current() {
            return None;
        }
        let is_proven = is_paged || unmap::are_enabled();
        let pages = whole_pages(span.address()..span.address().checked_add(span.len() as u64)?);
        let mut shelf = self.shelf.lock();
        let is_covered = |watch: &Arc<Watch>| watch.covers(pages.clone(), false);
        let is_vouched_for = is_proven || self.watch.get().and_then(Option::as_ref).is_some_and(is_covered);
        shelf.drop_stale();
        if is_vouched_for && let Some(handle) = shelf.find(domain.number, span, access) {
            return Some(handle);
        }
        if span.len() < WORTH_REGISTERING && !unmap::are_enabled() && !self.is_due(domain, span, access) {
            return None;
        }
        let (amount, most) = (Amount::of(span, !is_paged), Amount { pinned: pinned_share(), ..self.most });
        if !amount.fits(most) || !(is_vouched_for || self.watch()?.covers(pages, true)) {
            return None;
        }
        shelf.drop_stale();
        // The first look may have come while another thread was unmapping something else.
        if let Some(handle) = shelf.find(domain.number, span, access) {
            return Some(handle);
        }
        shelf.make_room(amount, most);
        let handle = domain.register(span, access).ok()?;
        shelf.insert(handle.clone(), span, access, amount);
        Some(handle)
    }

    /// Makes a registration that is not kept here.
    pub fn register_apart(&self, domain: &Domain, span: Span, access: Access) -> Result<Memh> {
        // The cache itself may be what has used up the device's keys, or the limit on locked memory.
        let has_made_room = || self.maker.is_current() && self.shelf.lock().clear();
        let again = |error| if has_made_room() { domain.register(span, access) } else { Err(error) };
        domain.register(span, access).or_else(again)
    }

    /// A short buffer that comes only once is quicker copied. One that cannot be kept, or never for long, is tried less
    /// and less often.
    fn is_due(&self, domain: &Domain, span: Span, access: Access) -> bool {
        let mut met = self.met.lock();
        if met.len() >= MOST_MET {
            met.clear();
        }
        let misses = met.entry((span.address(), domain.number, access.local_write)).or_default();
        *misses = misses.wrapping_add(1);
        *misses > 1 && misses.is_power_of_two()
    }

    fn watch(&self) -> Option<&Arc<Watch>> {
        let start = || -> Result<_> {
            let watch = Watch::shared()?;
            Ok(keepers::add(&self.shelf).and(Some(watch)).ok_or(Status::BUSY)?)
        };
        let explain = |error: &_| log!(Diag, "{error}; buffers are registered for each transfer");
        self.watch.get_or_init(|| start().inspect_err(explain).ok()).as_ref()
    }
}

impl Drop for RegistrationCache {
    /// Another thread may have the shelf for a moment longer, and the devices' plugins are about to go.
    fn drop(&mut self) {
        if self.maker.is_current() {
            self.shelf.lock().clear();
        }
    }
}
