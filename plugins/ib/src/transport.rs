//! An [`Engine`] as a [`Transport`]: shared between a worker and the thread that stands in for it.

use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{process, thread};

use parking_lot::{Mutex, MutexGuard};
use ucx_plugin_api::{
    Dial, Finding, Frame, Lane, Reach, Result, Scout, Sent, ShortSend, Sink, Status, Token, Transfer,
    Transport, log,
};

use crate::alarms::{Alarm, Alarms};
use crate::engine::{Engine, STEP};
use crate::events::{AnyOf, EventFd};
use crate::hca::{DataPath, Hca};
use crate::nic::{Fault, Side};
use crate::port::Port;
use crate::service::{Membership, Rest, Served, ServiceThread};
use crate::verbs::Shared;
use crate::verbs::sys::ibv_comp_channel;

/// Half of the millisecond within which gathered frames must leave.
const GATHER_SLEEP: Duration = Duration::from_micros(500);

/// How often the thread checks on a worker that polls datagrams, and so runs the timers, itself.
const CHECK_SLEEP: Duration = STEP.saturating_mul(3);

/// How long a dropped transport waits for its last frames, and for the mere news that it has closed.
const FRAME_LINGER: Duration = Duration::from_secs(3);
const CLOSE_LINGER: Duration = Duration::from_millis(200);

struct State<D: DataPath> {
    engine: Engine<Hca<D>>,
    /// What the thread has last been told.
    rest: Rest,
    /// What the worker has done since the thread last looked.
    polled: bool,
    gathered: bool,
    worker_armed: bool,
}

impl<D: DataPath> State<D> {
    #[inline]
    fn longest_rest(&self, is_gathering: bool) -> Duration {
        match (is_gathering, self.rest.is_listening) {
            (true, _) => GATHER_SLEEP,
            (false, true) => self.engine.longest_sleep(),
            (false, false) => CHECK_SLEEP,
        }
    }
}

struct Common<D: DataPath> {
    state: Mutex<State<D>>,
    channels: [Shared<ibv_comp_channel>; 2],
    port: Arc<Port>,
    worker_wakeup: EventFd,
}

impl<D: DataPath> Common<D> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<D>> {
        self.state.lock()
    }

    /// Fires the descriptor of a worker that has armed it, for news that its completion channel does not tell.
    #[inline]
    fn wake_worker(&self, state: &mut State<D>, datagram_seen: bool) {
        if state.worker_armed && (datagram_seen || state.engine.has_news()) {
            state.worker_armed = false;
            self.worker_wakeup.signal();
        }
    }
}

impl<D: DataPath> Served for Common<D> {
    fn serve(&self, alarms: Vec<Alarm>) -> Rest {
        // Passing over a port whose worker is busy with it would have peers take that port for unreachable.
        let state = &mut *self.lock();
        for alarm in alarms {
            match alarm {
                Alarm::PortDown(port) if port == self.port.number => state.engine.on_port_down(),
                Alarm::PortDown(_) => {}
                Alarm::BrokenQueue(number) => state.engine.on_failed(number, Fault::Flushed),
                Alarm::Fatal => state.engine.on_fatal(),
            }
        }
        // A worker that polls datagrams itself is only checked on, which saves an interrupt for each.
        let is_polled = mem::take(&mut state.polled) && !state.worker_armed;
        let is_listening = !is_polled || !state.engine.streams_datagrams();
        if is_listening {
            state.engine.arm(Side::Datagram);
        }
        state.engine.maintain();
        self.wake_worker(state, false);
        let is_gathering = mem::take(&mut state.gathered) || state.engine.has_pending();
        state.rest.is_listening = is_listening;
        state.rest.length = state.longest_rest(is_gathering);
        state.rest
    }

    fn datagram_events(&self) -> BorrowedFd<'_> {
        self.channels[Side::Datagram as usize].fd()
    }

    fn alarms(&self) -> &Arc<Alarms> {
        &self.port.alarms
    }
}

pub struct RdmaTransport<D: DataPath> {
    common: ManuallyDrop<Arc<Common<D>>>,
    address: Vec<u8>,
    event: AnyOf,
    /// Whether the worker's last call left packets waiting. If not, `push` need not take the lock.
    left_pending: bool,
    thread: ManuallyDrop<Membership>,
    creator: u32,
}

impl<D: DataPath> RdmaTransport<D> {
    pub(crate) fn start(engine: Engine<Hca<D>>, port: Arc<Port>, thread: &ServiceThread) -> Result<Self> {
        let (address, channels) = (engine.published_address(), engine.nic().channels());
        let (rest, polled, gathered, worker_armed) = Default::default();
        let (state, worker_wakeup) =
            (Mutex::new(State { engine, rest, polled, gathered, worker_armed }), EventFd::new()?);
        let event = AnyOf::new(&[worker_wakeup.as_fd(), channels[Side::Connected as usize].fd()])?;
        let common = Arc::new(Common { state, channels, port, worker_wakeup });
        let (thread, common) = (ManuallyDrop::new(thread.join(common.clone())?), ManuallyDrop::new(common));
        Ok(Self { common, address, event, left_pending: false, thread, creator: process::id() })
    }

