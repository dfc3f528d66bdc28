//! Handles and callbacks.

use std::ffi::{c_char, c_uint, c_void};

use crate::{Status, ucs_memory_type_t, ucs_sock_addr_t};

opaque!(
    ucp_address,
    ucp_config,
    ucp_conn_request,
    ucp_context,
    ucp_device_local_mem_list,
    ucp_device_remote_mem_list,
    ucp_ep,
    ucp_listener,
    ucp_mem,
    ucp_recv_desc,
    ucp_rkey,
    ucp_worker,
);

/// The room for the name of a context, worker or endpoint, with its NUL.
pub const UCP_ENTITY_NAME_MAX: usize = 32;

/// Settings, from `ucp_config_read`.
pub type ucp_config_t = ucp_config;

/// The bytes by which a worker is reached. They may be copied and sent anywhere.
pub type ucp_address_t = ucp_address;

/// The devices, settings and mapped memory that workers share.
pub type ucp_context_h = *mut ucp_context;

/// Where messages arrive and operations make progress.
pub type ucp_worker_h = *mut ucp_worker;

/// A connection from one worker to another.
pub type ucp_ep_h = *mut ucp_ep;

/// A socket address on which a worker takes connections.
pub type ucp_listener_h = *mut ucp_listener;

/// A client that waits to be accepted or rejected.
pub type ucp_conn_request_h = *mut ucp_conn_request;

/// Local memory that is open to remote access.
pub type ucp_mem_h = *mut ucp_mem;

/// The right to access a peer's mapped memory.
pub type ucp_rkey_h = *mut ucp_rkey;

/// Local buffers, described for the kernels of a GPU.
pub type ucp_device_local_mem_list_h = *mut ucp_device_local_mem_list;

/// Peers' buffers, described for the kernels of a GPU.
pub type ucp_device_remote_mem_list_h = *mut ucp_device_remote_mem_list;

/// A message that a probe found.
pub type ucp_tag_message_h = *mut ucp_recv_desc;

/// What a receive matches a message by.
pub type ucp_tag_t = u64;

/// How the elements of a buffer lie in memory.
pub type ucp_datatype_t = u64;

enums! {
    /// What an endpoint promises when its peer fails.
    typedef ucp_err_handling_mode_t: c_uint {
        UCP_ERR_HANDLING_MODE_NONE = 0,
        /// Every request ends, with an error if need be, and the error handler runs.
        UCP_ERR_HANDLING_MODE_PEER = 1,
        /// Operations go on by another route if theirs fails. Where there is none, as `UCP_ERR_HANDLING_MODE_PEER`.
        UCP_ERR_HANDLING_MODE_FAILOVER = 2,
    }

    /// What wakes a sleeping worker.
    #[doc(alias = "ucp_wakeup_event_types")]
    typedef ucp_wakeup_event_t: c_uint {
        UCP_WAKEUP_RMA = 1 << 0,
        UCP_WAKEUP_AMO = 1 << 1,
        UCP_WAKEUP_TAG_SEND = 1 << 2,
        UCP_WAKEUP_TAG_RECV = 1 << 3,
        /// Any outgoing operation ends.
        UCP_WAKEUP_TX = 1 << 10,
        /// Anything arrives.
        UCP_WAKEUP_RX = 1 << 11,
        /// Only new events count, as with `EPOLLET`.
        UCP_WAKEUP_EDGE = 1 << 16,
    }

    /// The fields of `ucp_mem_attr_t` to fill.
    enum ucp_mem_attr_field: u64 {
        UCP_MEM_ATTR_FIELD_ADDRESS = 1 << 0,
        UCP_MEM_ATTR_FIELD_LENGTH = 1 << 1,
        UCP_MEM_ATTR_FIELD_MEM_TYPE = 1 << 2,
    }
}

/// The answer of `ucp_mem_query`.
#[doc(alias = "ucp_mem_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_mem_attr_t {
    pub field_mask: u64,
    pub address: *mut c_void,
    pub length: usize,
    pub mem_type: ucs_memory_type_t,
}

/// The envelope of a tagged message.
#[doc(alias = "ucp_tag_recv_info")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_tag_recv_info_t {
    pub sender_tag: ucp_tag_t,
    /// In bytes.
    pub length: usize,
}

/// What comes with an active message.
#[doc(alias = "ucp_am_recv_param")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_am_recv_param_t {
    /// Bits of `ucp_am_recv_attr_t`.
    pub recv_attr: u64,
    /// Leads back to the sender, if it passed `UCP_AM_SEND_FLAG_REPLY`.
    pub reply_ep: ucp_ep_h,
}

/// Prepares the caller's part of a request when the library allocates it, and not when it is reused.
pub type ucp_request_init_callback_t = Option<unsafe extern "C" fn(request: *mut c_void)>;

/// Undoes the init callback, before the library gives a request's memory back.
pub type ucp_request_cleanup_callback_t = Option<unsafe extern "C" fn(request: *mut c_void)>;

/// An outgoing operation of the `_nb` family has ended.
pub type ucp_send_callback_t = Option<unsafe extern "C" fn(request: *mut c_void, status: Status)>;

