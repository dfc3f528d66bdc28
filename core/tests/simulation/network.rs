//! A seeded network that does everything the transport contract allows: it delays, refuses, gathers and cuts
//! frames, lets lanes overtake each other, leaves acknowledged writes on the bus, leads nowhere, and fails.

use std::collections::{HashMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use ucx_plugin_api::settings::Settings;
use ucx_plugin_api::*;

enum Item {
    Dialled(Hello),
    Established,
    Frame(u8, Vec<u8>, Vec<u8>),
    Ended(Status),
}

/// The two ends of a lane have adjacent numbers.
struct End {
    address: [u8; 9],
    token: Option<Token>,
    incoming: VecDeque<Item>,
    gathered: Vec<Item>,
    transfers: VecDeque<Transfer>,
    is_over: bool,
    /// Nothing more gets to it.
    is_cut: bool,
    /// Whether the last frame was taken in part.
    is_mid_frame: bool,
}

impl End {
    fn works(&self) -> bool {
        let is_opening = self.incoming.iter().any(|item| matches!(item, Item::Established));
        self.token.is_some() && !(self.is_over || self.is_cut || is_opening)
    }

    fn deliver(&mut self, item: Item) {
        self.incoming.extend(Some(item).filter(|_| !self.is_cut));
    }
}

#[derive(Default)]
pub struct State {
    random: fastrand::Rng,
    ends: Vec<End>,
    registered: HashMap<u64, (u64, usize, Access)>,
    pub registrations: u64,
    /// No more bytes than this can be registered at once.
    pub lockable: Option<usize>,
    /// How many registrations were made while a transfer was under way.
    pub overlapped: u64,
    pub breaks: u64,
    /// By device: the addresses and bytes of writes that have been acknowledged and are not in memory yet.
    posted: [Vec<(u64, Vec<u8>)>; 2],
    /// Body bytes and transferred bytes, by device.
    pub carried: [usize; 2],
    /// Whether lanes dialled on the first device lead nowhere.
    pub first_is_dead: bool,
    /// Changes the traits of the devices that are listed from now on.
    pub adapt: Option<fn(&mut Traits)>,
}

// SAFETY: the pointers in transfers are used only while their workers are, on the test's one thread.
unsafe impl Send for State {}

impl State {
    pub fn open_lanes(&self) -> usize {
        self.ends.iter().filter(|end| end.token.is_some()).count()
    }

    pub fn registered(&self) -> usize {
        self.registered.len()
    }

    pub fn registered_bytes(&self) -> usize {
        self.registered.values().map(|&(_, length, _)| length).sum()
    }

    /// Breaks every lane, losing whatever is on its way.
    pub fn cut(&mut self) {
        for end in &mut self.ends {
            end.incoming.retain(|item| matches!(item, Item::Dialled(_)));
            end.incoming.push_back(Item::Ended(Status::ENDPOINT_TIMEOUT));
        }
    }

    /// Breaks one lane somewhere in what is on its way. Its ends hear of it at different times, and one perhaps never.
    pub fn break_a_lane(&mut self) {
        // Where dialling fails on both routes, an endpoint rightly fails too, so only open lanes break.
        let is_open = |&lane: &usize| [lane, lane ^ 1].iter().all(|&end| self.ends[end].works());
        let open: Vec<_> = (0..self.ends.len()).filter(is_open).collect();
        let Some(&first) = self.random.choice(&open) else { return };
        self.breaks += 1;
        for lane in [first, first ^ 1] {
            let end = &mut self.ends[lane];
            end.incoming.truncate(self.random.usize(..=end.incoming.len()));
            end.is_cut = true;
        }
        for lane in [first, first ^ 1] {
            if lane == first || self.random.bool() {
                self.ends[lane].incoming.push_back(Item::Ended(Status::ENDPOINT_TIMEOUT));
            }
        }
    }

    /// Has a frame arrive at the end that dialled first.
    pub fn inject(&mut self, kind: u8, head: Vec<u8>, body: Vec<u8>) {
        self.ends[0].incoming.push_back(Item::Frame(kind, head, body));
    }

    fn release(&mut self, lane: usize) {
        let gathered = std::mem::take(&mut self.ends[lane].gathered);
        gathered.into_iter().for_each(|item| self.ends[lane ^ 1].deliver(item));
    }

    /// A device's writes stay ahead of all else that comes through it, and of nothing that comes through the other.
    pub fn land(&mut self, device: u8) {
        for (address, bytes) in self.posted[usize::from(device)].drain(..) {
            // SAFETY: the range was registered, and deregistering lands all writes first.
            unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        }
    }

    fn execute(&mut self, device: u8, transfer: &Transfer) -> Status {
        self.land(device);
        let covers = |key, address, allows: &dyn Fn(Access) -> bool| {
            self.registered.get(&key).is_some_and(|&(start, length, access)| {
                allows(access)
                    && start <= address
                    && address + transfer.length as u64 <= start + length as u64
            })
        };
        let is_read = transfer.operation == Operation::Read;
        let is_bounced = transfer.local_handle == 0 && transfer.length <= Transfer::MAX_UNREGISTERED;
        assert!(
            is_bounced
                || covers(transfer.local_handle, transfer.local as u64, &|access| access.local_write
                    || !is_read)
        );
        if !covers(transfer.remote_key, transfer.remote, &|access| {
            if is_read { access.remote_read } else { access.remote_write }
        }) {
            return Status::INVALID_ADDR;
        }
        let (local, remote) = (transfer.local, transfer.remote as *mut u8);
        // SAFETY: both ranges are registered or lent to the transfer, and all workers are in this process.
        unsafe {
            let change = |new: &dyn Fn(u64) -> u64| {
                local
                    .cast::<u64>()
                    .write_unaligned(remote.cast::<u64>().replace(new(remote.cast::<u64>().read())));
            };
            match transfer.operation {
                Operation::Read => local.copy_from(remote, transfer.length),
                Operation::Write => self.posted[usize::from(device)]
                    .push((transfer.remote, std::slice::from_raw_parts(local, transfer.length).to_vec())),
                Operation::FetchAdd(value) => change(&|old| old.wrapping_add(value)),
                Operation::CompareSwap(expected, new) => {
                    change(&|old| if old == expected { new } else { old })
                }
            }
        }
        Status::OK
    }
}

#[derive(Clone)]
pub struct Network {
    pub state: Arc<Mutex<State>>,
    has_rdma: bool,
}

impl Network {
    pub fn new(seed: u64, has_rdma: bool) -> Self {
        Self {
            state: Arc::new(Mutex::new(State { random: fastrand::Rng::with_seed(seed), ..State::default() })),
            has_rdma,
        }
    }
}

impl Plugin for Network {
    fn devices(&self, _: &Settings) -> Result<Vec<Box<dyn Device>>> {
        let device = |number: u8| {
            let mut traits = Traits::messages(Scope::Network, 1000 + u32::from(number), 1_000_000_000);
            if self.has_rdma {
                traits = Traits { memory_domain: 1, max_transfer: 100_000, atomics: true, ..traits };
            }
            self.state.lock().unwrap().adapt.inspect(|adapt| adapt(&mut traits));
            let info = DeviceInfo { transport: "sim".into(), name: format!("sim{number}"), traits };
            Box::new(Card { info, number, state: self.state.clone() }) as _
        };
        Ok(vec![device(0), device(1)])
    }
}

struct Card {
    info: DeviceInfo,
    number: u8,
    state: Arc<Mutex<State>>,
}

impl Device for Card {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn open(&self, worker: WorkerInfo) -> Result<Box<dyn Transport>> {
        let mut address = [self.number; 9];
        address[1..].copy_from_slice(&worker.id.to_le_bytes());
        Ok(Box::new(Port { address, state: self.state.clone() }))
    }

    unsafe fn register(&self, address: *mut u8, length: usize, access: Access) -> Result<Registration> {
        let state = &mut *self.state.lock().unwrap();
        if state.lockable.is_some_and(|most| state.registered_bytes() + length > most) {
            return Err(Status::NO_MEMORY.into());
        }
        state.registrations += 1;
        state.overlapped += u64::from(state.ends.iter().any(|end| !end.transfers.is_empty()));
        state.registered.insert(state.registrations, (address as u64, length, access));
        Ok(Registration { handle: state.registrations, remote_key: state.registrations })
    }

    unsafe fn deregister(&self, registration: Registration) {
        let state = &mut *self.state.lock().unwrap();
        let (start, length, _) = state.registered.remove(&registration.handle).unwrap();
        for device in 0..2 {
            if state.posted[device]
                .iter()
                .any(|(address, _)| (start..start + length as u64).contains(address))
            {
                state.land(device as u8);
            }
        }
    }
}

struct Port {
    address: [u8; 9],
    state: Arc<Mutex<State>>,
}

impl Port {
    /// The sink may drop a registration, so it is never called with the lock held.
    fn step(&mut self, lane: usize, sink: &mut dyn Sink) -> bool {
        let mut guard = self.state.lock().unwrap();
        let state = &mut *guard;
        if state.random.u8(..) == 0 {
            state.land(self.address[0]);
        }
        if state.ends[lane].is_over || state.random.u8(..4) == 0 {
            return false;
        }
        if state.random.bool()
            && let Some(transfer) = state.ends[lane].transfers.pop_front()
        {
            let status = state.execute(self.address[0], &transfer);
            // Its acknowledgement is lost.
            if state.ends[lane].is_cut {
                state.ends[lane].incoming.push_back(Item::Ended(Status::ENDPOINT_TIMEOUT));
                return true;
            }
            state.carried[usize::from(self.address[0])] += transfer.length;
            drop(guard);
            sink.transferred(transfer.token, status);
            return true;
        }
        let end = &mut state.ends[lane];
        let (Some(mut item), token) = (end.incoming.pop_front(), end.token.unwrap_or(Token(0))) else {
            return false;
        };
        end.is_over = matches!(item, Item::Ended(_));
        if let Item::Frame(_, _, body) = &mut item
            && body.len() > 1
            && state.random.u8(..4) == 0
        {
            let rest = body.split_off(state.random.usize(..body.len()));
            end.incoming.push_front(Item::Frame(Frame::CONTINUATION, Vec::new(), rest));
        }
        state.land(self.address[0]);
        drop(guard);
        match item {
            Item::Dialled(hello) => {
                let verdict = sink.accept(Lane(lane as u32), &hello);
                let ends = &mut self.state.lock().unwrap().ends;
                (ends[lane].token, ends[lane].is_over) = (verdict.ok(), verdict.is_err());
                ends[lane ^ 1].deliver(verdict.map_or_else(Item::Ended, |_| Item::Established));
            }
            Item::Established => sink.established(token),
            Item::Frame(kind, head, body) => sink.frame(token, Frame { kind, head: &head, body: &body }),
            Item::Ended(status) => sink.ended(token, status),
        }
        true
    }

    fn lanes(&self) -> Vec<usize> {
        let ends = &self.state.lock().unwrap().ends;
        (0..ends.len()).filter(|&lane| ends[lane].address == self.address && !ends[lane].is_over).collect()
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // After a failed assertion the state is of no use.
        if !self.state.is_poisoned() {
            self.lanes().into_iter().for_each(|lane| self.close(Lane(lane as u32)));
        }
    }
}

impl Transport for Port {
    fn address(&self) -> &[u8] {
        &self.address
    }

    fn reach(&self, address: &[u8]) -> Reach {
        if address[0] == self.address[0] { Reach::Direct } else { Reach::No }
    }

    fn connect(&mut self, address: &[u8], dial: &Dial) -> Result<Lane> {
        let state = &mut *self.state.lock().unwrap();
        let end = |address, token| End {
            address,
            token,
            incoming: VecDeque::new(),
            gathered: Vec::new(),
            transfers: VecDeque::new(),
            is_over: false,
            is_cut: false,
            is_mid_frame: false,
        };
        let (mut near, mut far) =
            (end(self.address, Some(dial.token)), end(address.try_into().unwrap(), None));
        far.incoming.push_back(Item::Dialled(dial.hello));
        if state.first_is_dead && self.address[0] == 0 {
            far.is_over = true;
            near.incoming.push_back(Item::Ended(Status::UNREACHABLE));
        }
        state.ends.extend([near, far]);
        Ok(Lane(state.ends.len() as u32 - 2))
    }

    fn send(&mut self, Lane(lane): Lane, frame: Frame<'_>) -> Sent {
        let (state, lane) = (&mut *self.state.lock().unwrap(), lane as usize);
        if state.random.u8(..6) == 0 || state.ends[lane ^ 1].incoming.len() > 50 {
            return Sent::Busy;
        }
        let length = frame.body.len().min(match state.random.u8(..16) {
            0 => 0,
            1..8 => state.random.usize(1..40_000),
            _ => usize::MAX,
        });
        let was_mid_frame = std::mem::replace(&mut state.ends[lane].is_mid_frame, length < frame.body.len());
        assert!(
            !was_mid_frame || frame.kind == Frame::CONTINUATION,
            "a frame has come before the rest of the last"
        );
        state.carried[usize::from(self.address[0])] += length;
        state.ends[lane].gathered.push(Item::Frame(
            frame.kind,
            frame.head.to_vec(),
            frame.body[..length].to_vec(),
        ));
        if state.random.bool() {
            return Sent::Gathered(length);
        }
        state.release(lane);
        Sent::Taken(length)
    }

    fn push(&mut self) {
        self.lanes().into_iter().for_each(|lane| self.state.lock().unwrap().release(lane));
    }

    fn is_drained(&mut self, Lane(lane): Lane) -> bool {
        self.state.lock().unwrap().ends[lane as usize].gathered.is_empty()
    }

    unsafe fn transfer(&mut self, Lane(lane): Lane, transfer: &Transfer) -> Status {
        let transfers = &mut self.state.lock().unwrap().ends[lane as usize].transfers;
        if transfers.len() >= 4 {
            return Status::NO_RESOURCE;
        }
        transfers.push_back(*transfer);
        Status::OK
    }

    fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        self.push();
        self.lanes().into_iter().map(|lane| (0..8).take_while(|_| self.step(lane, sink)).count()).sum()
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> usize {
        self.progress(sink)
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self) -> bool {
        false
    }

    fn close(&mut self, Lane(lane): Lane) {
        let (state, lane) = (&mut *self.state.lock().unwrap(), lane as usize);
        state.release(lane);
        (state.ends[lane].token, state.ends[lane].is_over) = (None, true);
        state.ends[lane ^ 1].deliver(Item::Ended(Status::CONNECTION_RESET));
    }
}
