//! Two connected workers in one process, over the simulated network or a real transport.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ucx_core::Status;
use ucx_core::config::Config;
use ucx_core::plugins::Plugins;
use ucx_core::raw::*;
use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::{Direction, PeerCopy, Plugin, Result, SingleCopy};

use crate::network::Network;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Medium {
    Messages,
    Rdma,
    Shm,
    /// Shared memory, with a single-copy plugin that is denied after this many copies.
    SingleCopy(usize),
    Tcp,
}

pub const ALL_MEDIA: [Medium; 6] = [
    Medium::Messages,
    Medium::Rdma,
    Medium::Shm,
    Medium::SingleCopy(usize::MAX),
    Medium::SingleCopy(5),
    Medium::Tcp,
];

#[derive(Clone)]
struct Copier(Arc<AtomicUsize>);

impl Plugin for Copier {
    fn single_copy(&self, _: &Settings) -> Result<Option<Box<dyn SingleCopy>>> {
        Ok(Some(Box::new(self.clone())))
    }
}

impl SingleCopy for Copier {
    fn name(&self) -> &str {
        "cma"
    }

    unsafe fn copy(&self, copy: &PeerCopy) -> Status {
        if self.0.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            return Status::UNSUPPORTED;
        }
        let remote = std::ptr::with_exposed_provenance_mut(copy.remote as usize);
        let (from, to) =
            if copy.direction == Direction::FromPeer { (remote, copy.local) } else { (copy.local, remote) };
        // SAFETY: the caller's contract; the peer is in this process.
        unsafe { to.copy_from(from, copy.length) };
        Status::OK
    }
}

/// Bytes that stay where they are until the workers are gone.
#[derive(Clone, Copy)]
pub struct Data(pub Span);

impl Data {
    pub fn bytes(self) -> Vec<u8> {
        // SAFETY: the pair owns the memory, and no worker runs meanwhile.
        unsafe { std::slice::from_raw_parts(self.0.start(), self.0.len()) }.to_vec()
    }

    pub fn part(self, offset: usize, length: usize) -> Span {
        assert!(offset + length <= self.0.len());
        // SAFETY: the range is within the span.
        unsafe { Span::new(self.0.start().add(offset), length) }
    }
}

/// Packs whole elements of three bytes, and refuses to unpack out of order.
struct Triples(Data, usize);

impl Packer for Triples {
    fn packed_size(&self) -> usize {
        self.0.0.len()
    }

    fn pack(&mut self, offset: usize, into: &mut [u8]) -> usize {
        let left = self.packed_size() - offset;
        let length = if left <= into.len() { left } else { into.len() / 3 * 3 };
        into[..length].copy_from_slice(&Data(self.0.part(offset, length)).bytes());
        length
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) -> Status {
        assert_eq!(std::mem::replace(&mut self.1, offset + from.len()), offset);
        // SAFETY: `part` checks the range.
        unsafe { self.0.part(offset, from.len()).start().copy_from(from.as_ptr(), from.len()) };
        Status::OK
    }
}

pub struct Pair {
    pub workers: [Worker; 2],
    pub endpoints: [EndpointId; 2],
    pub network: Network,
    pub random: fastrand::Rng,
    /// A lane breaks in one of so many calls of `jiggle`.
    pub fragility: Option<u32>,
    memory: Vec<Vec<u8>>,
}

impl Pair {
    pub fn new(medium: Medium, seed: u64, settings: &[(&str, &str)]) -> Self {
        Self::over(Network::new(seed, medium == Medium::Rdma), medium, seed, settings)
    }

    pub fn over(network: Network, medium: Medium, seed: u64, settings: &[(&str, &str)]) -> Self {
        let (transports, devices, copies) = match medium {
            Medium::Messages | Medium::Rdma => ("^self,sm,tcp", "all", 0),
            Medium::Shm => ("posix", "all", 0),
            Medium::SingleCopy(copies) => ("posix,cma", "all", copies),
            Medium::Tcp => ("tcp", "lo", 0),
        };
        let mut config = Config::default();
        for (name, value) in [("TLS", transports), ("NET_DEVICES", devices)].iter().chain(settings) {
            config.set(name, value).unwrap();
        }
        let mut workers = [(); 2].map(|()| {
            let plugins = Plugins::new(&config)
                .with("libuct_sim", network.clone())
                .with("libuct_cma", Copier(Arc::new(copies.into())));
            Worker::new(
                &Context::with_plugins(&config, ContextOptions::default(), plugins).unwrap(),
                WorkerOptions::default(),
            )
            .unwrap()
        });
        let addresses = [1, 0].map(|side| workers[side].address(false));
        let endpoints = [0, 1].map(|side| workers[side].connect(addresses[side].clone(), false).unwrap());
        Self {
            workers,
            endpoints,
            network,
            random: fastrand::Rng::with_seed(seed),
            fragility: None,
            memory: Vec::new(),
        }
    }

