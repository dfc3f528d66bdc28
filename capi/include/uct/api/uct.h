/* SPDX-License-Identifier: BSD-3-Clause */
/* UCT's queries for transports and devices. Its data path is declared so that Open MPI builds, and carries nothing. */
#ifndef UCT_API_UCT_H
#define UCT_API_UCT_H

#include <stdio.h>
#include <ucs/async/async_fwd.h>
#include <ucs/datastruct/linear_func.h>
#include <ucs/memory/memory_type.h>
#include <ucs/sys/topo/base/topo.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/thread_mode.h>
#include <uct/api/uct_def.h>
#include <uct/api/version.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/uct/ */

/** The fields of `uct_component_attr_t`. */
enum uct_component_attr_field {
    UCT_COMPONENT_ATTR_FIELD_NAME = 1 << 0,
    UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT = 1 << 1,
    UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES = 1 << 2,
    UCT_COMPONENT_ATTR_FIELD_FLAGS = 1 << 3,
};

/** How far a device reaches. */
typedef enum {
    /** Other hosts. */
    UCT_DEVICE_TYPE_NET = 0,
    /** This host. */
    UCT_DEVICE_TYPE_SHM = 1,
    /** An accelerator. */
    UCT_DEVICE_TYPE_ACC = 2,
    /** Its own worker. */
    UCT_DEVICE_TYPE_SELF = 3,
    UCT_DEVICE_TYPE_LAST = 4,
} uct_device_type_t;

/** What a registration allows. */
enum uct_md_mem_flags {
    UCT_MD_MEM_ACCESS_REMOTE_PUT = 1 << 5,
    UCT_MD_MEM_ACCESS_REMOTE_GET = 1 << 6,
    UCT_MD_MEM_ACCESS_REMOTE_ATOMIC = 1 << 7,
    UCT_MD_MEM_ACCESS_LOCAL_READ = 1 << 8,
    UCT_MD_MEM_ACCESS_LOCAL_WRITE = 1 << 9,
    UCT_MD_MEM_ACCESS_ALL = 0x1f << 5,
};

/** The name of a memory domain. */
typedef struct uct_md_resource_desc {
    char md_name[UCT_MD_NAME_MAX];
} uct_md_resource_desc_t;

/** What `uct_component_query` tells. */
typedef struct uct_component_attr {
    uint64_t field_mask;
    char name[UCT_COMPONENT_NAME_MAX];
    unsigned md_resource_count;
    /** The caller's room for that many names. */
    uct_md_resource_desc_t *md_resources;
    uint64_t flags;
} uct_component_attr_t;

/** What a memory domain can allocate and register. All of it is zero on this library. */
struct uct_md_caps {
    uint64_t max_alloc;
    size_t max_reg;
    uint64_t flags;
    uint64_t reg_mem_types;
    uint64_t detect_mem_types;
    uint64_t alloc_mem_types;
    uint64_t access_mem_types;
};

/** What `uct_md_query` tells. */
typedef struct uct_md_attr {
    struct uct_md_caps cap;
    ucs_linear_func_t reg_cost;
    char component_name[UCT_COMPONENT_NAME_MAX];
    size_t rkey_packed_size;
    ucs_cpu_set_t local_cpus;
} uct_md_attr_t;

/** A device of a transport. */
typedef struct uct_tl_resource_desc {
    char tl_name[UCT_TL_NAME_MAX];
    char dev_name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t dev_type;
    ucs_sys_device_t sys_device;
} uct_tl_resource_desc_t;

/** This and the flags below say what an interface offers. None is set on this library. */
#define UCT_IFACE_FLAG_AM_SHORT 0x1

#define UCT_IFACE_FLAG_AM_BCOPY 0x2

#define UCT_IFACE_FLAG_AM_ZCOPY 0x4

#define UCT_IFACE_FLAG_PUT_SHORT 0x10

#define UCT_IFACE_FLAG_PUT_BCOPY 0x20

#define UCT_IFACE_FLAG_PUT_ZCOPY 0x40

#define UCT_IFACE_FLAG_GET_SHORT 0x100

#define UCT_IFACE_FLAG_GET_BCOPY 0x200

#define UCT_IFACE_FLAG_GET_ZCOPY 0x400

#define UCT_IFACE_FLAG_ATOMIC_CPU 0x40000000

#define UCT_IFACE_FLAG_ATOMIC_DEVICE 0x80000000

#define UCT_IFACE_FLAG_CONNECT_TO_IFACE 0x10000000000

#define UCT_IFACE_FLAG_CONNECT_TO_EP 0x20000000000

/** The fields of `uct_iface_params_t`. */
enum uct_iface_params_field {
    UCT_IFACE_PARAM_FIELD_CPU_MASK = 1 << 0,
    UCT_IFACE_PARAM_FIELD_OPEN_MODE = 1 << 1,
    UCT_IFACE_PARAM_FIELD_DEVICE = 1 << 2,
    UCT_IFACE_PARAM_FIELD_STATS_ROOT = 1 << 4,
    UCT_IFACE_PARAM_FIELD_RX_HEADROOM = 1 << 5,
};

