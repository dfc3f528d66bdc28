/* SPDX-License-Identifier: BSD-3-Clause */
/* The handles and callbacks of UCT. */
#ifndef UCT_API_UCT_DEF_H
#define UCT_API_UCT_DEF_H

#include <sys/types.h>
#include <ucs/config/types.h>
#include <ucs/type/status.h>

/* Generated from capi/abi/src/uct/def.rs */

/** The room for a component's name, with its NUL. */
#define UCT_COMPONENT_NAME_MAX 16

/** Likewise for a memory domain. */
#define UCT_MD_NAME_MAX 16

/** Likewise for a transport. */
#define UCT_TL_NAME_MAX 10

/** Likewise for a device. */
#define UCT_DEVICE_NAME_MAX 32

/** A transport. */
typedef struct uct_component *uct_component_h;

/** A memory domain: the devices of one transport. */
typedef struct uct_md *uct_md_h;

/** What interfaces are opened on. */
typedef struct uct_worker *uct_worker_h;

/** An open device. */
typedef struct uct_iface *uct_iface_h;

/** A connection. This library makes none. */
typedef struct uct_ep *uct_ep_h;

/** A registration. */
typedef void *uct_mem_h;

/** The key to a peer's registration. */
typedef size_t uct_rkey_t;

typedef struct uct_md_config uct_md_config_t;

typedef struct uct_iface_config uct_iface_config_t;

typedef struct uct_device_addr uct_device_addr_t;

typedef struct uct_iface_addr uct_iface_addr_t;

typedef struct uct_ep_addr uct_ep_addr_t;

typedef struct uct_completion uct_completion_t;

/** Takes an active message. */
typedef ucs_status_t (*uct_am_callback_t)(void *arg, void *data, size_t length, unsigned flags);

/** Writes what is to be sent, and returns its length. */
typedef size_t (*uct_pack_callback_t)(void *room, void *arg);

/** Takes what was read. */
typedef void (*uct_unpack_callback_t)(void *arg, const void *data, size_t length);

typedef void (*uct_completion_callback_t)(uct_completion_t *completion);

/** Calls `func` when `count` operations have ended. */
struct uct_completion {
    uct_completion_callback_t func;
    int count;
    ucs_status_t status;
};

/** `count` pieces of registered memory, `stride` bytes apart. */
typedef struct uct_iov {
    void *buffer;
    size_t length;
    uct_mem_h memh;
    size_t stride;
    unsigned count;
} uct_iov_t;

/** An unpacked key, with what is needed to release it. */
typedef struct uct_rkey_bundle {
    uct_rkey_t rkey;
    void *handle;
    void *type;
} uct_rkey_bundle_t;

/* End of the generated part. */

#define UCT_MEM_HANDLE_NULL NULL
#define UCT_INVALID_RKEY (~(uct_rkey_t)0)

#endif
