/* SPDX-License-Identifier: BSD-3-Clause */
/* Handles and callbacks. Programs include <ucp/api/ucp.h>. */
#ifndef UCP_API_UCP_DEF_H
#define UCP_API_UCP_DEF_H

#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucp/def.rs */

/** The room for the name of a context, worker or endpoint, with its NUL. */
#define UCP_ENTITY_NAME_MAX 32

/** Settings, from `ucp_config_read`. */
typedef struct ucp_config ucp_config_t;

/** The bytes by which a worker is reached. They may be copied and sent anywhere. */
typedef struct ucp_address ucp_address_t;

/** The devices, settings and mapped memory that workers share. */
typedef struct ucp_context *ucp_context_h;

/** Where messages arrive and operations make progress. */
typedef struct ucp_worker *ucp_worker_h;

/** A connection from one worker to another. */
typedef struct ucp_ep *ucp_ep_h;

/** A socket address on which a worker takes connections. */
typedef struct ucp_listener *ucp_listener_h;

/** A client that waits to be accepted or rejected. */
typedef struct ucp_conn_request *ucp_conn_request_h;

/** Local memory that is open to remote access. */
typedef struct ucp_mem *ucp_mem_h;

/** The right to access a peer's mapped memory. */
typedef struct ucp_rkey *ucp_rkey_h;

/** Local buffers, described for the kernels of a GPU. */
typedef struct ucp_device_local_mem_list *ucp_device_local_mem_list_h;

/** Peers' buffers, described for the kernels of a GPU. */
typedef struct ucp_device_remote_mem_list *ucp_device_remote_mem_list_h;

/** A message that a probe found. */
typedef struct ucp_recv_desc *ucp_tag_message_h;

/** What a receive matches a message by. */
typedef uint64_t ucp_tag_t;

/** How the elements of a buffer lie in memory. */
typedef uint64_t ucp_datatype_t;

/** What an endpoint promises when its peer fails. */
typedef enum {
    UCP_ERR_HANDLING_MODE_NONE = 0,
    /** Every request ends, with an error if need be, and the error handler runs. */
    UCP_ERR_HANDLING_MODE_PEER = 1,
    /** Operations go on by another route if theirs fails. Where there is none, as `UCP_ERR_HANDLING_MODE_PEER`. */
    UCP_ERR_HANDLING_MODE_FAILOVER = 2,
} ucp_err_handling_mode_t;

/** What wakes a sleeping worker. */
typedef enum ucp_wakeup_event_types {
    UCP_WAKEUP_RMA = 1 << 0,
    UCP_WAKEUP_AMO = 1 << 1,
    UCP_WAKEUP_TAG_SEND = 1 << 2,
    UCP_WAKEUP_TAG_RECV = 1 << 3,
    /** Any outgoing operation ends. */
    UCP_WAKEUP_TX = 1 << 10,
    /** Anything arrives. */
    UCP_WAKEUP_RX = 1 << 11,
    /** Only new events count, as with `EPOLLET`. */
    UCP_WAKEUP_EDGE = 1 << 16,
} ucp_wakeup_event_t;

/** The fields of `ucp_mem_attr_t` to fill. */
enum ucp_mem_attr_field {
    UCP_MEM_ATTR_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_ATTR_FIELD_LENGTH = 1 << 1,
    UCP_MEM_ATTR_FIELD_MEM_TYPE = 1 << 2,
};

/** The answer of `ucp_mem_query`. */
typedef struct ucp_mem_attr {
    uint64_t field_mask;
    void *address;
    size_t length;
    ucs_memory_type_t mem_type;
} ucp_mem_attr_t;

/** The envelope of a tagged message. */
typedef struct ucp_tag_recv_info {
    ucp_tag_t sender_tag;
    /** In bytes. */
    size_t length;
} ucp_tag_recv_info_t;

/** What comes with an active message. */
typedef struct ucp_am_recv_param {
    /** Bits of `ucp_am_recv_attr_t`. */
    uint64_t recv_attr;
    /** Leads back to the sender, if it passed `UCP_AM_SEND_FLAG_REPLY`. */
    ucp_ep_h reply_ep;
} ucp_am_recv_param_t;

/** Prepares the caller's part of a request when the library allocates it, and not when it is reused. */
typedef void (*ucp_request_init_callback_t)(void *request);

/** Undoes the init callback, before the library gives a request's memory back. */
typedef void (*ucp_request_cleanup_callback_t)(void *request);

/** An outgoing operation of the `_nb` family has ended. */
typedef void (*ucp_send_callback_t)(void *request, ucs_status_t status);

