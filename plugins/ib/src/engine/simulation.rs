//! A seeded fabric with its own clock. It reads memory only when it executes a request, loses, repeats and
//! reorders datagrams, runs and ends the requests of reliable datagrams in any order, and panics
//! at what a device would refuse.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{mem, ptr, slice};

use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::{Result, fail};

use super::Engine;
use crate::address::{self, Address, Locator};
use crate::nic::*;
use crate::options::{Flavour, Options};

const MTU: u16 = 1024;
const STEP: Duration = Duration::from_micros(250);

/// Remote keys other than this are refused.
pub const REMOTE_KEY: u32 = 7;

struct Pair {
    node: usize,
    role: Role,
    peer: u32,
    halted: bool,
    /// Requests not yet executed, each with its bytes if it is inline.
    posted: VecDeque<(Work, Vec<u8>)>,
    /// Requests executed, which keep their place until a later one is signalled.
    unsignalled: usize,
}

#[derive(Default)]
struct Node {
    key: u32,
    /// Its datagrams are reliable.
    is_srd: bool,
    receives: [VecDeque<(u32, Span)>; 2],
    completions: [VecDeque<Completion>; 2],
}

pub struct World {
    random: fastrand::Rng,
    pub now: Duration,
    /// The share of datagrams that is lost, and likewise repeated, and likewise delayed.
    pub trouble: f64,
    /// The share of packets of any kind that arrive with a wrong bit among their first bytes.
    pub damage: f64,
    pub requests: usize,
    pub inline_requests: usize,
    pub doorbells: usize,
    /// The next post fails, and takes none of its requests.
    pub refuses_post: bool,
    /// No request is executed.
    pub is_stalled: bool,
    nodes: Vec<Node>,
    pairs: BTreeMap<u32, Pair>,
    datagrams: Vec<(Duration, Destination, Vec<u8>)>,
}

#[derive(Clone)]
pub struct Fabric(Arc<Mutex<World>>);

