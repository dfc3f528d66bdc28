//! A [`Nic`] on a real adapter. Verbs make and connect its queues, and a [`DataPath`] drives them.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ucx_plugin_api::{Error, Result, Status, fail};

use crate::address::{Address, Locator};
use crate::engine::MAX_IN_FLIGHT;
use crate::nic::{Completion, Fault, Nic, Pairing, QueueInfo, Role, Service, Side, Span, Work};
use crate::options::Options;
use crate::port::Port;
use crate::verbs::sys::*;
use crate::verbs::{Object, QpPlan, Shared};

const PAUSE: Duration = Duration::from_micros(50);
const WATCHDOG_DEPTH: u32 = 4;

/// A receiver that is out of buffers is tried again after 0.64 ms, for ever: it is slow, not dead.
const NOT_READY_DELAY: u8 = 12;
const RETRY_FOR_EVER: u8 = 7;

/// Where a side's receive buffers are posted.
pub enum Source {
    Own(Shared<ibv_qp>),
    Shared(Shared<ibv_srq>),
    None,
}

/// A way to post to queues and to poll them. The methods mean what those of [`Nic`] mean.
pub trait DataPath: Sized + Send + 'static {
    type Sender: Send;
    type Inbox: Send;

    /// Corrects what verbs say of a port, and what the settings ask of it, by what only its provider knows.
    fn survey(_port: &mut Port, _options: &mut Options) -> Result<()> {
        Ok(())
    }

    fn new(pd: &Shared<ibv_pd>) -> Result<Self>;

    /// How often the datagram queue offers a packet again to a receiver that is out of buffers, if that can be set.
    fn not_ready_retries(&self) -> Option<u8> {
        None
    }

    fn create_qp(&mut self, plan: &mut QpPlan<'_>, role: Role) -> Result<Shared<ibv_qp>>;

    fn create_target(&mut self, _plan: &mut QpPlan<'_>, _key: u32) -> Result<Shared<ibv_qp>> {
        fail!(UNSUPPORTED, "plain verbs have no dynamic connections")
    }

    fn sender(&mut self, qp: &Shared<ibv_qp>, role: Role, info: &QueueInfo) -> Result<Self::Sender>;

    fn inbox(&mut self, cq: &Shared<ibv_cq>, source: Source) -> Result<Self::Inbox>;

    /// Paths are numbered from zero in the order in which they are added.
    fn add_path(&mut self, handle: Shared<ibv_ah>) -> Result<()>;

    /// # Safety
    /// As for [`Nic::post`].
    unsafe fn post(&mut self, sender: &mut Self::Sender, batch: &[Work]) -> Result<(), Fault>;

    /// # Safety
    /// As for [`Nic::receive`].
    unsafe fn receive(inbox: &mut Self::Inbox, slots: &[(u32, Span)]);

    fn poll(inbox: &mut Self::Inbox, completions: &mut Vec<Completion>);

    fn request_event(inbox: &mut Self::Inbox, events_so_far: u32);
}

pub struct Queue<D: DataPath> {
    sender: D::Sender,
    qp: Shared<ibv_qp>,
}

/// One side's completion queue and receive queue.
struct Station<D: DataPath> {
    inbox: D::Inbox,
    cq: Shared<ibv_cq>,
    srq: Option<Shared<ibv_srq>>,
    events: u32,
}

pub struct Hca<D: DataPath> {
    port: Arc<Port>,
    options: Options,
    service: Service,
    key: u32,
    started: Instant,
    has_events: bool,
    target: Option<Shared<ibv_qp>>,
    /// The connected side is made for the first lane.
    stations: [Option<Station<D>>; 2],
    channels: [Shared<ibv_comp_channel>; 2],
    /// Peers on one port share a path, and datagrams in flight may use it, so none is ever dropped.
    paths: HashMap<(u16, Ipv6Addr, bool), u32>,
    data: D,
    /// Last, because queues use it.
    memory: Vec<Shared<ibv_mr>>,
}

impl<D: DataPath> Hca<D> {
    pub fn new(port: &Arc<Port>, options: &Options, service: Service, key: u32) -> Result<Self> {
        Ok(Self {
            port: port.clone(),
            options: options.clone(),
            service,
            key,
            started: Instant::now(),
            has_events: true,
            target: None,
            stations: [None, None],
            channels: [port.pd.channel()?, port.pd.channel()?],
            paths: HashMap::new(),
            data: D::new(&port.pd)?,
            memory: Vec::new(),
        })
    }

    /// Where [`Nic::arm`] has each side's events go.
    pub fn channels(&self) -> [Shared<ibv_comp_channel>; 2] {
        self.channels.clone()
    }

    fn open_station(&mut self, side: Side, cq: &Shared<ibv_cq>, source: Source) -> Result<()> {
        let srq = if let Source::Shared(srq) = &source { Some(srq.clone()) } else { None };
        let mut inbox = self.data.inbox(cq, source)?;
        // The worker may already be asleep.
        if self.has_events {
            D::request_event(&mut inbox, 0);
        }
        self.stations[side as usize] = Some(Station { inbox, cq: cq.clone(), srq, events: 0 });
        Ok(())
    }

