//! Memory of other processes on the host. There are three ways to it, the first being the fastest:
//!
//! - A plain allocation has a handle, which goes with the export and which the peer maps.
//! - Virtual memory is made of chunks, whose descriptors the owner's server hands out.
//! - All else the server copies, to or from a staging area of the peer's.
//!
//! Mappings keep memory allocated, so a sweeper asks each owner what it has freed.

mod access;
mod area;
mod channel;
mod copier;
mod key;
mod leases;
mod peer;
mod request;
mod server;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, process};

use parking_lot::{Mutex, MutexGuard};
use ucx_plugin_api::{Export, Location, Periodic, Relay, Status, Ticket, log};

pub use self::access::Accesses;
use self::copier::Copier;
use self::key::Key;
use self::leases::Leases;
use self::server::Server;
use crate::driver::Driver;
use crate::lanes::Setup;

const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// Tells this process's exports from others'. It is drawn with a runtime running, which no fork survives.
static PROCESS: OnceLock<u64> = OnceLock::new();

pub struct Sharing<D: Driver> {
    /// Both start at first need.
    sweeper: OnceLock<Option<Periodic>>,
    server: OnceLock<Option<Server>>,
    copier: Arc<Mutex<Copier<D>>>,
    leases: Arc<Leases<D>>,
    /// It tells the vendor and the host, since no other can use an export.
    realm: u64,
}

fn random() -> u64 {
    RandomState::new().hash_one(process::id()) | 1
}

impl<D: Driver> Sharing<D> {
    pub fn new(setup: &Arc<Setup<D>>) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).unwrap_or(0);
        Self {
            sweeper: OnceLock::new(),
            server: OnceLock::new(),
            copier: Arc::new(Mutex::new(Copier::new(setup.clone()))),
            leases: Arc::new(Leases::new(setup.clone())),
            realm: (boot >> 64) as u64 ^ boot as u64 ^ D::KINDS[0] as u64,
        }
    }

    pub fn copier(&self) -> MutexGuard<'_, Copier<D>> {
        self.copier.lock()
    }

    fn start_sweeper(&self) {
        self.sweeper.get_or_init(|| {
            let (copier, leases) = (self.copier.clone(), self.leases.clone());
            let sweep = move || {
                leases.sweep();
                Copier::sweep(&copier);
            };
            let complain = |error: &_| log!(Warn, "no thread to release peers' freed GPU memory: {error}");
            Periodic::start("ucx-gpu-sweep", SWEEP_INTERVAL, sweep).inspect_err(complain).ok()
        });
    }

    /// # Safety
    /// The range stays valid until `withdraw`.
    pub unsafe fn export(&self, at: &Location, length: usize) -> Option<Export> {
        let complain = |error: &_| log!(Diag, "{error}; GPU memory that peers cannot map goes as messages");
        let server =
            self.server.get_or_init(|| Server::start(random(), &self.leases).inspect_err(complain).ok());
        // SAFETY: the caller's contract.
        let key = unsafe { self.leases.grant(at, length) }?;
        if key.epoch != 0 {
            self.start_sweeper();
        }
        let (process, server) = (*PROCESS.get_or_init(random), server.as_ref().map_or(0, Server::name));
        Some(Key { realm: self.realm, process, server, ..key }.into())
    }

    pub fn withdraw(&self, export: &Export) {
        self.leases.withdraw(Key::from(export).lease);
    }

    fn read(&self, export: &Export) -> Result<Key, Status> {
        let key = Key::from(export);
        (key.realm == self.realm).then_some(key).ok_or(Status::UNSUPPORTED)
    }

    /// # Safety
    /// The near side stays valid until the ticket has ended, and the peer has offered its bytes.
    pub unsafe fn copy_mapped(&self, export: &Export, accesses: Accesses<'_>) -> Result<Ticket, Status> {
        let key = self.read(export)?;
        // SAFETY: the caller's contract.
        unsafe {
            if PROCESS.get() == Some(&key.process) {
                return self.copier().copy_own(&key, accesses);
            }
            self.copier().copy_mapped(&key, accesses).inspect(|_| self.start_sweeper())
        }
    }

    /// # Safety
    /// The near side stays valid until `end_relay`, and the peer has offered its bytes.
    pub unsafe fn relay(&self, export: &Export, accesses: Accesses<'_>) -> Result<Relay, Status> {
        let key = self.read(export)?;
        if PROCESS.get() == Some(&key.process) {
            return Err(Status::UNSUPPORTED);
        }
        // SAFETY: the caller's contract.
        unsafe { self.copier().relay(&key, accesses) }.inspect(|_| self.start_sweeper())
    }
}
