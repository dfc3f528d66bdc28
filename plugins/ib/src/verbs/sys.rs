//! The part of `infiniband/verbs.h` that is used. All of its functions are in rdma-core 17.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

crate::c_layout! {
    const {
        IBV_TRANSPORT_IB: c_int = 0;
        IBV_TRANSPORT_UNSPECIFIED: c_int = 4;
        IBV_ATOMIC_NONE: u32 = 0;
        IBV_FORK_UNNEEDED: u32 = 2;
        IBV_PORT_ACTIVE: u32 = 4;
        IBV_EVENT_QP_FATAL: u32 = 1;
        IBV_EVENT_DEVICE_FATAL: u32 = 8;
        IBV_EVENT_PORT_ACTIVE: u32 = 9;
        IBV_EVENT_PORT_ERR: u32 = 10;
        IBV_LINK_LAYER_ETHERNET: u8 = 2;
        IBV_QPF_GRH_REQUIRED: u8 = 1;
        IBV_MTU_256: u32 = 1;

        IBV_ACCESS_LOCAL_WRITE: u32 = 1;
        IBV_ACCESS_REMOTE_WRITE: u32 = 1 << 1;
        IBV_ACCESS_REMOTE_READ: u32 = 1 << 2;
        IBV_ACCESS_REMOTE_ATOMIC: u32 = 1 << 3;
        IBV_ACCESS_RELAXED_ORDERING: u32 = 1 << 20;

        IBV_QPT_RC: u32 = 2;
        IBV_QPT_UD: u32 = 4;
        IBV_QPT_DRIVER: u32 = 0xff;
        IBV_QP_INIT_ATTR_PD: u32 = 1;
        IBV_QPS_INIT: u32 = 1;
        IBV_QPS_RTR: u32 = 2;
        IBV_QPS_RTS: u32 = 3;
        IBV_QPS_ERR: u32 = 6;

        IBV_QP_STATE: c_int = 1;
        IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
        IBV_QP_PKEY_INDEX: c_int = 1 << 4;
        IBV_QP_PORT: c_int = 1 << 5;
        IBV_QP_QKEY: c_int = 1 << 6;
        IBV_QP_AV: c_int = 1 << 7;
        IBV_QP_PATH_MTU: c_int = 1 << 8;
        IBV_QP_TIMEOUT: c_int = 1 << 9;
        IBV_QP_RETRY_CNT: c_int = 1 << 10;
        IBV_QP_RNR_RETRY: c_int = 1 << 11;
        IBV_QP_RQ_PSN: c_int = 1 << 12;
        IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
        IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
        IBV_QP_SQ_PSN: c_int = 1 << 16;
        IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
        IBV_QP_DEST_QPN: c_int = 1 << 20;

        IBV_WR_RDMA_WRITE: u32 = 0;
        IBV_WR_SEND: u32 = 2;
        IBV_WR_RDMA_READ: u32 = 4;
        IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
        IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
        IBV_SEND_SIGNALED: u32 = 1 << 1;
        IBV_SEND_INLINE: u32 = 1 << 3;

        IBV_WC_SUCCESS: u32 = 0;
        IBV_WC_WR_FLUSH_ERR: u32 = 5;
        IBV_WC_REM_ACCESS_ERR: u32 = 10;
        IBV_WC_RETRY_EXC_ERR: u32 = 12;
    }

    struct ibv_device {
        _ops: [usize; 2],
        node_type: c_int,
        transport_type: c_int,
        name: [c_char; 64],
        dev_name: [c_char; 64],
        dev_path: [c_char; 256],
        ibdev_path: [c_char; 256],
    }

    struct ibv_context {
        device: *mut ibv_device,
        _a: [usize; 11],
        poll_cq as "ops.poll_cq": Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq as "ops.req_notify_cq": Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _b: [usize; 7],
        post_srq_recv as "ops.post_srq_recv": Option<Post<ibv_srq, ibv_recv_wr>>,
        _c: [usize; 4],
        post_send as "ops.post_send": Option<Post<ibv_qp, ibv_send_wr>>,
        post_recv as "ops.post_recv": Option<Post<ibv_qp, ibv_recv_wr>>,
        _d: [usize; 5],
        cmd_fd: c_int,
        async_fd: c_int,
        _e: c_int,
        mutex: libc::pthread_mutex_t,
        abi_compat: usize,
    }

    struct ibv_device_attr {
        fw_ver: [u8; 64],
        _a: [u64; 4],
        vendor_id: u32,
        vendor_part_id: u32,
        _b: [u32; 2],
        max_qp_wr: c_int,
        _c: [u32; 4],
        max_cqe: c_int,
        _d: [u32; 2],
        max_qp_rd_atom: c_int,
        _e: [u32; 2],
        max_qp_init_rd_atom: c_int,
        _f: u32,
        atomic_cap: u32,
        _g: [u32; 11],
        max_srq: c_int,
        max_srq_wr: c_int,
        _h: [u8; 7],
        phys_port_cnt: u8,
    }

    struct ibv_port_attr {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        port_cap_flags: u32,
        max_msg_sz: u32,
        _a: [u32; 2],
        pkey_tbl_len: u16,
        lid: u16,
        _b: [u8; 7],
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer: u8,
        flags: u8,
        _reserved: [u8; 32],
    } + ..

    struct ibv_async_event { element: Element, event_type: u32, }

    struct ibv_pd { context: *mut ibv_context, } + ..
    struct ibv_ah { context: *mut ibv_context, } + ..
    struct ibv_cq { context: *mut ibv_context, } + ..
    struct ibv_srq { context: *mut ibv_context, } + ..
    struct ibv_comp_channel { context: *mut ibv_context, fd: c_int, } + ..
    struct ibv_qp { context: *mut ibv_context, _a: [usize; 5], handle: u32, qp_num: u32, } + ..
    struct ibv_mr { _a: [usize; 4], handle: u32, lkey: u32, rkey: u32, }

    struct ibv_ah_attr {
        _aligned: [u64; 0],
        dgid as "grh.dgid": [u8; 16],
        flow_label as "grh.flow_label": u32,
        sgid_index as "grh.sgid_index": u8,
        hop_limit as "grh.hop_limit": u8,
        traffic_class as "grh.traffic_class": u8,
        _padding: u8,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }

    struct ibv_srq_init_attr {
        srq_context: *mut c_void,
        max_wr as "attr.max_wr": u32,
        max_sge as "attr.max_sge": u32,
        srq_limit as "attr.srq_limit": u32,
    }

    struct ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    struct ibv_qp_init_attr {
        qp_context: *mut c_void,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        cap: ibv_qp_cap,
        qp_type: u32,
        sq_sig_all: c_int,
    }

    struct ibv_qp_init_attr_ex {
        qp_context: *mut c_void,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        cap: ibv_qp_cap,
        qp_type: u32,
        sq_sig_all: c_int,
        comp_mask: u32,
        pd: *mut ibv_pd,
        _a: [u64; 7],
        send_ops_flags: u64,
        _rest: [u64; 8],
    } + ..

    struct ibv_qp_attr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr,
        pkey_index: u16,
        _a: [u8; 4],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _b: [u8; 2],
        rate_limit: u32,
    }

    struct ibv_sge { addr: u64, length: u32, lkey: u32, }

    struct ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int, }

    struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: Target,
        _rest: [u64; 7],
    }

    struct RdmaTarget as "__typeof__(((struct ibv_send_wr *)0)->wr.rdma)" { remote_addr: u64, rkey: u32, }

    struct AtomicTarget as "__typeof__(((struct ibv_send_wr *)0)->wr.atomic)" {
        remote_addr: u64,
        compare_add: u64,
        swap: u64,
        rkey: u32,
    }

    struct DatagramTarget as "__typeof__(((struct ibv_send_wr *)0)->wr.ud)" {
        ah: *mut ibv_ah,
        remote_qpn: u32,
        remote_qkey: u32,
    }

    struct ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        _rest: [u32; 4],
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union Target {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
    pub ud: DatagramTarget,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union Element {
    pub qp: *mut ibv_qp,
    pub port_num: c_int,
}

pub type Post<Queue, Request> = unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int;

#[link(name = "ibverbs")]
unsafe extern "C" {
    pub safe fn ibv_fork_init() -> c_int;
    pub fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
    pub fn ibv_free_device_list(list: *mut *mut ibv_device);
    pub fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
    pub fn ibv_close_device(context: *mut ibv_context) -> c_int;
    pub fn ibv_query_device(context: *mut ibv_context, attributes: *mut ibv_device_attr) -> c_int;
    pub fn ibv_query_port(context: *mut ibv_context, port: u8, attributes: *mut ibv_port_attr) -> c_int;
    pub fn ibv_query_gid(context: *mut ibv_context, port: u8, index: c_int, gid: *mut [u64; 2]) -> c_int;
    pub fn ibv_query_pkey(context: *mut ibv_context, port: u8, index: c_int, key: *mut u16) -> c_int;
    pub fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int;
    pub fn ibv_ack_async_event(event: *mut ibv_async_event);
    pub fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
    pub fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
    pub fn ibv_reg_mr(pd: *mut ibv_pd, address: *mut c_void, length: usize, access: u32) -> *mut ibv_mr;
    pub fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
    pub fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
    pub fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
    pub fn ibv_create_cq(
        context: *mut ibv_context,
        entries: c_int,
        user: *mut c_void,
        channel: *mut ibv_comp_channel,
        vector: c_int,
    ) -> *mut ibv_cq;
    pub fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;
    pub fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel,
        cq: *mut *mut ibv_cq,
        user: *mut *mut c_void,
    ) -> c_int;
    pub fn ibv_ack_cq_events(cq: *mut ibv_cq, count: u32);
    pub fn ibv_create_srq(pd: *mut ibv_pd, attributes: *mut ibv_srq_init_attr) -> *mut ibv_srq;
    pub fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int;
    pub fn ibv_create_qp(pd: *mut ibv_pd, attributes: *mut ibv_qp_init_attr) -> *mut ibv_qp;
    pub fn ibv_modify_qp(qp: *mut ibv_qp, attributes: *mut ibv_qp_attr, mask: c_int) -> c_int;
    pub fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
    pub fn ibv_create_ah(pd: *mut ibv_pd, attributes: *mut ibv_ah_attr) -> *mut ibv_ah;
    pub fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int;
}
