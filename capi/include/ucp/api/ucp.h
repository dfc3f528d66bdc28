/* SPDX-License-Identifier: BSD-3-Clause */
/* UCP: tagged messages, active messages, streams, remote memory access and atomics. */
#ifndef UCP_API_UCP_H
#define UCP_API_UCP_H

#include <stdio.h>
#include <sys/types.h>
#include <ucp/api/ucp_compat.h>
#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_version.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/thread_mode.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucp/ */

/** Options of a handler. */
enum ucp_am_cb_flags {
    /** Each message is delivered in one call. */
    UCP_AM_FLAG_WHOLE_MSG = 1 << 0,
    /** The handler may keep the payload of every message. */
    UCP_AM_FLAG_PERSISTENT_DATA = 1 << 1,
};

/** Options of a send. */
enum ucp_send_am_flags {
    /** The handler gets an endpoint that leads back. */
    UCP_AM_SEND_FLAG_REPLY = 1 << 0,
    /** The payload travels with the header, whatever its size. */
    UCP_AM_SEND_FLAG_EAGER = 1 << 1,
    /** The receiver fetches the payload, whatever its size. */
    UCP_AM_SEND_FLAG_RNDV = 1 << 2,
    /** The header may be reused as soon as the call returns. */
    UCP_AM_SEND_FLAG_COPY_HEADER = 1 << 3,
    UCP_AM_SEND_REPLY = UCP_AM_SEND_FLAG_REPLY,
};

/** The `flags` of a `ucp_am_callback_t`. */
enum ucp_cb_param_flags {
    /** The handler may keep the payload. */
    UCP_CB_PARAM_FLAG_DATA = 1 << 0,
};

/** What a handler is told about a message. */
typedef enum {
    /** `reply_ep` is set. */
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = 1 << 0,
    /** The handler may keep the payload. */
    UCP_AM_RECV_ATTR_FLAG_DATA = 1 << 16,
    /** `data` is not the payload, but a descriptor for `ucp_am_recv_data_nbx`. */
    UCP_AM_RECV_ATTR_FLAG_RNDV = 1 << 17,
} ucp_am_recv_attr_t;

/** The fields of `ucp_am_handler_param_t` that are set. */
enum ucp_am_handler_param_field {
    UCP_AM_HANDLER_PARAM_FIELD_ID = 1 << 0,
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = 1 << 1,
    UCP_AM_HANDLER_PARAM_FIELD_CB = 1 << 2,
    UCP_AM_HANDLER_PARAM_FIELD_ARG = 1 << 3,
};

/** The handler for one id. */
typedef struct ucp_am_handler_param {
    /** Bits of `ucp_am_handler_param_field`. */
    uint64_t field_mask;
    /** From 0 to 65535. Required. */
    unsigned id;
    /** Bits of `ucp_am_cb_flags`. */
    uint32_t flags;
    /** Required; NULL removes the handler. */
    ucp_am_recv_callback_t cb;
    /** The first argument of `cb`. */
    void *arg;
} ucp_am_handler_param_t;

/** The fields of `ucp_params_t` that are set. */
enum ucp_params_field {
    UCP_PARAM_FIELD_FEATURES = 1 << 0,
    UCP_PARAM_FIELD_REQUEST_SIZE = 1 << 1,
    UCP_PARAM_FIELD_REQUEST_INIT = 1 << 2,
    UCP_PARAM_FIELD_REQUEST_CLEANUP = 1 << 3,
    UCP_PARAM_FIELD_TAG_SENDER_MASK = 1 << 4,
    UCP_PARAM_FIELD_MT_WORKERS_SHARED = 1 << 5,
    UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = 1 << 6,
    UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = 1 << 7,
    UCP_PARAM_FIELD_NAME = 1 << 8,
    UCP_PARAM_FIELD_NODE_LOCAL_ID = 1 << 9,
};

/** The families of calls that a context is made for. */
enum ucp_feature {
    /** Tagged messages. */
    UCP_FEATURE_TAG = 1 << 0,
    /** Put and get. */
    UCP_FEATURE_RMA = 1 << 1,
    /** Atomics on 32 bits. */
    UCP_FEATURE_AMO32 = 1 << 2,
    /** Atomics on 64 bits. */
    UCP_FEATURE_AMO64 = 1 << 3,
    /** Sleeping until something happens. */
    UCP_FEATURE_WAKEUP = 1 << 4,
    /** Byte streams. */
    UCP_FEATURE_STREAM = 1 << 5,
    /** Active messages. */
    UCP_FEATURE_AM = 1 << 6,
    /** Memory handles that another process can import. */
    UCP_FEATURE_EXPORTED_MEMH = 1 << 7,
    /** The calls of `ucp/api/device/ucp_host.h`. */
    UCP_FEATURE_DEVICE = 1 << 8,
};

/** The fields of `ucp_lib_attr_t` to fill. */
enum ucp_lib_attr_field {
    UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = 1 << 0,
};

