//! What a peer sends. The input is a script: frames and raw bytes from the peer, between calls by the
//! application. Its first byte chooses a network, one with RDMA, or shared memory. No byte outside a buffer may
//! change, and every request must have ended when the worker has.

use std::sync::Arc;

use ucx_core::Status;
use ucx_core::config::Config;
use ucx_core::plugins::Plugins;
use ucx_core::raw::*;
use ucx_plugin_api::Frame;

use crate::peer::{Arrival, Peer, Prefix, Script};
use crate::single_copy::Copier;

const GUARD: usize = 16;
const UNTOUCHED: u8 = 0xee;
/// The number of words in the head of each kind of frame. Raw bytes try all others.
const HEAD_WORDS: [usize; 24] = [0, 2, 3, 5, 2, 5, 1, 7, 7, 3, 3, 2, 3, 6, 3, 0, 1, 1, 0, 0, 2, 2, 0, 0];

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length.min(self.0.len())).unwrap_or_default()
    }

    fn byte(&mut self) -> u8 {
        self.take(1).first().copied().unwrap_or(0)
    }

    fn length(&mut self) -> usize {
        match self.byte() {
            small @ ..0xf0 => small.into(),
            large => usize::from(large & 15) << 10,
        }
    }

    fn word(&mut self, known: &[u64]) -> u64 {
        match self.byte() {
            small @ ..0x80 => small.into(),
            index @ ..0xc0 => known[usize::from(index & 0x3f) % known.len()],
            index @ ..0xe0 => known[usize::from(index & 0x1f) % known.len()].wrapping_add(self.byte().into()),
            below @ ..0xf0 => u64::MAX - u64::from(below & 15),
            ..0xf8 => self.length() as u64,
            _ => self.take(8).iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }
}

/// Memory between guards.
struct Fenced {
    bytes: Vec<u8>,
    may_change: bool,
}

struct Application {
    worker: Worker,
    endpoint: EndpointId,
    is_closed: bool,
    key: Arc<RemoteKey>,
    requests: Vec<Request>,
    memory: Vec<Fenced>,
}

fn lend(memory: &mut Vec<Fenced>, length: usize, may_change: bool) -> Span {
    let mut bytes = vec![UNTOUCHED; length + 2 * GUARD];
    // SAFETY: the bytes are dropped after the worker has shut down and the regions are unmapped.
    let span = unsafe { Span::new(bytes.as_mut_ptr().add(GUARD), length) };
    memory.push(Fenced { bytes, may_change });
    span
}

impl Application {
    fn buffer(&mut self, input: &mut Input<'_>, may_change: bool) -> Buffer {
        let first = lend(&mut self.memory, input.length(), may_change);
        match first.len() % 4 {
            3 => Buffer::scattered([first, lend(&mut self.memory, input.length(), may_change)]),
            _ => first.into(),
        }
    }

    fn completion(&mut self) -> Completion {
        // SAFETY: requests are never released, and are last read before the worker is dropped.
        let (request, completion) = unsafe { self.worker.new_request() }.unwrap();
        self.requests.push(request);
        completion
    }