/** What an interface is opened on. */
enum uct_iface_open_mode {
    UCT_IFACE_OPEN_MODE_DEVICE = 1 << 0,
};

/** The fields of `uct_ep_params_t`. */
enum uct_ep_params_field {
    UCT_EP_PARAM_FIELD_IFACE = 1 << 0,
    UCT_EP_PARAM_FIELD_USER_DATA = 1 << 1,
    UCT_EP_PARAM_FIELD_DEV_ADDR = 1 << 2,
    UCT_EP_PARAM_FIELD_IFACE_ADDR = 1 << 3,
};

/** The flags of `uct_iface_progress_enable`. */
enum uct_progress_types {
    UCT_PROGRESS_SEND = 1 << 0,
    UCT_PROGRESS_RECV = 1 << 1,
    UCT_PROGRESS_THREAD_SAFE = 1 << 7,
};

/** The flags of `uct_iface_set_am_handler`. */
enum uct_cb_flags {
    UCT_CB_FLAG_ASYNC = 1 << 2,
};

/** Atomic operations, which are also the bits of `op_flags` and `fop_flags`. */
typedef enum uct_atomic_op {
    UCT_ATOMIC_OP_ADD = 0,
    UCT_ATOMIC_OP_AND = 1,
    UCT_ATOMIC_OP_OR = 2,
    UCT_ATOMIC_OP_XOR = 3,
    UCT_ATOMIC_OP_SWAP = 4,
    UCT_ATOMIC_OP_CSWAP = 5,
    UCT_ATOMIC_OP_LAST = 6,
} uct_atomic_op_t;

/** The names of a transport and of its device. */
struct uct_iface_device {
    const char *tl_name;
    const char *dev_name;
};

/** An address to listen on, which this library does not take. */
struct uct_iface_sockaddr {
    ucs_sock_addr_t listen_sockaddr;
    void *conn_request_arg;
    void *conn_request_cb;
    uint32_t cb_flags;
};

union uct_iface_mode {
    struct uct_iface_device device;
    struct uct_iface_sockaddr sockaddr;
};

/** What `uct_iface_open` takes. This library reads only `mode.device`. */
typedef struct uct_iface_params {
    uint64_t field_mask;
    ucs_cpu_set_t cpu_mask;
    uint64_t open_mode;
    union uct_iface_mode mode;
    void *stats_root;
    size_t rx_headroom;
    void *err_handler_arg;
    void *err_handler;
    uint32_t err_handler_flags;
    void *eager_arg;
    void *eager_cb;
    void *rndv_arg;
    void *rndv_cb;
    void *async_event_arg;
    void *async_event_cb;
    uint64_t keepalive_interval;
    size_t am_alignment;
    size_t am_align_offset;
    uint64_t features;
} uct_iface_params_t;

/** The limits of puts, or of gets. */
struct uct_rma_limits {
    size_t max_short;
    size_t max_bcopy;
    size_t min_zcopy;
    size_t max_zcopy;
    size_t opt_zcopy_align;
    size_t align_mtu;
    size_t max_iov;
};

/** The limits of active messages. */
struct uct_am_limits {
    size_t max_short;
    size_t max_bcopy;
    size_t min_zcopy;
    size_t max_zcopy;
    size_t opt_zcopy_align;
    size_t align_mtu;
    size_t max_hdr;
    size_t max_iov;
};

/** The atomic operations on words of one size: those that return nothing, and those that fetch. */
struct uct_atomic_caps {
    uint64_t op_flags;
    uint64_t fop_flags;
};

/** What an interface offers. All of it is zero on this library. */
struct uct_iface_caps {
    struct uct_rma_limits put;
    struct uct_rma_limits get;
    struct uct_am_limits am;
    /** The limits of tag matching in a card. */
    size_t tag[11];
    struct uct_atomic_caps atomic32;
    struct uct_atomic_caps atomic64;
    uint64_t flags;
    uint64_t event_flags;
};

/** Bytes per second: for each process, and for all of a host together. */
typedef struct uct_ppn_bandwidth {
    double dedicated;
    double shared;
} uct_ppn_bandwidth_t;

/** What `uct_iface_query` tells. */
typedef struct uct_iface_attr {
    struct uct_iface_caps cap;
    size_t device_addr_len;
    size_t iface_addr_len;
    size_t ep_addr_len;
    size_t max_conn_priv;
    struct sockaddr_storage listen_sockaddr;
    double overhead;
    uct_ppn_bandwidth_t bandwidth;
    /** In seconds, by the number of endpoints. */
    ucs_linear_func_t latency;
    uint8_t priority;
    size_t max_num_eps;
    unsigned dev_num_paths;
    ucs_sys_device_t ctl_device;
} uct_iface_attr_t;

