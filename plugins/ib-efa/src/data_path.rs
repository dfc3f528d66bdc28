//! One SRD queue pair. Sends and receives take the plain verbs; reads and writes exist only among the newer calls.

use std::io;

use ucx_ib::address::Fabric;
use ucx_ib::hca::{DataPath, Source};
use ucx_ib::nic::{Completion, Fault, QueueInfo, Role, Span, Verb, Work};
use ucx_ib::options::Options;
use ucx_ib::port::Port;
use ucx_ib::verbs::sys::*;
use ucx_ib::verbs::{self, Inbox, Object, QpPlan, Shared, Verbs, failure};
use ucx_plugin_api::{Result, Transfer, fail};

use crate::sys::*;

/// Enough for a receiver that is about to post buffers. The engine waits for a slower one, with the queue left free.
const NOT_READY_RETRIES: u8 = 3;

pub struct Srd {
    verbs: Verbs,
    pd: Shared<ibv_pd>,
    device: efadv_device_attr,
}

pub struct Sender {
    verbs: verbs::Sender,
    /// The pair that `verbs` keeps alive.
    builder: *mut ibv_qp_ex,
}

// SAFETY: libibverbs is thread-safe, and only the sender uses the builder.
unsafe impl Send for Sender {}

impl efadv_device_attr {
    fn of(pd: &Shared<ibv_pd>) -> Result<Self> {
        let mut device = Self::default();
        // SAFETY: the context is live, and the call is told how much room there is.
        match unsafe { efadv_query_device(pd.context(), &mut device, size_of::<Self>() as u32) } {
            0 => Ok(device),
            code => Err(failure("query an EFA device", io::Error::from_raw_os_error(code))),
        }
    }

    fn has(&self, capability: u32) -> bool {
        self.device_caps & capability != 0
    }
}

impl Srd {
    /// # Safety
    /// As for [`DataPath::post`].
    unsafe fn post_transfer(&self, builder: *mut ibv_qp_ex, work: &Work) -> Option<i32> {
        // SAFETY: the builder is live, the calls come in the order that it asks for, and the caller vouches for the rest.
        unsafe {
            let (begin, remote) = match work.verb {
                Verb::Read(remote) => ((*builder).wr_rdma_read?, remote),
                Verb::Write(remote) => ((*builder).wr_rdma_write?, remote),
                _ => return None,
            };
            let (start, complete) = ((*builder).wr_start?, (*builder).wr_complete?);
            let (set_memory, set_address) = ((*builder).wr_set_sge_list?, (*builder).wr_set_ud_addr?);
            start(builder);
            ((*builder).wr_id, (*builder).wr_flags) = (verbs::request_id(work), IBV_SEND_SIGNALED);
            begin(builder, remote.key, remote.address);
            set_memory(builder, 1, &verbs::scatter(&work.local));
            set_address(builder, self.verbs.path(work.to.path).raw(), work.to.number, work.to.key);
            Some(complete(builder))
        }
    }
}

fn fault_of(status: u32) -> Option<Fault> {
    match status {
        IBV_WC_RNR_RETRY_EXC_ERR => Some(Fault::NotReady),
        // The peer's device has no such queue pair, has lost it in mid-request, or does not answer.
        IBV_WC_REM_INV_RD_REQ_ERR | IBV_WC_REM_ABORT_ERR | IBV_WC_RESP_TIMEOUT_ERR => Some(Fault::Silence),
        other => verbs::fault_of(other),
    }
}

impl DataPath for Srd {
    type Sender = Sender;
    type Inbox = Inbox;

    fn survey(port: &mut Port, options: &mut Options) -> Result<()> {
        let device = efadv_device_attr::of(&port.pd)?;
        // What verbs call the longest message is the real MTU, for which their codes are too small.
        options.packet_size = port.max_transfer.min(u16::MAX.into()) as u16;
        if usize::from(options.packet_size) < Transfer::MAX_UNREGISTERED {
            fail!(UNSUPPORTED, "{} takes packets of only {} bytes", port.name, options.packet_size);
        }
        options.inline = options.inline.min(device.inline_buf_size.into());
        (port.locator.fabric, port.locator.global) = (Fabric::Efa, true);
        port.max_transfer =
            if device.has(EFADV_DEVICE_ATTR_CAPS_RDMA_READ) { device.max_rdma_size.min(1 << 30) } else { 0 };
        port.writes = device.has(EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE);
        Ok(())
    }