    /// The first EFA devices refuse a channel.
    fn datagram_completions(&mut self, depth: usize) -> Result<Shared<ibv_cq>> {
        self.channels[Side::Datagram as usize].completion_queue(depth).or_else(|error| {
            self.has_events = self.service != Service::Srd;
            if self.has_events { Err(error) } else { self.port.pd.polled_completion_queue(depth) }
        })
    }

    fn connected_side(&mut self) -> Result<(Shared<ibv_cq>, Option<Shared<ibv_srq>>)> {
        if let Some(station) = &self.stations[Side::Connected as usize] {
            return Ok((station.cq.clone(), station.srq.clone()));
        }
        let receives = self.options.receive_depth;
        let (depth, srq) = match self.service {
            Service::Ud => (MAX_IN_FLIGHT.min(self.options.watched_peers * WATCHDOG_DEPTH as usize), None),
            _ => (MAX_IN_FLIGHT + receives, Some(self.port.pd.shared_receive_queue(receives)?)),
        };
        let cq = self.channels[Side::Connected as usize].completion_queue(depth)?;
        self.open_station(Side::Connected, &cq, srq.clone().map_or(Source::None, Source::Shared))?;
        Ok((cq, srq))
    }

    /// Devices do not tell how much they can send inline, except by refusing more.
    fn create_qp(&mut self, plan: &mut QpPlan<'_>, role: Role) -> Result<Shared<ibv_qp>> {
        let mut asked = plan.capacity;
        loop {
            match self.data.create_qp(plan, role) {
                Err(_) if asked.max_inline_data > 0 => {
                    asked.max_inline_data =
                        if asked.max_inline_data > 32 { asked.max_inline_data / 2 } else { 0 };
                    plan.capacity = asked;
                }
                created => return created,
            }
        }
    }

    /// What every transition may draw on, for a pair that talks to `peer`.
    fn attributes(&self, peer: &Locator) -> ibv_qp_attr {
        let own = &self.port.locator;
        let atomics = if self.port.atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        ibv_qp_attr {
            port_num: self.port.number,
            pkey_index: self.port.partition_index,
            qkey: self.key,
            qp_access_flags: IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomics,
            ah_attr: self.port.route(peer),
            path_mtu: IBV_MTU_256 + (own.mtu.min(peer.mtu) / 256).ilog2(),
            max_dest_rd_atomic: own.reads,
            max_rd_atomic: own.reads.min(peer.reads),
            min_rnr_timer: NOT_READY_DELAY,
            rnr_retry: RETRY_FOR_EVER,
            timeout: timeout_code(self.options.retry_timeout),
            retry_cnt: self.options.retry_count,
            ..Default::default()
        }
    }
}

/// A device waits 4.096 µs times two to this power. Zero would mean for ever.
fn timeout_code(timeout: Duration) -> u8 {
    timeout.as_nanos().div_ceil(4096).next_power_of_two().ilog2().clamp(1, 31) as u8
}

const PLACE: i32 = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
const RELIABLE_SENDER: i32 =
    IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
const RELIABLE_RECEIVER: i32 = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;

impl<D: DataPath> Nic for Hca<D> {
    type Queue = Queue<D>;

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn pause(&mut self) {
        thread::sleep(PAUSE);
    }

    fn allocate(&mut self, length: usize) -> Result<Span> {
        let (registration, address) = self.port.pd.allocate(length, IBV_ACCESS_LOCAL_WRITE)?;
        let span = Span { address, length: length as u32, key: registration.keys().0 };
        self.memory.push(registration);
        Ok(span)
    }

    #[inline]
    unsafe fn local_key(&self, handle: u64) -> u32 {
        // SAFETY: a handle is the address of its registration, which the caller says is live.
        unsafe { &*(handle as *const Object<ibv_mr>) }.keys().0
    }

    fn is_routed_to(&self, peer: &Locator) -> bool {
        self.port.is_routed_to(peer)
    }

    fn path(&mut self, peer: &Address) -> Result<u32> {
        let name = (peer.port.lid, peer.port.gid, peer.port.global);
        if let Some(&path) = self.paths.get(&name) {
            return Ok(path);
        }
        let action = format!("find a route from {} to {}", self.port.name, peer.port);
        let handle = self.port.pd.address_handle(self.port.route(&peer.port), &action);
        self.data.add_path(handle.map_err(|error| Error::new(Status::UNREACHABLE, error.message))?)?;
        let path = self.paths.len() as u32;
        self.paths.insert(name, path);
        Ok(path)
    }

