//! An [`Engine`] as a [`Transport`]: shared between a worker and the thread that stands in for it.
//!
//! The thread answers handshakes, acknowledges and repeats datagrams, sends what was gathered and finishes
//! closed lanes. It sleeps for as long as the engine can wait, and the worker wakes it when that shortens.

use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsFd, BorrowedFd};
use std::process;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ucx_plugin_api::{
    Dial, Error, Frame, Lane, Reach, Result, Sent, ShortSend, Sink, Status, Transfer, Transport, log,
    spawn_service,
};

use crate::engine::{Engine, STEP};
use crate::events::{self, AnyOf, EventFd};
use crate::hca::{DataPath, Hca};
use crate::nic::Side;
use crate::verbs::Shared;
use crate::verbs::sys::ibv_comp_channel;

/// Half of the millisecond within which gathered frames must leave.
const GATHER_SLEEP: Duration = Duration::from_micros(500);

/// How long a dropped transport waits for its last frames, and for the mere news that it has closed.
const FRAME_LINGER: Duration = Duration::from_secs(3);
const CLOSE_LINGER: Duration = Duration::from_millis(200);

struct State<D: DataPath> {
    engine: Engine<Hca<D>>,
    /// How long the thread is sleeping for, and whether a datagram wakes it.
    sleep: Duration,
    listening: bool,
    /// What the worker has done since the thread last looked.
    polled: bool,
    gathered: bool,
    worker_armed: bool,
    stopping: bool,
}

struct Common<D: DataPath> {
    state: Mutex<State<D>>,
    channels: [Shared<ibv_comp_channel>; 2],
    thread_wakeup: EventFd,
    worker_wakeup: EventFd,
}

impl<D: DataPath> Common<D> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<D>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fires the descriptor of a worker that has armed it, for news that its completion channel does not tell.
    #[inline]
    fn wake_worker(&self, state: &mut State<D>, datagram_seen: bool) {
        if state.worker_armed && (datagram_seen || state.engine.has_news()) {
            state.worker_armed = false;
            self.worker_wakeup.signal();
        }
    }

    fn serve(&self) {
        loop {
            let mut state = self.lock();
            if state.stopping {
                return;
            }
            // A worker that polls datagrams itself is only checked on, which saves an interrupt for each.
            let is_polled = mem::take(&mut state.polled) && !state.worker_armed;
            let listening = !is_polled || !state.engine.streams_datagrams();
            if listening {
                state.engine.arm(Side::Datagram);
            }
            state.engine.maintain();
            self.wake_worker(&mut state, false);
            let is_gathering = mem::take(&mut state.gathered) || state.engine.has_pending();
            let longest = if is_gathering {
                GATHER_SLEEP
            } else if listening {
                Duration::MAX
            } else {
                STEP
            };
            let sleep = state.engine.longest_sleep().min(longest);
            (state.sleep, state.listening) = (sleep, listening);
            drop(state);

            let datagrams = listening.then(|| self.channels[Side::Datagram as usize].fd());
            if events::wait([Some(self.thread_wakeup.as_fd()), datagrams], sleep)[0] {
                self.thread_wakeup.clear();
            }
        }
    }
}

pub struct RdmaTransport<D: DataPath> {
    common: ManuallyDrop<Arc<Common<D>>>,
    address: Vec<u8>,
    event: AnyOf,
    /// Whether the worker's last call left packets waiting. If not, `push` need not take the lock.
    left_pending: bool,
    thread: Option<JoinHandle<()>>,
    creator: u32,
}

impl<D: DataPath> RdmaTransport<D> {
    pub fn start(engine: Engine<Hca<D>>) -> Result<Self> {
        let mut address = Vec::new();
        engine.address().write(&mut address);
        let channels = engine.nic().channels();
        let state = State {
            engine,
            sleep: Duration::ZERO,
            listening: false,
            polled: false,
            gathered: false,
            worker_armed: false,
            stopping: false,
        };
        let (thread_wakeup, worker_wakeup) = (EventFd::new()?, EventFd::new()?);
        let event = AnyOf::new(&[worker_wakeup.as_fd(), channels[Side::Connected as usize].fd()])?;
        let common = Arc::new(Common { state: Mutex::new(state), channels, thread_wakeup, worker_wakeup });
        let served = common.clone();
        let thread = spawn_service("ucx-rdma", move || served.serve())
            .map_err(|error| Error::os("start the RDMA service thread", error))?;
        Ok(Self {
            common: ManuallyDrop::new(common),
            address,
            event,
            left_pending: false,
            thread: Some(thread),
            creator: process::id(),
        })
    }

    /// Runs a call of the worker's, and wakes the thread if it would now sleep for too long.
    #[inline]
    fn with<T>(&mut self, call: impl FnOnce(&mut State<D>, &Common<D>) -> T) -> T {
        let mut state = self.common.lock();
        let result = call(&mut state, &self.common);
        self.common.wake_worker(&mut state, false);
        let pending = state.engine.has_pending();
        self.left_pending = pending;
        state.gathered |= pending;
        if state.sleep > if pending { GATHER_SLEEP } else { state.engine.longest_sleep() } {
            state.sleep = Duration::ZERO;
            drop(state);
            self.common.thread_wakeup.signal();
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
        self.with(|state, common| {
            common.worker_wakeup.clear();
            state.engine.arm(Side::Connected);
            state.engine.maintain();
            state.worker_armed = !state.engine.has_news();
            if state.worker_armed && !mem::replace(&mut state.listening, true) {
                common.thread_wakeup.signal();
            }
            state.worker_armed
        })
    }

    fn close(&mut self, lane: Lane) {
        self.with(|state, _| state.engine.close(lane.0 as usize));
    }

    fn short_send(&mut self) -> Option<&mut dyn ShortSend> {
        Some(self)
    }
}

impl<D: DataPath> ShortSend for RdmaTransport<D> {
    fn send_short(&mut self, lane: Lane, frame: Frame<'_>, prefix: &[u8]) -> bool {
        self.with(|state, _| state.engine.send_short(lane.0 as usize, frame, prefix))
    }
}

impl<D: DataPath> Drop for RdmaTransport<D> {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.creator != process::id() {
            // A forked child has no thread to join, and the queues are still its parent's.
            return mem::forget(thread);
        }
        // SAFETY: the field is not used again.
        let common = unsafe { ManuallyDrop::take(&mut self.common) };
        common.lock().stopping = true;
        common.thread_wakeup.signal();
        let _ = thread.map(JoinHandle::join);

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