/// An outgoing operation, a flush or a close has ended.
pub type ucp_send_nbx_callback_t =
    Option<unsafe extern "C" fn(request: *mut c_void, status: Status, user_data: *mut c_void)>;

/// A tagged receive of the `_nb` family has ended.
pub type ucp_tag_recv_callback_t =
    Option<unsafe extern "C" fn(request: *mut c_void, status: Status, info: *mut ucp_tag_recv_info_t)>;

/// A tagged receive has ended. `tag_info` is valid if it succeeded.
pub type ucp_tag_recv_nbx_callback_t = Option<
    unsafe extern "C" fn(
        request: *mut c_void,
        status: Status,
        tag_info: *const ucp_tag_recv_info_t,
        user_data: *mut c_void,
    ),
>;

/// A stream receive of the `_nb` family has ended with `length` bytes.
pub type ucp_stream_recv_callback_t =
    Option<unsafe extern "C" fn(request: *mut c_void, status: Status, length: usize)>;

/// A stream receive has ended with `length` bytes.
pub type ucp_stream_recv_nbx_callback_t =
    Option<unsafe extern "C" fn(request: *mut c_void, status: Status, length: usize, user_data: *mut c_void)>;

/// The payload of an active message has been fetched.
pub type ucp_am_recv_data_nbx_callback_t =
    Option<unsafe extern "C" fn(request: *mut c_void, status: Status, length: usize, user_data: *mut c_void)>;

/// Handles an active message that has no header. Where `flags` has `UCP_CB_PARAM_FLAG_DATA`, returning
/// `UCS_INPROGRESS` keeps `data` until `ucp_am_data_release`.
pub type ucp_am_callback_t = Option<
    unsafe extern "C" fn(
        arg: *mut c_void,
        data: *mut c_void,
        length: usize,
        reply_ep: ucp_ep_h,
        flags: c_uint,
    ) -> Status,
>;

/// Handles an active message. `header` lasts until the handler returns. So does `data`, unless `param` has
/// `UCP_AM_RECV_ATTR_FLAG_DATA` or `UCP_AM_RECV_ATTR_FLAG_RNDV` and the handler returns `UCS_INPROGRESS`.
/// A rendezvous that the handler neither fetches nor keeps is dropped, and its send ends with the
/// status that the handler returns.
pub type ucp_am_recv_callback_t = Option<
    unsafe extern "C" fn(
        arg: *mut c_void,
        header: *const c_void,
        header_length: usize,
        data: *mut c_void,
        length: usize,
        param: *const ucp_am_recv_param_t,
    ) -> Status,
>;

/// The peer of `ep` has failed or left. The endpoint is good for nothing but closing.
pub type ucp_err_handler_cb_t = Option<unsafe extern "C" fn(arg: *mut c_void, ep: ucp_ep_h, status: Status)>;

/// A listener has accepted a client and made `ep`, which the caller now owns.
pub type ucp_listener_accept_callback_t = Option<unsafe extern "C" fn(ep: ucp_ep_h, arg: *mut c_void)>;

/// A client wants to connect. Pass `conn_request` to `ucp_ep_create` or `ucp_listener_reject`, now or later.
pub type ucp_listener_conn_callback_t =
    Option<unsafe extern "C" fn(conn_request: ucp_conn_request_h, arg: *mut c_void)>;

/// An error callback with its argument.
#[doc(alias = "ucp_err_handler")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_err_handler_t {
    pub cb: ucp_err_handler_cb_t,
    pub arg: *mut c_void,
}

/// A connection callback with its argument.
#[doc(alias = "ucp_listener_conn_handler")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_listener_conn_handler_t {
    pub cb: ucp_listener_conn_callback_t,
    pub arg: *mut c_void,
}

/// How to make an endpoint. Name the peer by one of `address`, `sockaddr` and `conn_request`.
#[doc(alias = "ucp_ep_params")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_ep_params_t {
    /// Bits of `ucp_ep_params_field`.
    pub field_mask: u64,
    /// The peer worker's address.
    pub address: *const ucp_address_t,
    pub err_mode: ucp_err_handling_mode_t,
    pub err_handler: ucp_err_handler_t,
    /// Comes back from `ucp_ep_query` and `ucp_stream_worker_poll`, and replaces the error handler's `arg`.
    pub user_data: *mut c_void,
    /// Bits of `ucp_ep_params_flags_field`.
    pub flags: c_uint,
    /// A listener's address; needs `UCP_EP_PARAMS_FLAGS_CLIENT_SERVER`.
    pub sockaddr: ucs_sock_addr_t,
    /// A client to accept.
    pub conn_request: ucp_conn_request_h,
    /// For logs and queries.
    pub name: *const c_char,
    /// The address that a client connects from.
    pub local_sockaddr: ucs_sock_addr_t,
}

/// A transport that an endpoint uses. The strings last as long as the endpoint.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_transport_entry_t {
    pub transport_name: *const c_char,
    pub device_name: *const c_char,
}

/// The caller's room for the transports of an endpoint.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_transports_t {
    pub entries: *mut ucp_transport_entry_t,
    /// In: how many entries fit. Out: how many were written.
    pub num_entries: c_uint,
    /// The caller's `sizeof(ucp_transport_entry_t)`.
    pub entry_size: usize,
}