/** The fields of `ucp_context_attr_t` to fill. */
enum ucp_context_attr_field {
    UCP_ATTR_FIELD_REQUEST_SIZE = 1 << 0,
    UCP_ATTR_FIELD_THREAD_MODE = 1 << 1,
    UCP_ATTR_FIELD_MEMORY_TYPES = 1 << 2,
    UCP_ATTR_FIELD_NAME = 1 << 3,
    UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = 1 << 4,
};

/** How to make a context. */
typedef struct ucp_params {
    /** Bits of `ucp_params_field`. */
    uint64_t field_mask;
    /** Bits of `ucp_feature`. Required. */
    uint64_t features;
    /** How many bytes of each request, from its pointer on, belong to the caller. */
    size_t request_size;
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    /** The bits of a tag that tell its sender. A hint. */
    uint64_t tag_sender_mask;
    /** Not zero if several threads use the context, each with its own worker. */
    int mt_workers_shared;
    /** How many endpoints there will be. A hint. */
    size_t estimated_num_eps;
    /** How many of them lead to this host. A hint. */
    size_t estimated_num_ppn;
    /** For logs and queries. */
    const char *name;
    /** The rank of this process among those of its job on this host, as `UCX_NODE_LOCAL_ID` gives it. */
    size_t node_local_id;
} ucp_params_t;

/** The answer of `ucp_lib_query`. */
typedef struct ucp_lib_attr {
    uint64_t field_mask;
    ucs_thread_mode_t max_thread_level;
} ucp_lib_attr_t;

/** The answer of `ucp_context_query`. */
typedef struct ucp_context_attr {
    uint64_t field_mask;
    /** How many bytes the library needs in front of a request that the caller supplies. */
    size_t request_size;
    ucs_thread_mode_t thread_mode;
    /** A bit for each usable `ucs_memory_type_t`. */
    uint64_t memory_types;
    char name[UCP_ENTITY_NAME_MAX];
    /** How many bytes a counter of `ucp_device_counter_init` takes. */
    size_t device_counter_size;
} ucp_context_attr_t;

/** The class of a datatype, in its lowest bits. */
enum ucp_dt_type {
    /** Elements side by side. The upper bits hold the size of one. */
    UCP_DATATYPE_CONTIG = 0,
    /** Reserved. */
    UCP_DATATYPE_STRIDED = 1,
    /** The buffer is an array of `ucp_dt_iov_t`. */
    UCP_DATATYPE_IOV = 2,
    /** For puts and gets: the buffer is a `ucp_dt_local_sgl_t`, and `remote` a `ucp_dt_remote_sgl_t`. */
    UCP_DATATYPE_SGL = 4,
    /** The caller's functions pack and unpack the elements. */
    UCP_DATATYPE_GENERIC = 7,
    UCP_DATATYPE_SHIFT = 3,
    UCP_DATATYPE_CLASS_MASK = 7,
};

/** The fields of `ucp_dt_local_sgl_t` that are set. */
enum ucp_dt_local_sgl_field {
    UCP_DT_LOCAL_SGL_FIELD_BUFFERS = 1 << 0,
    UCP_DT_LOCAL_SGL_FIELD_LENGTHS = 1 << 1,
    UCP_DT_LOCAL_SGL_FIELD_MEMHS = 1 << 2,
    UCP_DT_LOCAL_SGL_FIELD_COUNTS = 1 << 3,
    UCP_DT_LOCAL_SGL_FIELD_STRIDES = 1 << 4,
};

/** The fields of `ucp_dt_remote_sgl_t` that are set. All are required. */
enum ucp_dt_remote_sgl_field {
    UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = 1 << 0,
    UCP_DT_REMOTE_SGL_FIELD_LENGTHS = 1 << 1,
    UCP_DT_REMOTE_SGL_FIELD_RKEYS = 1 << 2,
};

/** The fields of `ucp_datatype_attr_t` to fill or to read. */
enum ucp_datatype_attr_field {
    UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = 1 << 0,
    UCP_DATATYPE_ATTR_FIELD_BUFFER = 1 << 1,
    UCP_DATATYPE_ATTR_FIELD_COUNT = 1 << 2,
};

/** One piece of a scattered buffer. */
typedef struct ucp_dt_iov {
    void *buffer;
    /** In bytes; may be 0. */
    size_t length;
} ucp_dt_iov_t;

/** The local side of a scatter-gather list. Each array has an entry for each element. */
typedef struct {
    /** Bits of `ucp_dt_local_sgl_field`. */
    uint64_t field_mask;
    /** Required. */
    void *const *buffers;
    /** In bytes. Required. */
    const size_t *lengths;
    /** Mappings that cover the buffers. */
    const ucp_mem_h *memhs;
    /** How many blocks of its length each element has; 1 by default. */
    const size_t *counts;
    /** The bytes from the start of one block to that of the next; 0 by default. */
    const size_t *strides;
} ucp_dt_local_sgl_t;

