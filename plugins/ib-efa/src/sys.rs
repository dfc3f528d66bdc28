//! The part of `infiniband/efadv.h` that is used, and the calls of `verbs.h` that build a request piece by piece.

#![allow(non_camel_case_types)]

use std::ffi::c_int;

use ucx_ib::verbs::sys::*;

/// Headers before rdma-core 46 lack it, and their library never reports it.
pub const EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE: u32 = 1 << 3;

ucx_ib::c_layout! {
    const {
        EFADV_QP_DRIVER_TYPE_SRD: u32 = 0;
        EFADV_DEVICE_ATTR_CAPS_RDMA_READ: u32 = 1;
        EFADV_DEVICE_ATTR_CAPS_RNR_RETRY: u32 = 1 << 1;

        IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
        IBV_QP_EX_WITH_RDMA_WRITE: u64 = 1;
        IBV_QP_EX_WITH_SEND: u64 = 1 << 2;
        IBV_QP_EX_WITH_RDMA_READ: u64 = 1 << 4;

        IBV_WC_RNR_RETRY_EXC_ERR: u32 = 13;
        IBV_WC_REM_INV_RD_REQ_ERR: u32 = 15;
        IBV_WC_REM_ABORT_ERR: u32 = 16;
        IBV_WC_RESP_TIMEOUT_ERR: u32 = 20;
    }

    struct efadv_device_attr {
        comp_mask: u64,
        max_sq_wr: u32,
        max_rq_wr: u32,
        max_sq_sge: u16,
        max_rq_sge: u16,
        inline_buf_size: u16,
        _a: u16,
        device_caps: u32,
        max_rdma_size: u32,
    } + ..

    struct efadv_qp_init_attr { comp_mask: u64, driver_qp_type: u32, _a: u32, } + ..

    struct ibv_qp_ex {
        _a: [usize; 8],
        mutex as "qp_base.mutex": libc::pthread_mutex_t,
        cond as "qp_base.cond": libc::pthread_cond_t,
        _b: u64,
        comp_mask: u64,
        wr_id: u64,
        wr_flags: u32,
        _c: [usize; 4],
        wr_rdma_read: Option<Access>,
        wr_rdma_write: Option<Access>,
        _d: [usize; 5],
        wr_set_ud_addr: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *mut ibv_ah, u32, u32)>,
        _e: [usize; 4],
        wr_set_sge_list: Option<unsafe extern "C" fn(*mut ibv_qp_ex, usize, *const ibv_sge)>,
        wr_start: Option<unsafe extern "C" fn(*mut ibv_qp_ex)>,
        wr_complete: Option<unsafe extern "C" fn(*mut ibv_qp_ex) -> c_int>,
    } + ..
}

/// Begins a read or a write, given the remote key and address.
pub type Access = unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64);

#[link(name = "efa")]
unsafe extern "C" {
    pub fn efadv_query_device(
        context: *mut ibv_context,
        attributes: *mut efadv_device_attr,
        size: u32,
    ) -> c_int;
    pub fn efadv_create_qp_ex(
        context: *mut ibv_context,
        attributes: *mut ibv_qp_init_attr_ex,
        extra: *mut efadv_qp_init_attr,
        size: u32,
    ) -> *mut ibv_qp;
}

#[link(name = "ibverbs")]
unsafe extern "C" {
    pub fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex;
}
