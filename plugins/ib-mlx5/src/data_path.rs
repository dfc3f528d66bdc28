//! Makes queues through verbs, and takes their rings over from the provider.

use std::ffi::c_int;
use std::{io, mem};

use ucx_ib::hca::{DataPath, Source};
use ucx_ib::nic::{Completion, Fault, QueueInfo, Role, Span, Work};
use ucx_ib::verbs::sys::*;
use ucx_ib::verbs::{Object, QpPlan, Resource, Shared, failure};
use ucx_plugin_api::{Result, fail};

use crate::receive::{Inbox, Order, ReceiveRing};
use crate::send::{Register, SendRing};
use crate::sys::*;

pub struct DirectVerbs {
    pd: Shared<ibv_pd>,
    /// The same domain. The queues made from it get a doorbell register of their own, if one was to be had.
    sending_pd: Shared<ibv_pd>,
    register: Register,
    paths: Vec<mlx5_wqe_av>,
}

/// One of the calls that lie before a context, if its provider has that call.
///
/// # Safety
/// The context is live, and `F` is the pointer type of the call at that distance.
unsafe fn optional_call<F>(context: *mut ibv_context, distance: usize) -> Option<F> {
    // SAFETY: an extended context is the end of a table whose size comes just before it.
    unsafe {
        let word = |distance| context.byte_sub(distance).cast::<usize>().read();
        let present =
            (*context).abi_compat == usize::MAX && word(TABLE_SIZE) >= distance + size_of::<ibv_context>();
        present.then(|| word(distance)).filter(|&call| call != 0).map(|call| mem::transmute_copy(&call))
    }
}

impl Resource for ibv_td {
    unsafe fn destroy(raw: *mut Self) {
        // SAFETY: as the caller promises, and the type is the header's.
        unsafe {
            optional_call::<unsafe extern "C" fn(*mut Self) -> c_int>((*raw).context, DEALLOC_TD)
                .map(|f| f(raw))
        };
    }
}

fn with_own_register(pd: &Shared<ibv_pd>) -> Option<Shared<ibv_pd>> {
    type Make<Attributes, T> = unsafe extern "C" fn(*mut ibv_context, *mut Attributes) -> *mut T;
    let context = pd.context();
    // SAFETY: the types are the header's, and each new object keeps what it was made from.
    unsafe {
        let make_td: Make<ibv_td_init_attr, ibv_td> = optional_call(context, ALLOC_TD)?;
        let make_pd: Make<ibv_parent_domain_init_attr, ibv_pd> = optional_call(context, ALLOC_PARENT_DOMAIN)?;
        let td =
            Object::adopt(make_td(context, &mut Default::default()), "make a thread domain", [pd.clone()])
                .ok()?;
        let mut attributes = ibv_parent_domain_init_attr { pd: pd.raw(), td: td.raw(), ..Default::default() };
        Object::adopt(make_pd(context, &mut attributes), "make a parent domain", [td]).ok()
    }
}

/// Asks the provider for an object's rings. `select` names the object and the place for the answer.
fn expose<T: Default>(kind: u64, select: impl FnOnce(*mut T) -> mlx5dv_obj) -> Result<T> {
    let mut answer = T::default();
    // SAFETY: every caller pairs `kind` with a live object of that kind.
    match unsafe { mlx5dv_init_obj(&mut select(&mut answer), kind) } {
        0 => Ok(answer),
        code => Err(failure("reach the rings of an mlx5 queue", io::Error::from_raw_os_error(code))),
    }
}

fn expose_qp(qp: &Shared<ibv_qp>) -> Result<mlx5dv_qp> {
    expose(MLX5DV_OBJ_QP, |qp_out| mlx5dv_obj { qp: qp.raw(), qp_out, ..Default::default() })
}

fn create_dynamic(
    pd: &Shared<ibv_pd>,
    plan: &mut QpPlan<'_>,
    dc_type: u32,
    key: u32,
) -> Result<Shared<ibv_qp>> {
    let mut attributes = plan.driver_attributes(pd);
    if dc_type != MLX5DV_DCTYPE_DCT {
        attributes.srq = std::ptr::null_mut();
    }
    let comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
    let mut extra =
        mlx5dv_qp_init_attr { comp_mask, dc_type, dct_access_key: key.into(), ..Default::default() };
    let parents = plan.parents(pd);
    // SAFETY: all that the attributes point to is among the parents.
    let qp = unsafe {
        let raw = mlx5dv_create_qp(pd.context(), &mut attributes, &mut extra);
        Object::adopt(raw, "make a dynamically connected queue", parents)
    };
    plan.capacity = attributes.cap;
    qp
}