/** The peer's side of a scatter-gather list. Each element is as long as all the blocks of the local one. */
typedef struct {
    /** Bits of `ucp_dt_remote_sgl_field`. */
    uint64_t field_mask;
    const uint64_t *remote_addrs;
    const size_t *lengths;
    const ucp_rkey_h *rkeys;
} ucp_dt_remote_sgl_t;

/** The functions of a generic datatype. Each operation starts a state of its own and finishes it. */
typedef struct ucp_generic_dt_ops {
    /** Returns the state for sending `count` elements. */
    void *(*start_pack)(void *context, const void *buffer, size_t count);
    /** Returns the state for receiving `count` elements. */
    void *(*start_unpack)(void *context, void *buffer, size_t count);
    /** Returns the size of all the elements in packed form. */
    size_t (*packed_size)(void *state);
    /** Writes packed bytes from `offset` on, at most `max_length`, and returns how many. */
    size_t (*pack)(void *state, size_t offset, void *dest, size_t max_length);
    /** Takes `length` packed bytes that belong at `offset`. */
    ucs_status_t (*unpack)(void *state, size_t offset, const void *src, size_t length);
    /** Frees the state. */
    void (*finish)(void *state);
} ucp_generic_dt_ops_t;

/** The question and answer of `ucp_dt_query`. */
typedef struct ucp_datatype_attr {
    uint64_t field_mask;
    /** Out: the bytes that sending `buffer` would move. */
    size_t packed_size;
    /** In: required unless the datatype is contiguous. */
    const void *buffer;
    /** In: the number of elements, 1 by default. */
    size_t count;
} ucp_datatype_attr_t;

/** The fields of `ucp_ep_params_t` that are set. */
enum ucp_ep_params_field {
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = 1 << 0,
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = 1 << 1,
    UCP_EP_PARAM_FIELD_ERR_HANDLER = 1 << 2,
    UCP_EP_PARAM_FIELD_USER_DATA = 1 << 3,
    UCP_EP_PARAM_FIELD_SOCK_ADDR = 1 << 4,
    UCP_EP_PARAM_FIELD_FLAGS = 1 << 5,
    UCP_EP_PARAM_FIELD_CONN_REQUEST = 1 << 6,
    UCP_EP_PARAM_FIELD_NAME = 1 << 7,
    UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR = 1 << 8,
};

/** Options of an endpoint. */
enum ucp_ep_params_flags_field {
    /** Connect to the listener at `sockaddr`. */
    UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = 1 << 0,
    /** An endpoint to its own worker is paired with the next such endpoint, not with itself. */
    UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = 1 << 1,
    /** Show the worker's `client_id` to the listener. */
    UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = 1 << 2,
};

/** Options of `ucp_ep_close_nbx`. */
typedef enum {
    /** Cancel what is outstanding instead of finishing it. */
    UCP_EP_CLOSE_FLAG_FORCE = 1 << 0,
} ucp_ep_close_flags_t;

/** The fields of `ucp_ep_attr_t` to fill. */
enum ucp_ep_attr_field {
    UCP_EP_ATTR_FIELD_NAME = 1 << 0,
    UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = 1 << 1,
    UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = 1 << 2,
    UCP_EP_ATTR_FIELD_TRANSPORTS = 1 << 3,
    UCP_EP_ATTR_FIELD_USER_DATA = 1 << 4,
};

/** The fields of `ucp_ep_evaluate_perf_param_t` that are set. */
typedef enum ucp_ep_perf_param_field {
    UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = 1 << 0,
} ucp_ep_perf_param_field_t;

/** The fields of `ucp_ep_evaluate_perf_attr_t` to fill. */
typedef enum ucp_ep_perf_attr_field {
    UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = 1 << 0,
} ucp_ep_perf_attr_field_t;

/** The answer of `ucp_ep_query`. */
typedef struct ucp_ep_attr {
    uint64_t field_mask;
    char name[UCP_ENTITY_NAME_MAX];
    /** Only a connection made through a listener has socket addresses. */
    struct sockaddr_storage local_sockaddr;
    struct sockaddr_storage remote_sockaddr;
    ucp_transports_t transports;
    void *user_data;
} ucp_ep_attr_t;

/** The question of `ucp_ep_evaluate_perf`. */
typedef struct {
    uint64_t field_mask;
    /** In bytes. Required. */
    size_t message_size;
} ucp_ep_evaluate_perf_param_t;

/** The answer of `ucp_ep_evaluate_perf`. */
typedef struct {
    uint64_t field_mask;
    /** In seconds. */
    double estimated_time;
} ucp_ep_evaluate_perf_attr_t;

/** The fields of `ucp_listener_params_t` that are set. */
enum ucp_listener_params_field {
    UCP_LISTENER_PARAM_FIELD_SOCK_ADDR = 1 << 0,
    UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER = 1 << 1,
    UCP_LISTENER_PARAM_FIELD_CONN_HANDLER = 1 << 2,
};

/** The fields of `ucp_listener_attr_t` to fill. */
enum ucp_listener_attr_field {
    UCP_LISTENER_ATTR_FIELD_SOCKADDR = 1 << 0,
};

