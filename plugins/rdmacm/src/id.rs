//! Owners of librdmacm's channel and identifiers, with the calls on them.

use std::ffi::{CStr, c_int};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{io, ptr, slice};

use socket2::SockAddr;
use ucx_ib::nic::Work;
use ucx_ib::socket_address;
use ucx_ib::verbs::sys::*;
use ucx_ib::verbs::{Object, QpPlan, Resource, Shared, failure, post_work};
use ucx_plugin_api::{Handle, KeptFromChildren, Result, Status, fail, sparing_stdio};

use crate::sys::*;

impl Resource for rdma_event_channel {
    unsafe fn destroy(raw: *mut Self) {
        // SAFETY: as the caller promises.
        unsafe { rdma_destroy_event_channel(raw) }
    }

    fn keep_from_children(&self) -> Option<KeptFromChildren> {
        // SAFETY: the descriptor is open for as long as the channel, whose object drops this first.
        Some(unsafe { KeptFromChildren::new(BorrowedFd::borrow_raw(self.fd)) })
    }
}

impl Resource for rdma_cm_id {
    /// The kernel tells the other side.
    unsafe fn destroy(raw: *mut Self) {
        // SAFETY: as the caller promises. Every event was acknowledged when it was taken.
        unsafe { rdma_destroy_id(raw) };
    }
}

/// An identifier, as the owner of a queue pair.
#[repr(transparent)]
struct QpOwner(rdma_cm_id);

impl Resource for QpOwner {
    unsafe fn destroy(raw: *mut Self) {
        // SAFETY: as the caller promises.
        unsafe { rdma_destroy_qp(raw.cast()) }
    }
}

/// A connection's queue pair, with room for one request, in a protection domain of its own.
pub struct Link {
    qp: Shared<QpOwner>,
    pub cq: Shared<ibv_cq>,
    pub channel: Shared<ibv_comp_channel>,
    pub pd: Shared<ibv_pd>,
}

impl Link {
    /// # Safety
    /// No other request was posted, and this one's memory outlives the link.
    pub unsafe fn post(&self, work: Work) -> Result<(), Status> {
        // SAFETY: the pair is live, and the caller vouches for the rest.
        unsafe { post_work((*self.qp.raw()).0.qp, &[work], None) }.map_err(|fault| fault.status())
    }
}

fn check(code: c_int, action: &str) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(failure(action, io::Error::last_os_error())) }
}

pub struct Event {
    pub kind: u32,
    pub status: c_int,
    /// The connection, or for a request its listener.
    pub handle: Handle,
    pub data: Vec<u8>,
    /// A request's new connection.
    pub newcomer: Option<Id>,
}

pub struct Channel(Shared<rdma_event_channel>);

impl Channel {
    pub fn new() -> Result<Self> {
        // SAFETY: the channel is new, and the descriptor is its own.
        unsafe {
            let Ok(channel) = Object::adopt(sparing_stdio(|| rdma_create_event_channel()), "", []) else {
                let cause = io::Error::last_os_error();
                fail!(
                    NO_DEVICE,
                    "cannot open the RDMA connection manager, which needs a device and rdma_ucm: {cause}"
                )
            };
            libc::fcntl((*channel.raw()).fd, libc::F_SETFL, libc::O_NONBLOCK);
            Ok(Self(channel))
        }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.0.raw()).fd) }
    }

    /// # Safety
    /// `raw` is null or a new identifier on this channel.
    unsafe fn adopt(&self, raw: *mut rdma_cm_id) -> Result<Id> {
        // SAFETY: as the caller promises.
        unsafe { Object::adopt(raw, "make an RDMA connection identifier", [self.0.clone()]) }.map(Id)
    }

    pub fn create(&self) -> Result<Id> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live, and `raw` is set only on success.
        unsafe {
            rdma_create_id(self.0.raw(), &mut raw, 0, RDMA_PS_TCP);
            self.adopt(raw)
        }
    }

    /// Has the identifier's events come here from now on, those that wait already too. The channel must outlive it.
    pub fn take_over(&self, id: &Id) -> Result<()> {
        // SAFETY: both are live. The call waits for the identifier's events to be acknowledged, as all have been.
        check(
            unsafe { rdma_migrate_id(id.0.raw(), self.0.raw()) },
            "move an rdmacm request to another worker",
        )
    }

    pub fn next_event(&self) -> Option<Event> {
        let mut raw = ptr::null_mut();
        // SAFETY: an event, its data and its identifiers are valid until it is acknowledged.
        unsafe {
            if rdma_get_cm_event(self.0.raw(), &mut raw) != 0 {
                return None;
            }
            let rdma_cm_event { id, listen_id, event: kind, status, conn } = *raw;
            let is_request = kind == RDMA_CM_EVENT_CONNECT_REQUEST;
            let data = match conn.private_data.is_null() {
                true => Vec::new(),
                false => slice::from_raw_parts(conn.private_data, conn.private_data_len.into()).to_vec(),
            };
            let handle = Handle((*if is_request { listen_id } else { id }).context as u64);
            rdma_ack_cm_event(raw);
            Some(Event {
                kind,
                status,
                handle,
                data,
                newcomer: is_request.then(|| self.adopt(id).ok()).flatten(),
            })
        }
    }
}

