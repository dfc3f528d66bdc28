//! Posting and polling through the device's provider, with the calls that every provider has.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use ucx_plugin_api::{Result, fail, log};

use super::sys::*;
use super::{Object, QpPlan, Shared};
use crate::hca::{DataPath, Source};
use crate::nic::{BATCH, Completion, Fault, QueueInfo, Role, Span, Verb, Work};

/// A failed completion tells no opcode, so only this bit of its id tells sends from receives.
const SEND: u64 = 1 << 63;

const RECEIVE_BATCH: usize = 32;

pub struct Verbs {
    pd: Shared<ibv_pd>,
    paths: Vec<Shared<ibv_ah>>,
}

pub struct Sender {
    qp: Shared<ibv_qp>,
    is_datagram: bool,
}

pub struct Inbox {
    cq: Shared<ibv_cq>,
    source: Source,
}

#[inline]
pub fn request_id(work: &Work) -> u64 {
    SEND | u64::from(work.ticket)
}

pub fn scatter(span: &Span) -> ibv_sge {
    ibv_sge { addr: span.address as u64, length: span.length, lkey: span.key }
}

/// Posts up to [`BATCH`] requests in one call. Datagrams find their address handles in `paths`.
///
/// # Safety
/// The pair is live. The rest is as for [`Nic::post`](crate::nic::Nic::post).
#[inline(always)]
pub unsafe fn post_work(
    qp: *mut ibv_qp,
    batch: &[Work],
    paths: Option<&[Shared<ibv_ah>]>,
) -> Result<(), Fault> {
    let mut storage = [const { MaybeUninit::<(ibv_send_wr, ibv_sge)>::uninit() }; BATCH];
    let mut next = ptr::null_mut();
    for (work, place) in batch.iter().zip(&mut storage).rev() {
        let (request, piece) = place.write((ibv_send_wr::default(), scatter(&work.local)));
        (request.wr_id, request.next, request.sg_list) = (request_id(work), next, piece);
        request.num_sge = (work.local.length > 0).into();
        request.send_flags =
            u32::from(work.signal) * IBV_SEND_SIGNALED + u32::from(work.inline) * IBV_SEND_INLINE;
        request.opcode = match work.verb {
            Verb::Send => IBV_WR_SEND,
            Verb::Write(_) => IBV_WR_RDMA_WRITE,
            Verb::Read(_) => IBV_WR_RDMA_READ,
            Verb::FetchAdd(..) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            Verb::CompareSwap(..) => IBV_WR_ATOMIC_CMP_AND_SWP,
        };
        match (work.verb, paths) {
            (Verb::Send, None) => {}
            (Verb::Send, Some(paths)) => {
                let ah = paths[work.to.path as usize].raw();
                request.wr.ud = DatagramTarget { ah, remote_qpn: work.to.number, remote_qkey: work.to.key };
            }
            (Verb::Write(at) | Verb::Read(at), _) => {
                request.wr.rdma = RdmaTarget { remote_addr: at.address, rkey: at.key };
            }
            (Verb::FetchAdd(at, compare_add), _) => {
                request.wr.atomic =
                    AtomicTarget { remote_addr: at.address, rkey: at.key, compare_add, swap: 0 };
            }
            (Verb::CompareSwap(at, compare_add, swap), _) => {
                request.wr.atomic = AtomicTarget { remote_addr: at.address, rkey: at.key, compare_add, swap };
            }
        }
        next = request;
    }
    // SAFETY: the chain lies in `storage`, and the caller vouches for the memory that it names.
    match unsafe { (*(*qp).context).post_send.map(|post| post(qp, next, &mut ptr::null_mut())) } {
        Some(0) => Ok(()),
        code => Err(Fault::Other(code.unwrap_or(libc::ENOSYS) as u32)),
    }
}

/// Appends up to [`BATCH`] completions.
#[inline]
pub fn poll_completions(cq: &Object<ibv_cq>, completions: &mut Vec<Completion>) {
    poll_with(cq, completions, |number, _, status| match fault_of(status) {
        None => Completion::Sent { number },
        Some(fault) => Completion::Failed { number, fault },
    });
}