/** The fields of `ucp_conn_request_attr_t` to fill. */
enum ucp_conn_request_attr_field {
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR = 1 << 0,
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID = 1 << 1,
};

/** How to make a listener. Give `sockaddr` and exactly one of the handlers. */
typedef struct ucp_listener_params {
    /** Bits of `ucp_listener_params_field`. */
    uint64_t field_mask;
    /** Port 0 takes a free port, which `ucp_listener_query` tells. */
    ucs_sock_addr_t sockaddr;
    /** Accepts every client. */
    ucp_listener_accept_handler_t accept_handler;
    /** Leaves the choice to the caller. */
    ucp_listener_conn_handler_t conn_handler;
} ucp_listener_params_t;

/** The answer of `ucp_listener_query`. */
typedef struct ucp_listener_attr {
    uint64_t field_mask;
    struct sockaddr_storage sockaddr;
} ucp_listener_attr_t;

/** The answer of `ucp_conn_request_query`. */
typedef struct ucp_conn_request_attr {
    uint64_t field_mask;
    struct sockaddr_storage client_address;
    /** The `client_id` of the client's worker, if it chose to show it. */
    uint64_t client_id;
} ucp_conn_request_attr_t;

/** The fields of `ucp_mem_map_params_t` that are set. */
enum ucp_mem_map_params_field {
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_MAP_PARAM_FIELD_LENGTH = 1 << 1,
    UCP_MEM_MAP_PARAM_FIELD_FLAGS = 1 << 2,
    UCP_MEM_MAP_PARAM_FIELD_PROT = 1 << 3,
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = 1 << 4,
    UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = 1 << 5,
};

/** Options of `ucp_mem_map`. */
enum ucp_mem_map_flags {
    /** Pages may be faulted in later. */
    UCP_MEM_MAP_NONBLOCK = 1 << 0,
    /** The library allocates the memory, near `address` if one is given. */
    UCP_MEM_MAP_ALLOCATE = 1 << 1,
    /** With `UCP_MEM_MAP_ALLOCATE`: exactly at `address`, which is page-aligned. */
    UCP_MEM_MAP_FIXED = 1 << 2,
    /** Peers that map alike would like keys that compare equal. A hint. */
    UCP_MEM_MAP_SYMMETRIC_RKEY = 1 << 3,
    /** Devices pin the pages. */
    UCP_MEM_MAP_LOCK = 1 << 4,
};

/** Who may do what with mapped memory. */
enum ucp_mem_map_prot {
    UCP_MEM_MAP_PROT_LOCAL_READ = 1 << 0,
    UCP_MEM_MAP_PROT_LOCAL_WRITE = 1 << 1,
    UCP_MEM_MAP_PROT_REMOTE_READ = 1 << 8,
    UCP_MEM_MAP_PROT_REMOTE_WRITE = 1 << 9,
};

/** The fields of `ucp_mem_advise_params_t` that are set. All are required. */
enum ucp_mem_advise_params_field {
    UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH = 1 << 1,
    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE = 1 << 2,
};

/** How mapped memory will be used. */
typedef enum ucp_mem_advice {
    UCP_MADV_NORMAL = 0,
    /** Soon. */
    UCP_MADV_WILLNEED = 1,
} ucp_mem_advice_t;

/** The fields of `ucp_memh_pack_params_t` that are set. */
enum ucp_memh_pack_params_field {
    UCP_MEMH_PACK_PARAM_FIELD_FLAGS = 1 << 0,
};

/** Options of `ucp_memh_pack`. */
enum ucp_memh_pack_flags {
    /** Pack a handle for `ucp_mem_map` to import, not a remote key. */
    UCP_MEMH_PACK_FLAG_EXPORT = 1 << 0,
};

/** What an atomic operation does to the remote word. */
typedef enum {
    UCP_ATOMIC_OP_ADD = 0,
    UCP_ATOMIC_OP_SWAP = 1,
    /** If the word equals the operand, it takes the value that the reply buffer held. */
    UCP_ATOMIC_OP_CSWAP = 2,
    UCP_ATOMIC_OP_AND = 3,
    UCP_ATOMIC_OP_OR = 4,
    UCP_ATOMIC_OP_XOR = 5,
    UCP_ATOMIC_OP_LAST = 6,
} ucp_atomic_op_t;

/** What `ucp_mem_map` maps or allocates. */
typedef struct ucp_mem_map_params {
    /** Bits of `ucp_mem_map_params_field`. */
    uint64_t field_mask;
    void *address;
    /** In bytes. Required. */
    size_t length;
    /** Bits of `ucp_mem_map_flags`. */
    unsigned flags;
    /** Bits of `ucp_mem_map_prot`; all of them by default. */
    unsigned prot;
    ucs_memory_type_t memory_type;
    /** Another process's handle, packed with `UCP_MEMH_PACK_FLAG_EXPORT`. */
    const void *exported_memh_buffer;
} ucp_mem_map_params_t;