    fn new(pd: &Shared<ibv_pd>) -> Result<Self> {
        Ok(Self { verbs: Verbs::new(pd)?, pd: pd.clone(), device: efadv_device_attr::of(pd)? })
    }

    fn not_ready_retries(&self) -> Option<u8> {
        self.device.has(EFADV_DEVICE_ATTR_CAPS_RNR_RETRY).then_some(NOT_READY_RETRIES)
    }

    fn create_qp(&mut self, plan: &mut QpPlan<'_>, role: Role) -> Result<Shared<ibv_qp>> {
        if role != Role::Datagram {
            fail!(UNSUPPORTED, "EFA has no connections");
        }
        let mut attributes = plan.driver_attributes(&self.pd);
        attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attributes.send_ops_flags = IBV_QP_EX_WITH_SEND
            | (u64::from(self.device.has(EFADV_DEVICE_ATTR_CAPS_RDMA_READ)) * IBV_QP_EX_WITH_RDMA_READ)
            | (u64::from(self.device.has(EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE)) * IBV_QP_EX_WITH_RDMA_WRITE);
        let mut extra = efadv_qp_init_attr { driver_qp_type: EFADV_QP_DRIVER_TYPE_SRD, ..Default::default() };
        let (size, parents) = (size_of_val(&extra) as u32, plan.parents(&self.pd));
        // SAFETY: all that the attributes point to is among the parents.
        let qp = unsafe {
            let raw = efadv_create_qp_ex(self.pd.context(), &mut attributes, &mut extra, size);
            Object::adopt(
                raw,
                "make an SRD queue pair, of which each worker takes one on each device",
                parents,
            )
        };
        plan.capacity = attributes.cap;
        qp
    }

    fn sender(&mut self, qp: &Shared<ibv_qp>, role: Role, info: &QueueInfo) -> Result<Sender> {
        // SAFETY: the pair is live.
        let builder = unsafe { ibv_qp_to_qp_ex(qp.raw()) };
        if builder.is_null() {
            fail!(UNSUPPORTED, "this libefa cannot build requests");
        }
        Ok(Sender { verbs: self.verbs.sender(qp, role, info)?, builder })
    }

    fn inbox(&mut self, cq: &Shared<ibv_cq>, source: Source) -> Result<Inbox> {
        self.verbs.inbox(cq, source)
    }

    fn add_path(&mut self, handle: Shared<ibv_ah>) -> Result<()> {
        self.verbs.add_path(handle)
    }

    #[inline]
    unsafe fn post(&mut self, sender: &mut Sender, batch: &[Work]) -> Result<(), Fault> {
        // SAFETY: as the caller promises.
        unsafe {
            match batch {
                // The engine posts each transfer alone.
                [work] if !matches!(work.verb, Verb::Send) => {
                    match self.post_transfer(sender.builder, work) {
                        Some(0) => Ok(()),
                        code => Err(Fault::Other(code.unwrap_or(libc::EOPNOTSUPP) as u32)),
                    }
                }
                _ => self.verbs.post(&mut sender.verbs, batch),
            }
        }
    }

    unsafe fn receive(inbox: &mut Inbox, slots: &[(u32, Span)]) {
        // SAFETY: as the caller promises.
        unsafe { Verbs::receive(inbox, slots) }
    }

    #[inline]
    fn poll(inbox: &mut Inbox, completions: &mut Vec<Completion>) {
        verbs::poll_with(inbox.queue(), completions, |_, ticket, status| Completion::Ended {
            ticket,
            fault: fault_of(status),
        });
    }

    fn request_event(inbox: &mut Inbox, events_so_far: u32) {
        Verbs::request_event(inbox, events_so_far);
    }
}