    fn call(&mut self, input: &mut Input<'_>) {
        let (choice, endpoint, base) =
            (input.byte() % 14, self.endpoint, self.memory[0].bytes.as_ptr() as u64);
        if self.is_closed && choice > 2 {
            return;
        }
        let (detail, buffer) = (input.byte(), self.buffer(input, !matches!(choice, 3..=6)));
        let (done, tag, flag) = (self.completion(), u64::from(detail & 3), detail & 4 != 0);
        let (worker, remote) = (&mut self.worker, base + GUARD as u64 + u64::from(detail & !7));
        match choice {
            0 => worker.tag_receive(tag, if flag { !0 } else { 0 }, buffer, done),
            1 => match worker.probe(0, 0, true) {
                Some(found) => worker.receive_message(found.message, buffer, done),
                None => worker.flush(done),
            },
            2 => match worker.next_event() {
                Some(Event::Active(mut message)) => {
                    std::hint::black_box((message.header().to_vec(), message.data().to_vec()));
                    match message.rts.take_if(|_| flag) {
                        Some(rts) => worker.receive_active(rts, buffer, done),
                        None => worker.complete(done, Status::OK, 0),
                    }
                    worker.release_active(message, Status::OK);
                }
                _ => worker.complete(done, Status::OK, 0),
            },
            3 => worker.tag_send(endpoint, tag, flag, buffer, done),
            4 => worker.active_send(
                endpoint,
                ActiveSend { header: b"head", ..Default::default() },
                buffer,
                done,
            ),
            5 => worker.stream_send(endpoint, buffer, done),
            6 => worker.access(endpoint, RemoteAccess::Put, &self.key, remote, buffer, done),
            7 => worker.access(endpoint, RemoteAccess::Get, &self.key, remote, buffer, done),
            8 => {
                let atomic =
                    Atomic { op: AtomicOp::Add, width: if flag { 8 } else { 4 }, operand: 1, compare: 0 };
                let old = lend(&mut self.memory, atomic.width, true).into();
                worker.access(endpoint, RemoteAccess::Atomic(atomic), &self.key, remote, old, done);
            }
            9 => worker.stream_receive(
                endpoint,
                StreamReceive { granule: usize::from(detail) + 1 },
                buffer,
                done,
            ),
            10 => {
                worker.fence();
                worker.flush_endpoint(endpoint, done);
            }
            11 => {
                worker.cancel(self.requests[usize::from(detail) % self.requests.len()]);
                worker.take_stream_data(endpoint);
                worker.complete(done, Status::OK, 0);
            }
            12 => worker.close(endpoint, done),
            _ => {
                worker.close_by_force(endpoint);
                worker.complete(done, Status::OK, 0);
            }
        }
        self.is_closed |= choice >= 12;
    }
}

/// Makes up a frame, and sends it through the shm peer if there is one.
fn send_frame(input: &mut Input<'_>, script: &mut Script, shm_peer: Option<&mut Worker>) {
    let kind = input.byte() % HEAD_WORDS.len() as u8;
    let words = (0..HEAD_WORDS[usize::from(kind)]).map(|_| input.word(&script.words));
    let head: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
    let body = vec![1; input.length()];
    match shm_peer {
        Some(shm_peer) => shm_peer.inject(Frame { kind, head: &head, body: &body }),
        None => {
            let prefix = Prefix::new(kind, head.len(), body.len());
            script.arrivals.push_back(Arrival::Bytes([&prefix.0[..], &head, &body].concat()));
        }
    }
}

/// The worker's context, and on shared memory its peer's.
struct Host {
    peer: Peer,
    context: Arc<Context>,
    shm_peer: Option<Arc<Context>>,
}