/** Advice on a part of mapped memory. */
typedef struct ucp_mem_advise_params {
    uint64_t field_mask;
    void *address;
    size_t length;
    ucp_mem_advice_t advice;
} ucp_mem_advise_params_t;

/** How `ucp_memh_pack` packs. */
typedef struct ucp_memh_pack_params {
    uint64_t field_mask;
    /** Bits of `ucp_memh_pack_flags`. */
    uint64_t flags;
} ucp_memh_pack_params_t;

/** Options of `ucp_memh_buffer_release`. There are none, so the mask is 0. */
typedef struct ucp_memh_buffer_release_params {
    uint64_t field_mask;
} ucp_memh_buffer_release_params_t;

/** Options of `ucp_rkey_compare`. There are none, so the mask is 0. */
typedef struct ucp_rkey_compare_params {
    uint64_t field_mask;
} ucp_rkey_compare_params_t;

/** The fields of `ucp_request_param_t` that are set, and options that all operations share. */
typedef enum {
    UCP_OP_ATTR_FIELD_REQUEST = 1 << 0,
    UCP_OP_ATTR_FIELD_CALLBACK = 1 << 1,
    UCP_OP_ATTR_FIELD_USER_DATA = 1 << 2,
    UCP_OP_ATTR_FIELD_DATATYPE = 1 << 3,
    UCP_OP_ATTR_FIELD_FLAGS = 1 << 4,
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = 1 << 5,
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = 1 << 6,
    UCP_OP_ATTR_FIELD_RECV_INFO = 1 << 7,
    UCP_OP_ATTR_FIELD_MEMH = 1 << 8,
    UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = 1 << 9,
    UCP_OP_ATTR_FIELD_REMOTE = 1 << 10,
    UCP_OP_ATTR_FIELD_REMOTE_COUNT = 1 << 11,
    /** Return a request and run the callback even if the operation ends within the call. */
    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = 1 << 16,
    /** Getting the buffer back soon matters more than bandwidth. A hint. */
    UCP_OP_ATTR_FLAG_FAST_CMPL = 1 << 17,
    /** Fail with `UCS_ERR_NO_RESOURCE` rather than return a request. */
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = 1 << 18,
    /** Many operations will be in flight together. A hint. */
    UCP_OP_ATTR_FLAG_MULTI_SEND = 1 << 19,
} ucp_op_attr_t;

/** Options of a stream receive. */
typedef enum {
    /** End only when the buffer is full. */
    UCP_STREAM_RECV_FLAG_WAITALL = 1 << 0,
} ucp_stream_recv_flags_t;

/** The fields of `ucp_request_attr_t` to fill or to read. */
typedef enum {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING = 1 << 0,
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = 1 << 1,
    UCP_REQUEST_ATTR_FIELD_STATUS = 1 << 2,
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE = 1 << 3,
} ucp_req_attr_field;

/** The callback of an operation; the call decides which member counts. */
typedef union {
    ucp_send_nbx_callback_t send;
    ucp_tag_recv_nbx_callback_t recv;
    ucp_stream_recv_nbx_callback_t recv_stream;
    ucp_am_recv_data_nbx_callback_t recv_am;
} ucp_request_callback_t;

/** Where a receive that ends within the call reports what it got. */
typedef union {
    /** For `ucp_am_recv_data_nbx`. */
    size_t *length;
    /** For tagged receives. */
    ucp_tag_recv_info_t *tag_info;
} ucp_request_recv_info_t;

/** The options of an operation. Every field is optional unless the call says otherwise. */
typedef struct {
    /** Bits of `ucp_op_attr_t`. */
    uint32_t op_attr_mask;
    /** Flags of the particular call. */
    uint32_t flags;
    /**
     * The caller's own request, with the `request_size` of `ucp_context_query` free in front of it. It is
     * never passed to `ucp_request_free`.
     */
    void *request;
    /** Runs when the operation ends, if the call returned a request. */
    ucp_request_callback_t cb;
    /** Bytes by default. */
    ucp_datatype_t datatype;
    /** The last argument of the callback. */
    void *user_data;
    /** Receives the old value of an atomic operation. */
    void *reply_buffer;
    /** Saves the library from finding it out. */
    ucs_memory_type_t memory_type;
    ucp_request_recv_info_t recv_info;
    /** A mapping that covers the buffer. */
    ucp_mem_h memh;
    /** What `remote` points to. Only `ucp_dt_make_sgl()` has a meaning. */
    ucp_datatype_t remote_datatype;
    /** The peer's side of a put or get whose datatype is `ucp_dt_make_sgl()`. */
    const void *remote;
    /** How many elements that has: as many as the local side. */
    size_t remote_count;
} ucp_request_param_t;

/** The answer of `ucp_request_query`. */
typedef struct {
    uint64_t field_mask;
    /** The caller's room for a description of the request. */
    char *debug_string;
    /** In: the size of that room. */
    size_t debug_string_size;
    ucs_status_t status;
    ucs_memory_type_t mem_type;
} ucp_request_attr_t;

