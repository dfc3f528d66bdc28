//! The part of `rdma/rdma_cma.h` that is used. All of it is in the library's first version.

#![allow(non_camel_case_types)]

use std::ffi::c_int;

use libc::{sockaddr, sockaddr_storage};
use ucx_ib::verbs::sys::*;

ucx_ib::c_layout! {
    const {
        RDMA_PS_TCP: u32 = 0x106;
        RDMA_CM_EVENT_ADDR_RESOLVED: u32 = 0;
        RDMA_CM_EVENT_ADDR_ERROR: u32 = 1;
        RDMA_CM_EVENT_ROUTE_RESOLVED: u32 = 2;
        RDMA_CM_EVENT_ROUTE_ERROR: u32 = 3;
        RDMA_CM_EVENT_CONNECT_REQUEST: u32 = 4;
        RDMA_CM_EVENT_CONNECT_ERROR: u32 = 6;
        RDMA_CM_EVENT_UNREACHABLE: u32 = 7;
        RDMA_CM_EVENT_REJECTED: u32 = 8;
        RDMA_CM_EVENT_ESTABLISHED: u32 = 9;
        RDMA_CM_EVENT_DISCONNECTED: u32 = 10;
        RDMA_CM_EVENT_DEVICE_REMOVAL: u32 = 11;
    }

    struct rdma_event_channel { fd: c_int, }

    struct rdma_cm_id {
        verbs: *mut ibv_context,
        channel: *mut rdma_event_channel,
        context: usize,
        qp: *mut ibv_qp,
        source as "route.addr.src_storage": sockaddr_storage,
        destination as "route.addr.dst_storage": sockaddr_storage,
        _rest_of_route: [u64; 7],
        ps: u32,
        port_num: u8,
    } + ..

    struct rdma_conn_param {
        private_data: *const u8,
        private_data_len: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        srq: u8,
        qp_num: u32,
    }

    struct rdma_cm_event {
        id: *mut rdma_cm_id,
        listen_id: *mut rdma_cm_id,
        event: u32,
        status: c_int,
        conn as "param.conn": rdma_conn_param,
    } + ..
}

#[link(name = "rdmacm")]
unsafe extern "C" {
    pub safe fn rdma_create_event_channel() -> *mut rdma_event_channel;
    pub fn rdma_destroy_event_channel(channel: *mut rdma_event_channel);
    pub fn rdma_get_cm_event(channel: *mut rdma_event_channel, event: *mut *mut rdma_cm_event) -> c_int;
    pub fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int;
    pub fn rdma_create_id(
        channel: *mut rdma_event_channel,
        id: *mut *mut rdma_cm_id,
        user: usize,
        space: u32,
    ) -> c_int;
    pub fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int;
    pub fn rdma_migrate_id(id: *mut rdma_cm_id, channel: *mut rdma_event_channel) -> c_int;
    pub fn rdma_bind_addr(id: *mut rdma_cm_id, address: *const sockaddr) -> c_int;
    pub fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int;
    pub fn rdma_resolve_addr(
        id: *mut rdma_cm_id,
        from: *const sockaddr,
        to: *const sockaddr,
        ms: c_int,
    ) -> c_int;
    pub fn rdma_resolve_route(id: *mut rdma_cm_id, ms: c_int) -> c_int;
    pub fn rdma_create_qp(id: *mut rdma_cm_id, pd: *mut ibv_pd, attributes: *mut ibv_qp_init_attr) -> c_int;
    pub fn rdma_destroy_qp(id: *mut rdma_cm_id);
    pub fn rdma_connect(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int;
    pub fn rdma_accept(id: *mut rdma_cm_id, parameters: *mut rdma_conn_param) -> c_int;
    pub fn rdma_reject(id: *mut rdma_cm_id, data: *const u8, length: u8) -> c_int;
}