impl Host {
    fn new(has_rdma: bool, is_shared: bool) -> Self {
        let mut config = Config::default();
        // A lower threshold would turn the short paths of shared memory off.
        let (transports, threshold) = if is_shared { ("posix,cma", "8K") } else { ("^self,sm,tcp", "200") };
        for (name, value) in [
            ("TLS", transports),
            ("RNDV_THRESH", threshold),
            ("LOG_LEVEL", "fatal"),
            ("UNEXPECTED_BUDGET", "4K"),
        ] {
            config.set(name, value).unwrap();
        }
        ucx_core::logging::init(&config);
        let peer = Peer::new(has_rdma);
        let context = || {
            let plugins = Plugins::new(&config).with("libuct_fuzz", peer.clone()).with("libuct_cma", Copier);
            Context::with_plugins(&config, ContextOptions::default(), plugins).unwrap()
        };
        Self { context: context(), shm_peer: is_shared.then(context), peer }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    // A tagged message and its receive; a put, by two ways; a large send, which the peer accepts.
    vec![
        vec![0, 0, 1, 0, 8, 8, 4, 0, 0, 8],
        vec![2, 0, 12, 0x80, 0x81, 8, 8],
        vec![1, 0, 12, 0x80, 0x81, 8, 8],
        vec![0, 4, 3, 0, 220, 0, 7, 0x84, 1, 0, 100, 0xe0, 0, 0, 0],
    ]
}

pub fn run(bytes: &[u8]) -> bool {
    thread_local! {
        static HOSTS: [Host; 3] = [Host::new(false, false), Host::new(true, false), Host::new(false, true)];
    }
    read_as_rdma_packet(bytes);
    let input = &mut Input(bytes);
    HOSTS.with(|hosts| play(&hosts[usize::from(input.byte()) % hosts.len()], input))
}

fn play(Host { peer, context, shm_peer }: &Host, input: &mut Input<'_>) -> bool {
    let new_worker = |context| Worker::new(context, WorkerOptions::default()).unwrap();
    let (mut worker, mut memory) = (new_worker(context), Vec::new());
    let (theirs, mut shm_peer) = (shm_peer.as_ref().unwrap_or(context), shm_peer.as_ref().map(new_worker));
    // The shm peer dials, and never looks at its lane again.
    if let Some(shm_peer) = &mut shm_peer {
        let endpoint = shm_peer.connect(worker.address(false), false).unwrap();
        shm_peer.watch(endpoint);
    }
    let address = shm_peer.as_mut().unwrap_or(&mut worker).address(false);
    let endpoint = worker.connect(address, false).unwrap();
    worker.watch(endpoint);

    let regions = [(theirs, true), (context, true), (context, false)].map(|(owner, remote_write)| {
        let span = lend(&mut memory, 4096, remote_write);
        let access = Access { local_write: true, remote_read: true, remote_write };
        // SAFETY: see `lend`.
        (owner, unsafe { owner.map(Backing::Lent(span), access) }.unwrap())
    });
    let [key, keys @ ..] =
        regions.each_ref().map(|(_, region)| worker.unpack_key(endpoint, &region.pack_key()).unwrap());
    let places = keys
        .iter()
        .zip(&regions[1..])
        .flat_map(|(key, (_, region))| [key.identity(), region.span().start() as u64]);
    // What the shm peer is sent stays unread, so it has to guess ids.
    peer.script().words = places.chain([1 << 32 | 1, 1 << 32 | 2, 3 << 32 | 1]).collect();
    let mut application =
        Application { worker, endpoint, is_closed: false, key, requests: Vec::new(), memory };

    while !input.0.is_empty() {
        match input.byte() % 16 {
            4..10 => application.call(input),
            choice => {
                let script = &mut *peer.script();
                match choice {
                    10 => {
                        let length = input.byte();
                        script.arrivals.push_back(Arrival::Bytes(input.take(length.into()).to_vec()));
                    }
                    11 => script.room = input.length().checked_sub(1).map(|room| room * room + 64),
                    12 => {
                        script.arrivals.push_back(Arrival::Transferred(Status((input.byte() as i8).min(0))))
                    }
                    13 if shm_peer.take().is_none() => script.arrivals.push_back(Arrival::Ended),
                    13 => {}
                    _ => send_frame(input, script, shm_peer.as_mut()),
                }
            }
        }
        application.worker.progress();
    }

    let is_accepted = application.worker.check(endpoint).is_ok();
    application.worker.shut_down();
    regions.iter().for_each(|(owner, region)| owner.unmap(region));
    peer.script().arrivals.clear();
    assert!(application.requests.iter().all(|request| request.status() != Status::IN_PROGRESS));
    for Fenced { bytes, may_change } in &application.memory {
        static PATTERN: [u8; 16 << 10] = [UNTOUCHED; _];
        let is_untouched = |bytes: &[u8]| *bytes == PATTERN[..bytes.len()];
        let (before, lent) = bytes.split_at(GUARD);
        let (lent, after) = lent.split_at(lent.len() - GUARD);
        assert!(is_untouched(before) && is_untouched(after), "a byte outside a buffer has changed");
        assert!(*may_change || is_untouched(lent), "a buffer that was only to be read has changed");
    }
    is_accepted
}

fn read_as_rdma_packet(bytes: &[u8]) {
    use ucx_ib::wire::{Greeting, Header, Reader};
    if let Some((_, payload)) = Header::decode(bytes) {
        Greeting::decode(payload);
        let mut reader = Reader(payload);
        while reader.frame().is_some() {}
    }
}