/** The fields of `ucp_worker_params_t` that are set. */
enum ucp_worker_params_field {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE = 1 << 0,
    UCP_WORKER_PARAM_FIELD_CPU_MASK = 1 << 1,
    UCP_WORKER_PARAM_FIELD_EVENTS = 1 << 2,
    UCP_WORKER_PARAM_FIELD_USER_DATA = 1 << 3,
    UCP_WORKER_PARAM_FIELD_EVENT_FD = 1 << 4,
    UCP_WORKER_PARAM_FIELD_FLAGS = 1 << 5,
    UCP_WORKER_PARAM_FIELD_NAME = 1 << 6,
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = 1 << 7,
    UCP_WORKER_PARAM_FIELD_CLIENT_ID = 1 << 8,
};

/** Options of a worker. */
typedef enum {
    /** No warning for requests that are still held when the worker is destroyed. */
    UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = 1 << 0,
} ucp_worker_flags_t;

/** The fields of `ucp_worker_attr_t` to fill, or to read in the case of `address_flags`. */
enum ucp_worker_attr_field {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE = 1 << 0,
    UCP_WORKER_ATTR_FIELD_ADDRESS = 1 << 1,
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = 1 << 2,
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = 1 << 3,
    UCP_WORKER_ATTR_FIELD_NAME = 1 << 4,
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = 1 << 5,
};

/** What an address holds. */
typedef enum {
    /** Only what peers on other hosts need. */
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = 1 << 0,
} ucp_worker_address_flags_t;

/** The fields of `ucp_worker_address_attr_t` to fill. */
enum ucp_worker_address_attr_field {
    UCP_WORKER_ADDRESS_ATTR_FIELD_UID = 1 << 0,
};

/** How to make a worker. Every field is optional. */
typedef struct ucp_worker_params {
    /** Bits of `ucp_worker_params_field`. */
    uint64_t field_mask;
    /** `UCS_THREAD_MODE_SINGLE` by default. */
    ucs_thread_mode_t thread_mode;
    /** The processors that will use the worker. A hint. */
    ucs_cpu_set_t cpu_mask;
    /** Bits of `ucp_wakeup_event_t`. By default every event wakes the worker. */
    unsigned events;
    /** The `data.ptr` of the events that `event_fd` reports. */
    void *user_data;
    /** The caller's epoll set, which then stands in for `ucp_worker_get_efd`. */
    int event_fd;
    /** Bits of `ucp_worker_flags_t`. */
    uint64_t flags;
    /** For logs and queries. */
    const char *name;
    /** A power of two to which the payload of an active message is aligned for its handler. */
    size_t am_alignment;
    /** What `UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID` shows to a listener. */
    uint64_t client_id;
} ucp_worker_params_t;

/** The answer of `ucp_worker_query`. */
typedef struct ucp_worker_attr {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    /** In: bits of `ucp_worker_address_flags_t`. */
    uint32_t address_flags;
    /** To be given back with `ucp_worker_release_address`. */
    ucp_address_t *address;
    size_t address_length;
    /** The longest header of an active message, in bytes. */
    size_t max_am_header;
    char name[UCP_ENTITY_NAME_MAX];
    /** Enough room for the text that `ucp_request_query` writes. */
    size_t max_debug_string;
} ucp_worker_attr_t;

/** The answer of `ucp_worker_address_query`. */
typedef struct ucp_worker_address_attr {
    uint64_t field_mask;
    /** The same in every address of one worker. */
    uint64_t worker_uid;
} ucp_worker_address_attr_t;

/** An endpoint whose stream has bytes to read. */
typedef struct ucp_stream_poll_ep {
    ucp_ep_h ep;
    /** As given to `ucp_ep_create`. */
    void *user_data;
    unsigned flags;
    uint8_t reserved[16];
} ucp_stream_poll_ep_t;

/* End of the generated part. */

/* Generated from capi/src/ucp/ */

/**
 * Sets or removes the handler for one id. Every message is delivered whole. Unless it is a rendezvous, it comes with
 * `UCP_AM_RECV_ATTR_FLAG_DATA`, and its data may be kept.
 */
ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker, const ucp_am_handler_param_t *param);

/** Sends a header and a payload to the peer's handler for `id`. The flags are `ucp_send_am_flags`. */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count, const ucp_request_param_t *param);

/**
 * Receives the payload that a handler was given as `data_desc`, from inside the handler or after it has
 * kept it. That uses the descriptor up.
 */
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer, size_t count,
                                      const ucp_request_param_t *param);

/** Gives back the data that a handler has kept. A rendezvous is dropped, and its send succeeds. */
void ucp_am_data_release(ucp_worker_h worker, void *data);

/**
 * Reads the settings from the `ucx.conf` files and the environment. With `env_prefix`, `PREFIX_UCX_X`
 * overrides `UCX_X`; `filename` overrides the other files. Both may be NULL.
 */
ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config);

