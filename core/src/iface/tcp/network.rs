//! What a context knows of TCP.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use ucx_plugin_api::routing::KernelTable;
use ucx_plugin_api::{DeviceInfo, Handle, Hello, PrivateFd, Result, Status, log};

use super::address::{OpenConnection, TcpAddress};
use super::interfaces::Interfaces;
use super::options::SocketOptions;
use super::paths::{Path, Planner};
use super::reactor::{Mailbox, ReactorThread, TaskId};
use crate::config::Config;
use crate::host::Place;
use crate::wire::address::Address;

/// For so long, a path that has beaten better ones to a host is tried first, and they last.
const WINNER_LIFETIME: Duration = Duration::from_secs(30);

/// The two ends of a path, and when it last won against those before it.
type Winner = (IpAddr, Option<IpAddr>, Instant);

pub type RaceOutcome = Result<(Arc<PrivateFd>, Path), Status>;

/// What the reactor hands to a worker.
pub enum Mail {
    Accepted { socket: PrivateFd, hello: Hello },
    Dialled { lane: usize, race: TaskId, outcome: RaceOutcome },
}

pub struct Network {
    pub(super) config: Config,
    pub(super) interfaces: Interfaces,
    pub(super) lane_options: SocketOptions,
    /// Names this network namespace among all.
    pub(super) host: u64,
    /// The usable interfaces.
    devices: Vec<DeviceInfo>,
    /// It runs while any worker needs it.
    reactor: Mutex<Weak<ReactorThread>>,
    /// Where each worker's transport takes new lanes.
    mailboxes: Mutex<HashMap<u64, Weak<Mailbox<Mail>>>>,
    winners: Mutex<HashMap<u64, Winner>>,
}

impl Network {
    pub fn new(config: &Config, place: Place) -> Arc<Self> {
        let find = || Interfaces::find(config).inspect_err(|error| log!(Warn, "{error}")).ok();
        let interfaces = config.tls.allows("tcp").then(find).flatten().unwrap_or_default();
        Arc::new(Self {
            devices: interfaces.usable().map(|interface| interface.info.clone()).collect(),
            interfaces,
            config: config.clone(),
            lane_options: SocketOptions::for_lanes(config),
            host: place.kernel ^ place.network,
            reactor: Mutex::default(),
            mailboxes: Mutex::default(),
            winners: Mutex::default(),
        })
    }

    pub(super) fn fastest(&self) -> Option<&DeviceInfo> {
        self.devices.iter().rev().max_by_key(|info| info.traits.bandwidth)
    }

    /// What people are shown for one of the core's devices: for ours, each interface.
    pub fn members<'a>(&'a self, device: &'a DeviceInfo) -> &'a [DeviceInfo] {
        if device.transport == "tcp" && !self.devices.is_empty() {
            &self.devices
        } else {
            std::slice::from_ref(device)
        }
    }

    /// Adds a listener's connection, with these two ends, to the paths in a worker's address. It is one if both sides
    /// allow its interface: the server offers it with no `handle`, and the client takes that up with its own.
    ///
    /// Without `UCX_CM_USE_ALL_DEVICES`, it is then the only one.
    pub fn add_connection(&self, address: &mut Address, handle: Option<Handle>, ends: [SocketAddr; 2]) {
        let Some(entry) = address.entries.iter_mut().find(|entry| &*entry.transport == "tcp") else { return };
        let Some(mut decoded) = TcpAddress::decode(&entry.address) else { return };
        let [local, remote] = ends.map(|end| end.ip().to_canonical());
        let is_path = (handle.is_none() || decoded.connection.is_some()) && self.interfaces.allows(local);
        let task = handle.map_or(0, |handle| handle.0);
        decoded.connection = is_path.then_some(OpenConnection { task, local, remote });
        let is_only = is_path && !self.config.cm_use_all_devices;
        if is_only {
            decoded.ips.clear();
        }
        entry.address = decoded.encode().0.into();
        address.entries.retain(|entry| !is_only || &*entry.transport == "tcp");
    }

    pub(super) fn planner(&self) -> Planner<'_> {
        Planner { interfaces: &self.interfaces, config: &self.config, host: self.host }
    }

    pub(super) fn paths_to(&self, peer: &TcpAddress) -> Vec<Path> {
        let mut paths = self.planner().plan(peer, &mut KernelTable::default());
        if let Some(&(to, from, _)) =
            self.winners.lock().get(&peer.host).filter(|winner| winner.2.elapsed() < WINNER_LIFETIME)
        {
            let beaten = paths.iter().position(|path| (path.to.ip(), path.from) == (to, from));
            paths.rotate_left(beaten.unwrap_or(0));
        }
        paths
    }

    pub(super) fn remember_winner(&self, host: u64, path: &Path) {
        let mut winners = self.winners.lock();
        if winners.len() == winners.capacity() {
            winners.retain(|_, winner| winner.2.elapsed() < WINNER_LIFETIME);
        }
        winners.insert(host, (path.to.ip(), path.from, Instant::now()));
    }

    pub(super) fn reactor(&self) -> Result<Arc<ReactorThread>> {
        let mut current = self.reactor.lock();
        // A forked child does not have its parent's thread.
        if let Some(running) = current.upgrade().filter(|reactor| reactor.maker.is_this_process()) {
            return Ok(running);
        }
        ReactorThread::start().map(Arc::new).inspect(|started| *current = Arc::downgrade(started))
    }

    pub(super) fn new_mailbox(&self, worker: u64) -> Result<Arc<Mailbox<Mail>>> {
        let (mailbox, mut mailboxes) = (Mailbox::new()?, self.mailboxes.lock());
        mailboxes.retain(|_, other| other.strong_count() > 0);
        mailboxes.insert(worker, Arc::downgrade(&mailbox));
        Ok(mailbox)
    }

    pub(super) fn mailbox_of(&self, worker: u64) -> Option<Arc<Mailbox<Mail>>> {
        self.mailboxes.lock().get(&worker)?.upgrade()
    }
}