impl Fabric {
    pub fn new(seed: u64, trouble: f64) -> Self {
        Self(Arc::new(Mutex::new(World {
            random: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            trouble,
            damage: 0.0,
            requests: 0,
            inline_requests: 0,
            doorbells: 0,
            refuses_post: false,
            is_stalled: false,
            nodes: Vec::new(),
            pairs: BTreeMap::new(),
            datagrams: Vec::new(),
        })))
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

/// An engine on a new device that can register `memory_limit` bytes.
pub fn engine(
    fabric: &Fabric,
    service: Service,
    settings: &[(&str, &str)],
    memory_limit: usize,
) -> Engine<SimulatedNic> {
    let name = ["rc_simulated", "ud_simulated", "dc_simulated", "srd"][service as usize];
    let (_, options) = Flavour { name, service, latency_ns: 0 }.read(&Settings::of(settings)).unwrap();
    let mut world = fabric.world();
    let (node, key) = (world.nodes.len(), world.random.u32(..1 << 31));
    world.nodes.push(Node { key, is_srd: service == Service::Srd, ..Node::default() });
    drop(world);
    let (fabric, memory) = (fabric.clone(), Vec::new());
    let nic = SimulatedNic { fabric, node, options: options.clone(), memory_limit, memory, target: None };
    let port = Locator { mtu: MTU, ..address::tests::locator(address::Fabric::InfiniBand, "fe80::1", 64) };
    Engine::new(nic, service, port, key, &options).unwrap()
}

fn bytes(span: Span) -> Vec<u8> {
    if span.length == 0 {
        return Vec::new();
    }
    // SAFETY: the engine keeps a posted span valid.
    unsafe { slice::from_raw_parts(span.address as *const u8, span.length as usize) }.to_vec()
}

impl World {
    /// Whether every request has been executed, and every completion polled.
    pub fn is_idle(&self) -> bool {
        let is_polled = |pair: &Pair| self.nodes[pair.node].completions.iter().all(VecDeque::is_empty);
        self.pairs.values().all(|pair| pair.posted.is_empty() && is_polled(pair))
    }

    pub fn step(&mut self) {
        self.now += STEP;
        for number in self.pairs.keys().copied().collect::<Vec<_>>() {
            for _ in 0..self.random.usize(..32) {
                let is_srd = self.nodes[self.pairs[&number].node].is_srd;
                if self.is_stalled || !if is_srd { self.execute_any(number) } else { self.execute(number) } {
                    break;
                }
            }
        }
        let now = self.now;
        for (_, to, packet) in self.datagrams.extract_if(.., |(due, ..)| *due <= now).collect::<Vec<_>>() {
            let pair = self.pairs.get(&to.number).filter(|pair| pair.role == Role::Datagram);
            if let Some(node) = pair.map(|pair| pair.node).filter(|&node| self.nodes[node].key == to.key) {
                self.land(node, Side::Datagram, &[&[0; ROUTE_HEADER], &packet[..]].concat());
            }
        }
    }

    fn land(&mut self, node: usize, side: Side, packet: &[u8]) -> bool {
        let Some((slot, span)) = self.nodes[node].receives[side as usize].pop_front() else { return false };
        assert!(packet.len() <= span.length as usize, "a packet is longer than its buffer");
        let mut packet = packet.to_vec();
        if self.random.f64() < self.damage {
            let start = if side == Side::Datagram && !self.nodes[node].is_srd { ROUTE_HEADER } else { 0 };
            let at = self.random.usize(start..packet.len().min(start + 64));
            packet[at] ^= 1 << self.random.u8(..8);
        }
        // SAFETY: the buffer is posted, and long enough.
        unsafe { ptr::copy_nonoverlapping(packet.as_ptr(), span.address as *mut u8, packet.len()) };
        let length = packet.len() as u32;
        self.nodes[node].completions[side as usize].push_back(Completion::Received { slot, length });
        true
    }

    /// Executes a pair's oldest request, unless it has none or the receiver is not ready.
    fn execute(&mut self, number: u32) -> bool {
        let pair = &self.pairs[&number];
        let Some((work, inline)) = pair.posted.front().cloned() else { return false };
        let (node, role) = (pair.node, pair.role);
        let payload = if work.inline { inline } else { bytes(work.local) };
        let peer = match role {
            Role::Initiator => {
                self.pairs.get(&work.to.number).filter(|to| self.nodes[to.node].key == work.to.key)
            }
            _ => self.pairs.get(&pair.peer).filter(|peer| peer.peer == number && !peer.halted),
        };
        let fault = match (peer.map(|peer| peer.node), work.verb) {
            _ if pair.halted => Some(Fault::Flushed),
            _ if role == Role::Datagram => {
                self.launch(work.to, &payload);
                None
            }
            (None, _) => Some(Fault::Silence),
            (Some(peer), Verb::Send) if !self.land(peer, Side::Connected, &payload) => return false,
            _ => access(&work, &payload).err(),
        };
        let pair = self.pairs.get_mut(&number).unwrap();
        pair.posted.pop_front();
        pair.halted |= fault.is_some();
        pair.unsignalled = if work.signal { 0 } else { pair.unsignalled + 1 };
        let side = if role == Role::Datagram { Side::Datagram } else { Side::Connected };
        let completion = fault.map(|fault| Completion::Failed { number, fault });
        self.nodes[node].completions[side as usize]
            .extend(completion.or(work.signal.then_some(Completion::Sent { number })));
        true
    }

    /// Executes any one of a pair's requests, unless it has none.
    fn execute_any(&mut self, number: u32) -> bool {
        let pair = self.pairs.get_mut(&number).unwrap();
        let place = self.random.usize(..pair.posted.len().max(1));
        let Some((work, inline)) = pair.posted.remove(place) else { return false };
        assert!(work.signal && (!work.inline || matches!(work.verb, Verb::Send)), "EFA refuses that");
        let (node, halted) = (pair.node, pair.halted);
        let peer =
            self.pairs.get(&work.to.number).map(|to| to.node).filter(|&to| self.nodes[to].key == work.to.key);
        let payload = || if work.inline { inline } else { bytes(work.local) };
        let fault = match (peer, work.verb) {
            _ if halted => Some(Fault::Flushed),
            (None, _) => Some(Fault::Silence),
            (Some(peer), Verb::Send) => {
                (!self.land(peer, Side::Datagram, &payload())).then_some(Fault::NotReady)
            }
            _ => access(&work, &payload()).err(),
        };
        let completions = &mut self.nodes[node].completions[Side::Datagram as usize];
        completions.push_back(Completion::Ended { ticket: work.ticket, fault });
        true
    }

    fn launch(&mut self, to: Destination, packet: &[u8]) {
        assert!(packet.len() <= MTU.into(), "a datagram is longer than the MTU");
        let mut happens = || self.random.f64() < self.trouble;
        for _ in 0..usize::from(!happens()) + usize::from(happens()) {
            let delay = if self.random.f64() < self.trouble { self.random.u32(1..200) } else { 0 };
            self.datagrams.push((self.now + STEP * delay, to, packet.to_vec()));
        }
    }
}

/// All nodes share this process's memory.
fn access(work: &Work, payload: &[u8]) -> Result<(), Fault> {
    let (Verb::Write(at) | Verb::Read(at) | Verb::FetchAdd(at, _) | Verb::CompareSwap(at, ..)) = work.verb
    else {
        return Ok(());
    };
    if payload.is_empty() {
        return Ok(());
    } else if at.key != REMOTE_KEY {
        return Err(Fault::RemoteAccess);
    }
    let (remote, local) = (at.address as *mut u8, work.local.address as *mut u8);
    // SAFETY: tests give this key only with memory that outlives the transfer.
    unsafe {
        if let Verb::Write(_) = work.verb {
            ptr::copy(payload.as_ptr(), remote, payload.len());
        } else {
            ptr::copy(remote, local, payload.len());
        }
        match (work.verb, remote.cast::<u64>()) {
            (Verb::FetchAdd(_, addend), word) => *word += addend,
            (Verb::CompareSwap(_, expected, new), word) if *word == expected => *word = new,
            _ => {}
        }
    }
    Ok(())
}

pub struct SimulatedQueue {
    fabric: Fabric,
    info: QueueInfo,
}

impl Drop for SimulatedQueue {
    fn drop(&mut self) {
        self.fabric.world().pairs.remove(&self.info.number);
    }
}

pub struct SimulatedNic {
    fabric: Fabric,
    node: usize,
    options: Options,
    memory_limit: usize,
    memory: Vec<Vec<u8>>,
    target: Option<SimulatedQueue>,
}

impl Nic for SimulatedNic {
    type Queue = SimulatedQueue;

    fn now(&self) -> Duration {
        self.fabric.world().now
    }

    fn pause(&mut self) {
        self.fabric.world().step();
    }

    fn allocate(&mut self, length: usize) -> Result<Span> {
        let Some(left) = self.memory_limit.checked_sub(length) else {
            fail!(NO_MEMORY, "no more locked memory")
        };
        self.memory_limit = left;
        let address = self.memory.push_mut(vec![0; length]).as_mut_ptr() as usize;
        Ok(Span { address, length: length as u32, key: 1 })
    }

    unsafe fn local_key(&self, handle: u64) -> u32 {
        handle as u32
    }

    fn path(&mut self, _: &Address) -> Result<u32> {
        Ok(0)
    }

    fn queue(&mut self, role: Role) -> Result<(SimulatedQueue, QueueInfo)> {
        let mut world = self.fabric.world();
        // Numbers are reused at once, as some devices do.
        let number = (1..).find(|number| !world.pairs.contains_key(number)).unwrap();
        let pair =
            Pair { node: self.node, role, peer: 0, halted: false, posted: VecDeque::new(), unsignalled: 0 };
        world.pairs.insert(number, pair);
        let info = QueueInfo { number, depth: self.options.send_depth, inline: self.options.inline };
        Ok((SimulatedQueue { fabric: self.fabric.clone(), info }, info))
    }

    fn target(&mut self) -> Result<u32> {
        if self.target.is_none() {
            self.target = Some(self.queue(Role::Initiator)?.0);
        }
        Ok(self.target.as_ref().unwrap().info.number)
    }

    fn connect(&mut self, queue: &mut SimulatedQueue, _: &Address, pairing: Pairing) -> Result<()> {
        self.fabric.world().pairs.get_mut(&queue.info.number).unwrap().peer = pairing.number;
        Ok(())
    }

    fn halt(&mut self, queue: &mut SimulatedQueue) {
        self.fabric.world().pairs.get_mut(&queue.info.number).unwrap().halted = true;
    }

    unsafe fn post(&mut self, queue: &mut SimulatedQueue, batch: &[Work]) -> Result<(), Fault> {
        let mut world = self.fabric.world();
        if mem::take(&mut world.refuses_post) {
            return Err(Fault::Flushed);
        }
        world.requests += batch.len();
        world.inline_requests += batch.iter().filter(|work| work.inline).count();
        world.doorbells += 1;
        let pair = world.pairs.get_mut(&queue.info.number).unwrap();
        assert!(pair.peer != 0 || matches!(pair.role, Role::Datagram | Role::Initiator), "not connected");
        for work in batch {
            assert!(!work.inline || work.local.length <= queue.info.inline, "too long to be inline");
            pair.posted.push_back((*work, if work.inline { bytes(work.local) } else { Vec::new() }));
        }
        assert!(pair.posted.len() + pair.unsignalled <= queue.info.depth as usize, "a send queue overflows");
        Ok(())
    }

    unsafe fn receive(&mut self, side: Side, slots: &[(u32, Span)]) {
        let receives = &mut self.fabric.world().nodes[self.node].receives[side as usize];
        receives.extend(slots);
        assert!(receives.len() <= self.options.receive_depth, "a receive queue overflows");
    }

    fn poll(&mut self, side: Side, completions: &mut Vec<Completion>) {
        let waiting = &mut self.fabric.world().nodes[self.node].completions[side as usize];
        completions.extend(waiting.drain(..waiting.len().min(BATCH)));
    }

    fn arm(&mut self, _: Side) {}
}