/** Frees settings. Contexts that were made from them keep their own copy. */
void ucp_config_release(ucp_config_t *config);

/** Changes one setting, named without its `UCX_`. */
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value);

/** Writes the settings as the lines of a `ucx.conf`. */
void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t flags);

/** Tells the release, which follows the level of the API. */
void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release);

/** Returns the release as text, such as "1.22.0". */
const char *ucp_get_version_string(void);

/** Tells what the library can do. */
ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr);

/** Makes a context. Programs call `ucp_init`, which passes the level of their headers. */
ucs_status_t ucp_init_version(unsigned api_major, unsigned api_minor, const ucp_params_t *params,
                              const ucp_config_t *config, ucp_context_h *context);

/** Frees a context and unmaps its memory. Its workers must have been destroyed. */
void ucp_cleanup(ucp_context_h context);

/** Fills the fields of `attr` that its mask names. */
ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr);

/** Lists the context's transports and devices. */
void ucp_context_print_info(ucp_context_h context, FILE *stream);

/**
 * Makes a datatype whose elements the caller's functions pack and unpack. They get `context`, and must not
 * call on the worker.
 */
ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context, ucp_datatype_t *datatype);

/** Frees a generic datatype. Any other needs no freeing, and is left alone. */
void ucp_dt_destroy(ucp_datatype_t datatype);

/** Tells how many bytes some elements of a datatype take in a message. */
ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr);

/**
 * Makes an endpoint. It can be used at once, and connects in the background. Whatever its error mode, a
 * failure of the peer ends its requests.
 */
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep);

/**
 * Closes an endpoint, and ends once what it has sent has left. `UCP_EP_CLOSE_FLAG_FORCE` cancels that
 * instead. The handle is gone when the call returns.
 */
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/**
 * Fills the fields of `attr` that its mask names. Socket addresses give `UCS_ERR_NOT_CONNECTED` unless the
 * endpoint is connected through a listener.
 */
ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr);

/** Estimates how long a message of some size takes to arrive. */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr);

/** Describes the endpoint's transports and protocols. */
void ucp_ep_print_info(ucp_ep_h ep, FILE *stream);

/** Listens for clients on a socket address. Its handler runs from the worker's progress. */
ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *listener);

/** Stops listening. The endpoints that came through the listener stay. */
void ucp_listener_destroy(ucp_listener_h listener);

/** Tells the address that the listener is bound to. */
ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr);

/** Turns a client away. Its endpoint fails with `UCS_ERR_REJECTED`. */
ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request);

/** Tells who a client is. Its id is 0 if it has shown none. */
ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr);

/**
 * Opens memory to peers, or allocates some that is. Peers on this host reach allocated memory fastest.
 *
 * With `exported_memh_buffer` it imports memory of another process on this host instead. An operation whose `memh` is
 * that handle takes its contiguous buffer there, by the other process's addresses, and needs no call by it.
 */
ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params, ucp_mem_h *memh);

/** Closes memory to peers, whose keys then give errors, and frees it if the library allocated it. */
ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh);

/** Tells where the mapped memory lies. */
ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t *attr);

/** Says how a part of mapped memory will be used. The range is checked; the advice is only a hint. */
ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memh, ucp_mem_advise_params_t *params);

/** Allocates memory of a size such as "64K" or "64K,host" for a moment, and describes it. */
void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream);

/**
 * Packs the remote key of mapped memory, to be sent to peers. With `UCP_MEMH_PACK_FLAG_EXPORT` it packs
 * the handle of host memory, for a process on this host to import. An imported handle cannot be packed.
 */
ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t *params, void **buffer, size_t *size);

/** Frees what `ucp_memh_pack` gave. */
void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params);

/** Turns the peer's packed key into one for this endpoint. */
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey);

/**
 * Gives a pointer with which this process can load and store the peer's `remote_addr`, or
 * `UCS_ERR_UNREACHABLE`. That takes allocated memory on this host. Nothing checks such accesses.
 */
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t remote_addr, void **local_addr);

/** Orders two keys. `result` is 0 if one can stand in for the other. */
ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t *params, int *result);

/** Frees a key. */
void ucp_rkey_destroy(ucp_rkey_h rkey);

/** Returns `UCS_INPROGRESS`, or how the operation ended. It makes no progress. */
ucs_status_t ucp_request_check_status(void *request);

/** Returns the status of a tagged receive, and once it has ended fills `info`. */
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info);

/** Returns the status of a stream receive, and once it has ended stores how many bytes it got. */
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length);

/** Fills the fields of `attr` that its mask names. The memory type is that of the operation's buffer. */
ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);

/**
 * Ends a tagged receive that no message has matched, with `UCS_ERR_CANCELED`. Any other request goes on.
 * The request must still be freed.
 */
void ucp_request_cancel(ucp_worker_h worker, void *request);

/** Gives a request back. If its operation has not ended it goes on, and its callback does not run. */
void ucp_request_free(void *request);

