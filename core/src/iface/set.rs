//! The interfaces of one worker. Shared memory is called with static dispatch here, and the others through their traits.

use std::sync::Arc;

use ucx_plugin_api::{Frame, Head, ShortSend, Token, Transport};

use super::attr::{IfaceAttr, IfaceId, IfaceLane, Resource, ShortPath};
use super::seat::Seat;
use super::shm::{Filler, Outlet, PeerMemory, Shm, Taken};
use crate::config::Config;

type Attr = Arc<IfaceAttr>;

struct Iface {
    /// `None` for shared memory.
    transport: Option<Box<dyn Transport>>,
    attr: Attr,
    lanes: usize,
}

#[derive(Default)]
pub struct Ifaces {
    shm: Option<Shm>,
    all: Vec<Iface>,
    /// The interfaces that have lanes, other than shared memory and `self`.
    in_use: Vec<IfaceId>,
    /// Whether a lane has been opened that the last `arm` knew nothing of.
    has_new_lane: bool,
    _seat: Option<Seat>,
}

/// The way back to the sender of the frame in hand, where a transport can send while it reports.
#[derive(Default)]
pub struct BackChannel<'a>(Option<&'a mut Outlet>);

impl BackChannel<'_> {
    /// Sends a whole frame, or nothing.
    #[inline(always)]
    pub fn send(&mut self, frame: Frame<'_>) -> bool {
        let Some(outlet) = &mut self.0 else { return false };
        outlet.answer(frame)
    }

    /// Tells a peer that sees its frames being read that this no longer shows that its writes have succeeded.
    pub fn note_refusal(&self) {
        self.0.iter().for_each(|outlet| outlet.note_refusal());
    }
}

impl Ifaces {
    pub fn add(&mut self, resource: &Resource, mut transport: Box<dyn Transport>, job: (&Config, usize)) {
        let attr = Arc::new(IfaceAttr::new(self.all.len(), resource, transport.as_mut(), job));
        self.all.push(Iface { transport: Some(transport), attr, lanes: 0 });
    }

    pub fn add_shm(&mut self, resource: &Resource, shm: Shm, job: (&Config, usize)) {
        let attr = Arc::new(IfaceAttr::new(self.all.len(), resource, self.shm.insert(shm), job));
        self.all.push(Iface { transport: None, attr, lanes: 0 });
    }

    pub fn seated(self, seat: Option<Seat>) -> Self {
        Self { _seat: seat, ..self }
    }

    pub fn ids(&self) -> std::ops::Range<IfaceId> {
        0..self.all.len()
    }

    pub fn attr(&self, id: IfaceId) -> &Attr {
        &self.all[id].attr
    }

    pub fn transport(&mut self, id: IfaceId) -> &mut dyn Transport {
        match (&mut self.all[id].transport, &mut self.shm) {
            (Some(transport), _) => transport.as_mut(),
            (None, Some(shm)) => shm,
            (None, None) => unreachable!("only `add_shm` leaves the transport out"),
        }
    }

    fn shm_at(&mut self, id: IfaceId) -> Option<&mut Shm> {
        self.shm.as_mut().filter(|_| self.all[id].transport.is_none())
    }

    #[inline(always)]
    pub fn send_static(&mut self, path: ShortPath, frame: Frame<'_>, prefix: &[u8]) -> bool {
        let (ShortPath::Static(lane), Some(shm)) = (path, &mut self.shm) else { return false };
        shm.send_short(lane, frame, prefix)
    }

    #[inline]
    pub fn send_short(&mut self, at: IfaceLane, frame: Frame<'_>, prefix: &[u8]) -> bool {
        self.transport(at.iface).short_send().is_some_and(|iface| iface.send_short(at.lane, frame, prefix))
    }

    #[inline(always)]
    pub fn send_in_place(&mut self, at: IfaceLane, length: usize, mut fill: impl Filler) {
        if let Some(shm) = self.shm_at(at.iface) {
            shm.write_in_place(at.lane, length, fill);
        } else if let Some(iface) = self.transport(at.iface).in_place() {
            iface.send_in_place(at.lane, length, &mut fill);
        }
    }

    pub fn peer_memory(&mut self, at: IfaceLane) -> Option<&mut PeerMemory> {
        Some(self.shm_at(at.iface)?.peer_memory(at.lane))
    }

    pub fn send_part(&mut self, at: IfaceLane, body: &[u8], head: impl Fn(usize) -> Head) -> Option<usize> {
        self.shm_at(at.iface)?.send_part(at.lane, body, head)
    }

    pub fn await_reader(&mut self, at: IfaceLane) {
        self.shm_at(at.iface).into_iter().for_each(|shm| shm.await_reader(at.lane));
    }

    pub fn is_read(&mut self, at: IfaceLane) -> Option<bool> {
        Some(self.shm_at(at.iface)?.is_caught_up(at.lane))
    }

    /// Counts a lane that has been dialled or accepted.
    pub fn opened(&mut self, id: IfaceId) {
        let iface = &mut self.all[id];
        (iface.lanes, self.has_new_lane) = (iface.lanes + 1, true);
        if iface.lanes == 1 && iface.transport.is_some() && !iface.attr.is_loopback() {
            self.in_use.push(id);
        }
    }

    pub fn close(&mut self, at: IfaceLane) {
        self.transport(at.iface).close(at.lane);
        self.all[at.iface].lanes -= 1;
        self.in_use.retain(|&id| self.all[id].lanes > 0);
    }

    /// Delivers what has come without a system call.
    #[inline(always)]
    pub fn progress_static(&mut self, mut take: impl FnMut(Token, Frame, BackChannel) -> Taken) -> usize {
        let Some(shm) = &mut self.shm else { return 0 };
        shm.poll(
            #[inline(always)]
            |lane, frame, back| take(lane, frame, BackChannel(Some(back))),
        )
    }

    /// How many other interfaces have lanes.
    pub fn in_use_count(&self) -> usize {
        self.in_use.len()
    }

    /// Has `poll` call each of them. Returns the sum.
    pub fn each_used(&mut self, mut poll: impl FnMut(&mut dyn Transport, &Attr) -> usize) -> usize {
        let call = |&id: &IfaceId| {
            let Iface { transport, attr, .. } = &mut self.all[id];
            transport.as_mut().map_or(0, |transport| poll(transport.as_mut(), attr))
        };
        self.in_use.iter().map(call).sum()
    }

    /// Sends what has been gathered.
    pub fn push(&mut self) {
        self.in_use.iter().for_each(|&id| self.all[id].transport.iter_mut().for_each(|iface| iface.push()));
    }

    pub fn arm(&mut self) -> bool {
        self.has_new_lane = false;
        self.ids().all(|id| self.transport(id).arm())
    }

    /// Whether a lane has come or gone since `arm` that no descriptor would announce.
    pub fn has_outdated_arm(&mut self) -> bool {
        self.has_new_lane || self.ids().any(|id| self.attr(id).is_loopback() && !self.transport(id).arm())
    }
}