impl DataPath for DirectVerbs {
    type Sender = SendRing;
    type Inbox = Inbox;

    fn new(pd: &Shared<ibv_pd>) -> Result<Self> {
        let own = with_own_register(pd);
        let register = Register { is_exclusive: own.is_some(), second_half: false };
        Ok(Self {
            pd: pd.clone(),
            sending_pd: own.unwrap_or_else(|| pd.clone()),
            register,
            paths: Vec::new(),
        })
    }

    fn create_qp(&mut self, plan: &mut QpPlan<'_>, role: Role) -> Result<Shared<ibv_qp>> {
        match role {
            Role::Initiator => create_dynamic(&self.sending_pd, plan, MLX5DV_DCTYPE_DCI, 0),
            _ => plan.create(&self.sending_pd),
        }
    }

    fn create_target(&mut self, plan: &mut QpPlan<'_>, key: u32) -> Result<Shared<ibv_qp>> {
        create_dynamic(&self.pd, plan, MLX5DV_DCTYPE_DCT, key)
    }

    fn sender(&mut self, qp: &Shared<ibv_qp>, role: Role, info: &QueueInfo) -> Result<SendRing> {
        // SAFETY: the description is the pair's, and a pair gets one sender.
        unsafe { SendRing::new(qp, expose_qp(qp)?, role, info) }
    }

    fn inbox(&mut self, cq: &Shared<ibv_cq>, source: Source) -> Result<Inbox> {
        let queue: mlx5dv_cq =
            expose(MLX5DV_OBJ_CQ, |cq_out| mlx5dv_obj { cq: cq.raw(), cq_out, ..Default::default() })?;
        if !queue.cqe_cnt.is_power_of_two() || !matches!(queue.cqe_size, 64 | 128) {
            fail!(
                UNSUPPORTED,
                "the mlx5 completion queue has {} entries of {} bytes",
                queue.cqe_cnt,
                queue.cqe_size
            );
        }
        let ring = match &source {
            Source::Own(qp) => {
                let mlx5dv_qp { rq_buf, rq_stride, rq_count: count, dbrec, .. } = expose_qp(qp)?;
                Some(ReceiveRing::new(
                    rq_buf,
                    rq_stride,
                    dbrec.wrapping_add(MLX5_RCV_DBR),
                    Order::Cyclic { count },
                ))
            }
            Source::Shared(srq) => {
                let mlx5dv_srq { buf, stride, dbrec, head, tail, .. } = expose(MLX5DV_OBJ_SRQ, |srq_out| {
                    mlx5dv_obj { srq: srq.raw(), srq_out, ..Default::default() }
                })?;
                Some(ReceiveRing::new(
                    buf,
                    stride,
                    dbrec,
                    Order::Linked { head: head as u16, tail: tail as u16 },
                ))
            }
            Source::None => None,
        };
        // SAFETY: the descriptions are those of these objects, which get one inbox.
        Ok(unsafe { Inbox::new(cq, queue, source, ring) })
    }

    fn add_path(&mut self, handle: Shared<ibv_ah>) -> Result<()> {
        let exposed: mlx5dv_ah =
            expose(MLX5DV_OBJ_AH, |ah_out| mlx5dv_obj { ah: handle.raw(), ah_out, ..Default::default() })?;
        // SAFETY: the vector, if there is one, lives in the handle. A copy of it needs the handle no more.
        let Some(&vector) = (unsafe { exposed.av.as_ref() }) else {
            fail!(UNSUPPORTED, "this libmlx5 does not expose address handles")
        };
        self.paths.push(vector);
        Ok(())
    }

    #[inline(always)]
    unsafe fn post(&mut self, sender: &mut SendRing, batch: &[Work]) -> Result<(), Fault> {
        // SAFETY: as the caller promises.
        unsafe { sender.post(batch, &self.paths, &mut self.register) };
        Ok(())
    }

    unsafe fn receive(inbox: &mut Inbox, slots: &[(u32, Span)]) {
        // SAFETY: as the caller promises.
        unsafe { inbox.receive(slots) }
    }

    #[inline]
    fn poll(inbox: &mut Inbox, completions: &mut Vec<Completion>) {
        inbox.poll(completions);
    }

    fn request_event(inbox: &mut Inbox, events_so_far: u32) {
        inbox.request_event(events_so_far);
    }
}