    fn queue(&mut self, role: Role) -> Result<(Queue<D>, QueueInfo)> {
        let Options { send_depth, receive_depth, inline, .. } = self.options;
        let (depth, inline) = if role == Role::Watchdog { (WATCHDOG_DEPTH, 0) } else { (send_depth, inline) };
        let (kind, receives, (cq, srq)) = match role {
            Role::Datagram => {
                let cq = self.datagram_completions(depth as usize + receive_depth)?;
                (IBV_QPT_UD, receive_depth as u32, (cq, None))
            }
            Role::Watchdog => (IBV_QPT_RC, 1, self.connected_side()?),
            Role::Connection | Role::Initiator => (IBV_QPT_RC, 0, self.connected_side()?),
        };
        let capacity = ibv_qp_cap {
            max_send_wr: depth,
            max_recv_wr: receives,
            max_send_sge: 1,
            max_recv_sge: receives.min(1),
            max_inline_data: inline,
        };
        let mut plan = QpPlan { kind, cq: &cq, srq: srq.as_ref(), capacity };
        let qp = self.create_qp(&mut plan, role)?;
        let info =
            QueueInfo { number: qp.number(), depth, inline: inline.min(plan.capacity.max_inline_data) };

        let attributes = self.attributes(&self.port.locator);
        match role {
            Role::Datagram => {
                qp.enter(IBV_QPS_INIT, &attributes, PLACE | IBV_QP_QKEY)?;
                qp.enter(IBV_QPS_RTR, &attributes, 0)?;
                let (rnr_retry, mask) =
                    self.data.not_ready_retries().map_or((0, 0), |n| (n, IBV_QP_RNR_RETRY));
                qp.enter(IBV_QPS_RTS, &ibv_qp_attr { rnr_retry, ..attributes }, IBV_QP_SQ_PSN | mask)?;
                self.open_station(Side::Datagram, &cq, Source::Own(qp.clone()))?;
            }
            Role::Connection | Role::Watchdog => {
                qp.enter(IBV_QPS_INIT, &attributes, PLACE | IBV_QP_ACCESS_FLAGS)?
            }
            Role::Initiator => {
                qp.enter(IBV_QPS_INIT, &attributes, PLACE)?;
                qp.enter(IBV_QPS_RTR, &attributes, IBV_QP_AV | IBV_QP_PATH_MTU)?;
                qp.enter(IBV_QPS_RTS, &attributes, RELIABLE_SENDER)?;
            }
        }
        Ok((Queue { sender: self.data.sender(&qp, role, &info)?, qp }, info))
    }

    fn target(&mut self) -> Result<u32> {
        if let Some(target) = &self.target {
            return Ok(target.number());
        }
        let (cq, srq) = self.connected_side()?;
        let mut plan = QpPlan { kind: IBV_QPT_RC, cq: &cq, srq: srq.as_ref(), capacity: Default::default() };
        let target = self.data.create_target(&mut plan, self.key)?;
        let attributes = self.attributes(&self.port.locator);
        target.enter(IBV_QPS_INIT, &attributes, PLACE | IBV_QP_ACCESS_FLAGS)?;
        // A target gets its number only here.
        target.enter(IBV_QPS_RTR, &attributes, RELIABLE_RECEIVER)?;
        Ok(self.target.insert(target).number())
    }

    fn connect(&mut self, queue: &mut Queue<D>, peer: &Address, pairing: Pairing) -> Result<()> {
        let attributes = ibv_qp_attr {
            dest_qp_num: pairing.number,
            rq_psn: pairing.first_packet,
            sq_psn: pairing.first_packet,
            ..self.attributes(&peer.port)
        };
        let pair = IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC;
        queue.qp.enter(IBV_QPS_RTR, &attributes, RELIABLE_RECEIVER | pair)?;
        queue.qp.enter(IBV_QPS_RTS, &attributes, RELIABLE_SENDER)
    }

    fn halt(&mut self, queue: &mut Queue<D>) {
        // This fails only when the device is gone, and then it runs nothing either.
        let _ = queue.qp.enter(IBV_QPS_ERR, &Default::default(), 0);
    }

    #[inline(always)]
    unsafe fn post(&mut self, queue: &mut Queue<D>, batch: &[Work]) -> Result<(), Fault> {
        // SAFETY: as the caller promises.
        unsafe { self.data.post(&mut queue.sender, batch) }
    }

    unsafe fn receive(&mut self, side: Side, slots: &[(u32, Span)]) {
        if let Some(station) = &mut self.stations[side as usize] {
            // SAFETY: as the caller promises.
            unsafe { D::receive(&mut station.inbox, slots) }
        }
    }

    #[inline]
    fn poll(&mut self, side: Side, completions: &mut Vec<Completion>) {
        if let Some(station) = &mut self.stations[side as usize] {
            D::poll(&mut station.inbox, completions);
        }
    }

    #[inline]
    fn has_events(&self) -> bool {
        self.has_events
    }

    fn arm(&mut self, side: Side) {
        if let Some(station) = self.stations[side as usize].as_mut().filter(|_| self.has_events) {
            // Each request gives one event at most.
            station.events = station.events.wrapping_add(self.channels[side as usize].take_event().into());
            D::request_event(&mut station.inbox, station.events);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_rounded_up_to_what_a_device_can_count() {
        let codes = [0, 4096, 8193, 1_000_000_000, u64::MAX].map(|ns| timeout_code(Duration::from_nanos(ns)));
        assert_eq!(codes, [1, 1, 2, 18, 31]);
    }
}