/** An outgoing operation, a flush or a close has ended. */
typedef void (*ucp_send_nbx_callback_t)(void *request, ucs_status_t status, void *user_data);

/** A tagged receive of the `_nb` family has ended. */
typedef void (*ucp_tag_recv_callback_t)(void *request, ucs_status_t status, ucp_tag_recv_info_t *info);

/** A tagged receive has ended. `tag_info` is valid if it succeeded. */
typedef void (*ucp_tag_recv_nbx_callback_t)(void *request, ucs_status_t status,
                                            const ucp_tag_recv_info_t *tag_info, void *user_data);

/** A stream receive of the `_nb` family has ended with `length` bytes. */
typedef void (*ucp_stream_recv_callback_t)(void *request, ucs_status_t status, size_t length);

/** A stream receive has ended with `length` bytes. */
typedef void (*ucp_stream_recv_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                               void *user_data);

/** The payload of an active message has been fetched. */
typedef void (*ucp_am_recv_data_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                                void *user_data);

/**
 * Handles an active message that has no header. Where `flags` has `UCP_CB_PARAM_FLAG_DATA`, returning
 * `UCS_INPROGRESS` keeps `data` until `ucp_am_data_release`.
 */
typedef ucs_status_t (*ucp_am_callback_t)(void *arg, void *data, size_t length, ucp_ep_h reply_ep,
                                          unsigned flags);

/**
 * Handles an active message. `header` lasts until the handler returns. So does `data`, unless `param` has
 * `UCP_AM_RECV_ATTR_FLAG_DATA` or `UCP_AM_RECV_ATTR_FLAG_RNDV` and the handler returns `UCS_INPROGRESS`.
 * A rendezvous that the handler neither fetches nor keeps is dropped, and its send ends with the
 * status that the handler returns.
 */
typedef ucs_status_t (*ucp_am_recv_callback_t)(void *arg, const void *header, size_t header_length,
                                               void *data, size_t length, const ucp_am_recv_param_t *param);

/** The peer of `ep` has failed or left. The endpoint is good for nothing but closing. */
typedef void (*ucp_err_handler_cb_t)(void *arg, ucp_ep_h ep, ucs_status_t status);

/** A listener has accepted a client and made `ep`, which the caller now owns. */
typedef void (*ucp_listener_accept_callback_t)(ucp_ep_h ep, void *arg);

/** A client wants to connect. Pass `conn_request` to `ucp_ep_create` or `ucp_listener_reject`, now or later. */
typedef void (*ucp_listener_conn_callback_t)(ucp_conn_request_h conn_request, void *arg);

/** An error callback with its argument. */
typedef struct ucp_err_handler {
    ucp_err_handler_cb_t cb;
    void *arg;
} ucp_err_handler_t;

/** A connection callback with its argument. */
typedef struct ucp_listener_conn_handler {
    ucp_listener_conn_callback_t cb;
    void *arg;
} ucp_listener_conn_handler_t;

/** How to make an endpoint. Name the peer by one of `address`, `sockaddr` and `conn_request`. */
typedef struct ucp_ep_params {
    /** Bits of `ucp_ep_params_field`. */
    uint64_t field_mask;
    /** The peer worker's address. */
    const ucp_address_t *address;
    ucp_err_handling_mode_t err_mode;
    ucp_err_handler_t err_handler;
    /** Comes back from `ucp_ep_query` and `ucp_stream_worker_poll`, and replaces the error handler's `arg`. */
    void *user_data;
    /** Bits of `ucp_ep_params_flags_field`. */
    unsigned flags;
    /** A listener's address; needs `UCP_EP_PARAMS_FLAGS_CLIENT_SERVER`. */
    ucs_sock_addr_t sockaddr;
    /** A client to accept. */
    ucp_conn_request_h conn_request;
    /** For logs and queries. */
    const char *name;
    /** The address that a client connects from. */
    ucs_sock_addr_t local_sockaddr;
} ucp_ep_params_t;

/** A transport that an endpoint uses. The strings last as long as the endpoint. */
typedef struct {
    const char *transport_name;
    const char *device_name;
} ucp_transport_entry_t;

/** The caller's room for the transports of an endpoint. */
typedef struct {
    ucp_transport_entry_t *entries;
    /** In: how many entries fit. Out: how many were written. */
    unsigned num_entries;
    /** The caller's `sizeof(ucp_transport_entry_t)`. */
    size_t entry_size;
} ucp_transports_t;

/* End of the generated part. */

/** The address and the key of a put or get whose scatter-gather list has its own. */
#define UCP_REMOTE_ADDR_INVALID UINT64_MAX
#define UCP_RKEY_INVALID NULL

END_C_DECLS

#endif