/**
 * Returns a request for `UCP_OP_ATTR_FIELD_REQUEST` and the `_nbr` calls, or NULL. It serves any number of the worker's
 * operations, one after the other, until `ucp_request_free`.
 */
void *ucp_request_alloc(ucp_worker_h worker);

/**
 * Writes to a peer's mapped memory. It has ended when `buffer` may be reused; a flush tells when the bytes
 * have arrived. With the datatype `ucp_dt_make_sgl()` it writes `count` elements, each to its own address with its own
 * key and in no particular order; `remote_addr` and `rkey` are then `UCP_REMOTE_ADDR_INVALID` and `UCP_RKEY_INVALID`.
 */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

/** Reads from a peer's mapped memory. It takes scatter-gather lists as `ucp_put_nbx` does. */
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                             const ucp_request_param_t *param);

/**
 * Applies an atomic operation to an aligned word of a peer's mapped memory. `buffer` holds the operand,
 * `count` is 1, and the datatype is contiguous with 4 or 8 bytes. A reply buffer gets the old value.
 */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer, size_t count,
                                   uint64_t remote_addr, ucp_rkey_h rkey, const ucp_request_param_t *param);

/**
 * On each endpoint, makes the operations issued so far take effect before any later one. Of a rendezvous, that
 * covers only its envelope.
 */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

/**
 * Ends when every put, get and atomic issued on the endpoint so far has taken effect, and with an error if
 * one was refused.
 */
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/** Flushes all of the worker's endpoints. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

/**
 * Appends to the endpoint's stream. The n-th endpoint that a worker makes to a peer is joined to the n-th
 * that the peer makes to it.
 */
ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param);

/**
 * Reads at least one whole element from the stream, or with `UCP_STREAM_RECV_FLAG_WAITALL` all `count`. If
 * that ends within the call, `length` gets the number of bytes.
 */
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param);

/**
 * Lends the next bytes of the stream without a copy, until `ucp_stream_data_release`. Returns NULL if none
 * have arrived, and an error if none will.
 */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length);

/** Gives back what `ucp_stream_recv_data_nb` lent. */
void ucp_stream_data_release(ucp_ep_h ep, void *data);

/** Lists up to `max_eps` endpoints on whose streams bytes have arrived. Returns how many, or an error status. */
ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags);

/** Sends a tagged message. It has ended when `buffer` may be reused. */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param);

/** Sends a tagged message, and ends only once a receive has matched it. */
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param);

/**
 * Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `tag_mask`. A longer
 * message than `buffer` holds gives `UCS_ERR_MESSAGE_TRUNCATED`.
 */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param);

/**
 * Looks for a message that has arrived and that no receive has matched, without making progress. Returns
 * NULL if there is none. With `remove`, only `ucp_tag_msg_recv_nbx` can receive it.
 */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask, int remove,
                                   ucp_tag_recv_info_t *info);

/** Receives a message that a probe has removed. */
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param);

/**
 * Gives a descriptor that becomes readable, after `ucp_worker_arm`, when there is something to progress. With
 * an endpoint that handles errors, it also does once in each `UCX_KEEPALIVE_INTERVAL`. The worker owns it.
 */
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd);

/** Prepares to sleep on the worker's descriptor. `UCS_ERR_BUSY` means: make progress, and try again. */
ucs_status_t ucp_worker_arm(ucp_worker_h worker);

/** Sleeps until there may be something to progress. Other threads can use the worker meanwhile. */
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

/** Wakes the worker, or keeps it from its next sleep. Any thread may call it, whatever the thread mode. */
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

/** Pauses for a moment in a loop that waits for a peer to write to `address`. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address);

/** Makes a worker. */
ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker);

/** Frees a worker with its endpoints, listeners and requests. No callback runs. */
void ucp_worker_destroy(ucp_worker_h worker);

/**
 * Moves all of the worker's operations on and runs their callbacks, without blocking. Returns 0 if nothing
 * happened.
 */
unsigned ucp_worker_progress(ucp_worker_h worker);

/** Fills the fields of `attr` that its mask names. */
ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);

/** Frees an address that `ucp_worker_query` gave. */
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address);

/** Tells whose address this is. */
ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);

/** Describes the worker. */
void ucp_worker_print_info(ucp_worker_h worker, FILE *stream);

/* End of the generated part. */

/** The datatype of elements of `size` bytes that lie side by side. */
#define ucp_dt_make_contig(size) ((ucp_datatype_t)(size) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG)

/** The datatype of a buffer that is an array of `ucp_dt_iov_t`. */
#define ucp_dt_make_iov() ((ucp_datatype_t)UCP_DATATYPE_IOV)

/** The datatype of both sides of a scatter-gather list. */
#define ucp_dt_make_sgl() ((ucp_datatype_t)UCP_DATATYPE_SGL)

/** Makes a context, for the API level of these headers. `config` may be NULL. */
static inline ucs_status_t ucp_init(const ucp_params_t *params, const ucp_config_t *config,
                                    ucp_context_h *context)
{
    return ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, params, config, context);
}

END_C_DECLS

#endif