    /// Runs a call of the worker's, and wakes the thread if it would now sleep for too long.
    #[inline(always)]
    fn with<T>(&mut self, call: impl FnOnce(&mut State<D>, &Common<D>) -> T) -> T {
        let mut state = self.common.lock();
        let result = call(&mut state, &self.common);
        self.common.wake_worker(&mut state, false);
        let pending = state.engine.has_pending();
        self.left_pending = pending;
        state.gathered |= pending;
        if state.rest.length > state.longest_rest(pending) {
            state.rest.length = Duration::ZERO;
            drop(state);
            self.thread.call();
        }
        result
    }
}

impl<D: DataPath> Transport for RdmaTransport<D> {
    fn address(&self) -> &[u8] {
        &self.address
    }

    fn reach(&self, address: &[u8]) -> Reach {
        self.common.lock().engine.reach(address)
    }

    fn connect(&mut self, address: &[u8], dial: &Dial) -> Result<Lane> {
        self.with(|state, _| state.engine.connect(address, dial)).map(|slot| Lane(slot as u32))
    }

    fn send(&mut self, lane: Lane, frame: Frame<'_>) -> Sent {
        self.with(|state, _| state.engine.send(lane.0 as usize, frame))
    }

    fn push(&mut self) {
        if self.left_pending {
            self.with(|state, _| state.engine.push());
        }
    }

    fn is_drained(&mut self, lane: Lane) -> bool {
        self.common.lock().engine.is_drained(lane.0 as usize)
    }

    unsafe fn transfer(&mut self, lane: Lane, transfer: &Transfer) -> Status {
        // SAFETY: as the caller promises.
        self.with(|state, _| unsafe { state.engine.transfer(lane.0 as usize, transfer) })
    }

    fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        self.with(|state, common| {
            state.polled = true;
            let events = state.engine.progress(sink);
            // Another of the worker's threads may be the one that sleeps.
            common.wake_worker(state, events > 0 && state.engine.streams_datagrams());
            events
        })
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> usize {
        self.with(|state, _| state.engine.tick(sink))
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.event.as_fd())
    }

    fn arm(&mut self) -> bool {
        let (is_armed, is_listening) = self.with(|state, common| {
            common.worker_wakeup.clear();
            state.engine.arm(Side::Connected);
            state.engine.maintain();
            state.worker_armed = !state.engine.has_news();
            (state.worker_armed, !state.worker_armed || mem::replace(&mut state.rest.is_listening, true))
        });
        if !is_listening {
            self.thread.call();
        }
        if self.common.port.alarms.has_failed() {
            self.event.remove(self.common.channels[Side::Connected as usize].fd());
        }
        is_armed
    }

    fn close(&mut self, lane: Lane) {
        self.with(|state, _| state.engine.close(lane.0 as usize));
    }

    fn short_send(&mut self) -> Option<&mut dyn ShortSend> {
        Some(self)
    }

    fn scout(&mut self) -> Option<&mut dyn Scout> {
        Some(self)
    }
}

impl<D: DataPath> Scout for RdmaTransport<D> {
    fn probe(&mut self, address: &[u8], token: Token) {
        self.with(|state, _| state.engine.probe(address, token));
    }

    fn next_finding(&mut self) -> Option<Finding> {
        self.common.lock().engine.next_finding()
    }

    fn is_unanswered(&mut self, lane: Lane) -> bool {
        self.common.lock().engine.is_unanswered(lane.0 as usize)
    }

    fn withdraw(&mut self, lane: Lane) -> bool {
        self.with(|state, _| state.engine.withdraw(lane.0 as usize))
    }

    fn expect_failover(&mut self, lane: Lane) {
        self.common.lock().engine.expect_failover(lane.0 as usize);
    }
}

impl<D: DataPath> ShortSend for RdmaTransport<D> {
    #[inline]
    fn send_short(&mut self, lane: Lane, frame: Frame<'_>, prefix: &[u8]) -> bool {
        self.with(|state, _| state.engine.send_short(lane.0 as usize, frame, prefix))
    }
}

impl<D: DataPath> Drop for RdmaTransport<D> {
    fn drop(&mut self) {
        if self.creator != process::id() {
            // A forked child has no thread, and the queues are still its parent's.
            return;
        }
        // SAFETY: the fields are not used again.
        let common = unsafe {
            ManuallyDrop::drop(&mut self.thread);
            ManuallyDrop::take(&mut self.common)
        };

        let engine = &mut common.lock().engine;
        engine.close_all();
        let start = Instant::now();
        while engine.has_lanes() {
            if start.elapsed() > if engine.may_hold_frames() { FRAME_LINGER } else { CLOSE_LINGER } {
                log!(
                    Diag,
                    "leaving before every RDMA peer of {} has confirmed the end",
                    engine.address().port
                );
                break;
            }
            thread::sleep((start.elapsed() / 4).min(STEP));
            engine.maintain();
        }
    }
}