pub struct Id(Shared<rdma_cm_id>);

fn parameters(data: &[u8]) -> rdma_conn_param {
    rdma_conn_param {
        private_data: data.as_ptr(),
        private_data_len: data.len() as u8,
        responder_resources: 1,
        initiator_depth: 1,
        retry_count: 7,
        rnr_retry_count: 7,
        ..Default::default()
    }
}

fn milliseconds(time: Duration) -> c_int {
    time.as_millis().clamp(1, c_int::MAX as u128) as c_int
}

impl Id {
    fn fields(&self) -> &rdma_cm_id {
        // SAFETY: the identifier is live, and the library changes it only in calls that this borrow is not held over.
        unsafe { &*self.0.raw() }
    }

    /// Has its events carry `handle`.
    pub fn name(&mut self, handle: Handle) {
        // SAFETY: the field is the user's.
        unsafe { (*self.0.raw()).context = handle.0 as usize };
    }

    /// The local and the remote address.
    pub fn addresses(&self) -> [SocketAddr; 2] {
        [&self.fields().source, &self.fields().destination].map(|storage| {
            // SAFETY: the storage holds any address.
            unsafe { socket_address(ptr::from_ref(storage).cast()) }.unwrap_or(([0; 4], 0).into())
        })
    }

    /// The adapter and its port, once an address or a request has tied the identifier to them.
    pub fn device(&self) -> Option<String> {
        let rdma_cm_id { verbs, port_num, .. } = *self.fields();
        // SAFETY: the identifier keeps its device open, whose name ends with a NUL.
        let name = unsafe { CStr::from_ptr((*verbs.as_ref()?.device).name.as_ptr()) };
        Some(format!("{}:{port_num}", name.to_string_lossy()))
    }

    pub fn listen(&self, address: SocketAddr, backlog: c_int) -> Result<()> {
        let action = format!("listen on {address} with rdmacm");
        // SAFETY: the identifier is live, and the address outlives the call.
        unsafe {
            check(rdma_bind_addr(self.0.raw(), SockAddr::from(address).as_ptr().cast()), &action)?;
            check(rdma_listen(self.0.raw(), backlog), &action)
        }
    }

    pub fn resolve_address(&self, from: Option<SocketAddr>, to: SocketAddr, limit: Duration) -> Result<()> {
        let action = format!("reach {to} with rdmacm");
        let (from, to) = (from.map(SockAddr::from), SockAddr::from(to));
        let from = from.as_ref().map_or(ptr::null(), SockAddr::as_ptr);
        // SAFETY: the identifier is live, and the addresses outlive the call.
        check(
            unsafe { rdma_resolve_addr(self.0.raw(), from.cast(), to.as_ptr().cast(), milliseconds(limit)) },
            &action,
        )
    }

    pub fn resolve_route(&self, limit: Duration) -> Result<()> {
        // SAFETY: the identifier is live.
        check(unsafe { rdma_resolve_route(self.0.raw(), milliseconds(limit)) }, "find an RDMA route")
    }

    /// For an identifier that an address or a request has tied to a device.
    pub fn link(&self) -> Result<Link> {
        let device = self.fields().verbs;
        if device.is_null() {
            fail!(NO_DEVICE, "the rdmacm connection has no device");
        }
        // SAFETY: the identifier keeps its device open.
        let pd = unsafe {
            Object::adopt(ibv_alloc_pd(device), "make an RDMA protection domain", [self.0.clone()])
        }?;
        let channel = pd.channel()?;
        let cq = channel.completion_queue(2)?;
        let capacity = ibv_qp_cap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let plan = QpPlan { kind: IBV_QPT_RC, cq: &cq, srq: None, capacity };
        let action = "make an RDMA queue pair";
        // SAFETY: the domain keeps the identifier, and all else that the pair is made from is among its parents.
        let qp = unsafe {
            check(rdma_create_qp(self.0.raw(), pd.raw(), &mut plan.attributes()), action)?;
            Object::adopt(self.0.raw().cast(), action, plan.parents(&pd))?
        };
        Ok(Link { qp, cq, channel, pd })
    }

    pub fn connect(&self, data: &[u8]) -> Result<()> {
        // SAFETY: the identifier is live, and the data outlives the call.
        check(unsafe { rdma_connect(self.0.raw(), &mut parameters(data)) }, "connect with rdmacm")
    }

    pub fn accept(&self, data: &[u8]) -> Result<()> {
        // SAFETY: the identifier is live, and the data outlives the call.
        check(unsafe { rdma_accept(self.0.raw(), &mut parameters(data)) }, "accept an rdmacm connection")
    }

    pub fn reject(&self, data: &[u8]) {
        // SAFETY: the identifier is live, and the data outlives the call. If it fails, the client has left.
        unsafe { rdma_reject(self.0.raw(), data.as_ptr(), data.len() as u8) };
    }
}