    /// Both sides dial, most likely before they have heard of each other.
    pub fn dial_at_once(&mut self) {
        let ready = &AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for (worker, endpoint) in self.workers.iter_mut().zip(self.endpoints) {
                scope.spawn(move || {
                    ready.fetch_add(1, Relaxed);
                    while ready.load(Relaxed) < 2 {
                        std::thread::yield_now();
                    }
                    worker.watch(endpoint);
                });
            }
        });
    }

    pub fn keep(&mut self, mut bytes: Vec<u8>) -> Data {
        // SAFETY: the bytes are dropped after the workers.
        let span = unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) };
        self.memory.push(bytes);
        Data(span)
    }

    pub fn noise(&mut self, length: usize) -> Data {
        let mut bytes = vec![0; length];
        self.random.fill(&mut bytes);
        self.keep(bytes)
    }

    /// Any size, with every protocol's range as likely as the others.
    pub fn length(&mut self) -> usize {
        let longest = [0, 60, 9000, 70_000, 700_000][self.random.usize(..5)];
        self.random.usize(..=longest)
    }

    /// The bytes in any of the three layouts.
    pub fn buffer(&mut self, data: Data) -> Buffer {
        let (length, cut) = (data.0.len(), self.random.usize(..=data.0.len()));
        match self.random.u8(..4) {
            0 => Buffer::scattered([
                data.part(0, cut / 9),
                data.part(cut / 9, cut - cut / 9),
                Span::EMPTY,
                data.part(cut, length - cut),
            ]),
            1 => Buffer::packed(Triples(data, 0)),
            _ => data.0.into(),
        }
    }

    pub fn start(
        &mut self,
        side: usize,
        operation: impl FnOnce(&mut Worker, EndpointId, Completion),
    ) -> Request {
        // SAFETY: requests are never released, and tests drop them before the pair.
        let (request, completion) = unsafe { self.workers[side].new_request() }.unwrap();
        operation(&mut self.workers[side], self.endpoints[side], completion);
        request
    }

    /// `None` if the message went without a request.
    pub fn send(&mut self, side: usize, tag: u64, data: Data) -> Option<Request> {
        if self.random.bool() && self.workers[side].try_tag_send(self.endpoints[side], tag, &data.bytes()) {
            return None;
        }
        let (buffer, is_sync) = (self.buffer(data), self.random.u8(..8) == 0);
        Some(self.start(side, |worker, endpoint, done| worker.tag_send(endpoint, tag, is_sync, buffer, done)))
    }

    pub fn receive(&mut self, side: usize, tag: u64, length: usize) -> (Request, Data) {
        let data = self.keep(vec![0; length]);
        let buffer = self.buffer(data);
        (self.start(side, |worker, _, done| worker.tag_receive(tag, !0, buffer, done)), data)
    }

    pub fn enable_failover(&mut self) {
        self.workers.iter_mut().zip(self.endpoints).for_each(|(worker, id)| worker.enable_failover(id));
    }

    pub fn jiggle(&mut self) {
        if self.fragility.is_some_and(|calls| self.random.u32(..calls) == 0) {
            self.network.state.lock().unwrap().break_a_lane();
        }
        let side = self.random.usize(..2);
        (0..self.random.u8(..4)).for_each(|_| _ = self.workers[side].progress());
    }

    #[track_caller]
    pub fn until(&mut self, mut is_over: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(20);
        while !is_over(self) {
            assert!(Instant::now() < deadline, "stuck");
            self.jiggle();
        }
    }

    #[track_caller]
    pub fn wait(&mut self, request: Request) -> Status {
        self.until(|_| request.status() != Status::IN_PROGRESS);
        request.status()
    }

    /// Progresses one side only.
    #[track_caller]
    pub fn wait_alone(&mut self, side: usize, request: Request) -> Status {
        let deadline = Instant::now() + Duration::from_secs(20);
        while request.status() == Status::IN_PROGRESS {
            assert!(Instant::now() < deadline, "stuck");
            self.workers[side].progress();
        }
        request.status()
    }

    /// Opens side 1's bytes to side 0.
    pub fn expose(&mut self, data: Data) -> (Arc<Region>, Arc<RemoteKey>) {
        self.open(Backing::Lent(data.0))
    }

    pub fn open(&mut self, backing: Backing) -> (Arc<Region>, Arc<RemoteKey>) {
        let access = Access { local_write: true, remote_read: true, remote_write: true };
        // SAFETY: lent bytes are the pair's, which outlive the context.
        let region = unsafe { self.workers[1].context().map(backing, access) }.unwrap();
        let key = self.workers[0].unpack_key(self.endpoints[0], &region.pack_key()).unwrap();
        (region, key)
    }

    pub fn access(
        &mut self,
        access: RemoteAccess,
        key: &Arc<RemoteKey>,
        remote: Span,
        local: Span,
    ) -> Request {
        self.start(0, |worker, endpoint, done| {
            match worker.try_access(endpoint, access, key, remote.start() as u64, local) {
                Some(status) => worker.complete(done, status, 0),
                None => worker.access(endpoint, access, key, remote.start() as u64, local.into(), done),
            }
        })
    }

    pub fn flush(&mut self) -> Status {
        let request = self.start(0, |worker, _, done| worker.flush(done));
        let status = self.wait(request);
        self.network.state.lock().unwrap().land(0);
        status
    }

    pub fn take_actives(&mut self, side: usize) -> Vec<ActiveMessage> {
        let events = std::iter::from_fn(|| self.workers[side].next_event());
        events
            .filter_map(|event| if let Event::Active(message) = event { Some(message) } else { None })
            .collect()
    }
}