/// `sent` makes a send's completion from its queue's number, its ticket and its status.
#[inline]
pub fn poll_with(
    cq: &Object<ibv_cq>,
    completions: &mut Vec<Completion>,
    sent: impl Fn(u32, u16, u32) -> Completion,
) {
    let mut found = [const { MaybeUninit::<ibv_wc>::uninit() }; BATCH];
    // SAFETY: the queue is live, and `found` has the room that the call is told of.
    let count = unsafe {
        (*(*cq.raw()).context)
            .poll_cq
            .map_or(0, |poll| poll(cq.raw(), BATCH as c_int, found.as_mut_ptr().cast()))
    };
    completions.extend(found[..count.max(0) as usize].iter().map(|entry| {
        let entry = entry.as_ptr();
        // SAFETY: the provider fills these fields of every completion.
        let (id, status, number) = unsafe { ((*entry).wr_id, (*entry).status, (*entry).qp_num) };
        if id & SEND != 0 {
            return sent(number, id as u16, status);
        }
        // SAFETY: a successful receive has a length.
        let length = if status == IBV_WC_SUCCESS { unsafe { (*entry).byte_len } } else { 0 };
        Completion::Received { slot: id as u32, length }
    }));
}

/// What the status of a send's completion means.
#[inline]
pub fn fault_of(status: u32) -> Option<Fault> {
    Some(match status {
        IBV_WC_SUCCESS => return None,
        IBV_WC_RETRY_EXC_ERR => Fault::Silence,
        IBV_WC_REM_ACCESS_ERR => Fault::RemoteAccess,
        IBV_WC_WR_FLUSH_ERR => Fault::Flushed,
        other => Fault::Other(other),
    })
}

impl Verbs {
    pub fn path(&self, path: u32) -> &Shared<ibv_ah> {
        &self.paths[path as usize]
    }
}

impl Inbox {
    pub fn queue(&self) -> &Object<ibv_cq> {
        &self.cq
    }
}

impl DataPath for Verbs {
    type Sender = Sender;
    type Inbox = Inbox;

    fn new(pd: &Shared<ibv_pd>) -> Result<Self> {
        Ok(Self { pd: pd.clone(), paths: Vec::new() })
    }

    fn create_qp(&mut self, plan: &mut QpPlan<'_>, role: Role) -> Result<Shared<ibv_qp>> {
        if role == Role::Initiator {
            fail!(UNSUPPORTED, "plain verbs have no dynamic connections");
        }
        plan.create(&self.pd)
    }

    fn sender(&mut self, qp: &Shared<ibv_qp>, role: Role, _: &QueueInfo) -> Result<Sender> {
        Ok(Sender { qp: qp.clone(), is_datagram: role == Role::Datagram })
    }

    fn inbox(&mut self, cq: &Shared<ibv_cq>, source: Source) -> Result<Inbox> {
        Ok(Inbox { cq: cq.clone(), source })
    }

    fn add_path(&mut self, handle: Shared<ibv_ah>) -> Result<()> {
        self.paths.push(handle);
        Ok(())
    }

    #[inline(always)]
    unsafe fn post(&mut self, sender: &mut Sender, batch: &[Work]) -> Result<(), Fault> {
        // SAFETY: as the caller promises.
        unsafe { post_work(sender.qp.raw(), batch, sender.is_datagram.then_some(&self.paths)) }
    }

    unsafe fn receive(inbox: &mut Inbox, slots: &[(u32, Span)]) {
        for slots in slots.chunks(RECEIVE_BATCH) {
            let mut storage = [const { MaybeUninit::<(ibv_recv_wr, ibv_sge)>::uninit() }; RECEIVE_BATCH];
            let mut next = ptr::null_mut();
            for ((slot, span), place) in slots.iter().zip(&mut storage).rev() {
                let (request, piece) = place.write((ibv_recv_wr::default(), scatter(span)));
                *request = ibv_recv_wr { wr_id: (*slot).into(), next, sg_list: piece, num_sge: 1 };
                next = request;
            }
            let bad = &mut ptr::null_mut();
            // SAFETY: the chain lies in `storage`, and the caller vouches for the memory that it names.
            let outcome = unsafe {
                let table = (*inbox.cq.raw()).context;
                match &inbox.source {
                    Source::Own(qp) => (*table).post_recv.map(|post| post(qp.raw(), next, bad)),
                    Source::Shared(srq) => (*table).post_srq_recv.map(|post| post(srq.raw(), next, bad)),
                    Source::None => None,
                }
            };
            if outcome != Some(0) {
                log!(Error, "an RDMA device refused receive buffers, with error {}", outcome.unwrap_or(0));
            }
        }
    }

    #[inline]
    fn poll(inbox: &mut Inbox, completions: &mut Vec<Completion>) {
        poll_completions(&inbox.cq, completions);
    }

    fn request_event(inbox: &mut Inbox, _events_so_far: u32) {
        inbox.cq.request_event();
    }
}