/** What `uct_ep_create` takes. */
typedef struct uct_ep_params {
    uint64_t field_mask;
    uct_iface_h iface;
    void *user_data;
    const uct_device_addr_t *dev_addr;
    const uct_iface_addr_t *iface_addr;
    const ucs_sock_addr_t *sockaddr;
    uint32_t sockaddr_cb_flags;
    void *sockaddr_pack_cb;
    void *cm;
    void *conn_request;
    void *sockaddr_cb_client;
    void *sockaddr_cb_server;
    void *disconnect_cb;
    unsigned path_index;
    void *cm_resolve_cb;
    const void *private_data;
    size_t private_data_length;
    const ucs_sock_addr_t *local_sockaddr;
    size_t dev_addr_length;
    size_t iface_addr_length;
} uct_ep_params_t;

/* End of the generated part. */

/* Generated from capi/src/uct/ */

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_iface_get_address(uct_iface_h iface, uct_iface_addr_t *address);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *address);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_iface_set_am_handler(uct_iface_h iface, uint8_t id, uct_am_callback_t handler, void *arg,
                                      uint32_t flags);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_ep_create(const uct_ep_params_t *params, uct_ep_h *ep);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_ep_get_address(uct_ep_h ep, uct_ep_addr_t *address);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_ep_connect_to_ep(uct_ep_h ep, const uct_device_addr_t *device, const uct_ep_addr_t *peer);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_md_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags, uct_mem_h *memh);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_md_mem_dereg(uct_md_h md, uct_mem_h memh);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_md_mkey_pack(uct_md_h md, uct_mem_h memh, void *room);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_rkey_unpack(uct_component_h component, const void *packed, uct_rkey_bundle_t *key);

/** Not built: returns `UCS_ERR_UNSUPPORTED`. */
ucs_status_t uct_rkey_release(uct_component_h component, const uct_rkey_bundle_t *key);

/** Not built: returns 0, for no. */
int uct_iface_is_reachable(uct_iface_h iface, const uct_device_addr_t *device, const uct_iface_addr_t *peer);

/** Not built: does nothing. */
void uct_ep_destroy(uct_ep_h ep);

/** Lists the transports that have a usable device. */
ucs_status_t uct_query_components(uct_component_h **list, unsigned *count);

/** Tells a component's name and its one memory domain. */
ucs_status_t uct_component_query(uct_component_h component, uct_component_attr_t *attr);

/** Gives the settings of a memory domain, of which there are none. */
ucs_status_t uct_md_config_read(uct_component_h component, const char *prefix, const char *file,
                                uct_md_config_t **config);

/** Gives the settings of an interface, of which there are none. */
ucs_status_t uct_md_iface_config_read(uct_md_h domain, const char *transport, const char *prefix,
                                      const char *file, uct_iface_config_t **config);

/** Opens a component's memory domain by its name. */
ucs_status_t uct_md_open(uct_component_h component, const char *name, const uct_md_config_t *config,
                         uct_md_h *domain);

/** Tells that a memory domain neither allocates nor registers memory. */
ucs_status_t uct_md_query(uct_md_h domain, uct_md_attr_t *attr);

/** Lists the devices of a memory domain. */
ucs_status_t uct_md_query_tl_resources(uct_md_h domain, uct_tl_resource_desc_t **list, unsigned *count);

/** Gives a worker that never has anything to progress. */
ucs_status_t uct_worker_create(ucs_async_context_t *background, ucs_thread_mode_t threads,
                               uct_worker_h *worker);

/** Opens a device for `uct_iface_query`. */
ucs_status_t uct_iface_open(uct_md_h domain, uct_worker_h worker, const uct_iface_params_t *params,
                            const uct_iface_config_t *config, uct_iface_h *interface);

/** Tells a device's latency and bandwidth, and that the interface offers no operation. */
ucs_status_t uct_iface_query(uct_iface_h interface, uct_iface_attr_t *attr);

/** Ends the use of the list of components. */
void uct_release_component_list(uct_component_h *list);

/** Ends the use of a list of devices. */
void uct_release_tl_resource_list(uct_tl_resource_desc_t *list);

/** Ends the use of settings. */
void uct_config_release(void *config);

/** Ends the use of a memory domain. */
void uct_md_close(uct_md_h domain);

/** Ends the use of a worker. */
void uct_worker_destroy(uct_worker_h worker);

/** Ends the use of an interface. */
void uct_iface_close(uct_iface_h interface);

/* End of the generated part. */

#define UCT_TL_RESOURCE_DESC_FMT "%s/%s"
#define UCT_TL_RESOURCE_DESC_ARG(resource) (resource)->tl_name, (resource)->dev_name

END_C_DECLS

#include <uct/api/tl.h>

#endif
