/* SPDX-License-Identifier: BSD-3-Clause */
/* The inline calls that Open MPI's btl/uct compiles. No interface of this library offers them. */
#ifndef UCT_API_TL_H
#define UCT_API_TL_H

#include <uct/api/uct.h>

/*
 * These calls have no symbols in any UCX. An endpoint starts with its interface, and an interface with a table of
 * functions. Going through that table keeps a program that was built here working on the C original.
 */
typedef void (*uct_slot_t_)(void);

#define UCT_LIST_(...) __VA_ARGS__
#define UCT_SLOT_(iface, slot, type) ((type)((uct_slot_t_ *)(iface))[slot])

#define UCT_EP_CALL_(slot, result, name, parameters, arguments) \
    static __inline__ result uct_ep_##name(uct_ep_h ep, UCT_LIST_ parameters) \
    { \
        return UCT_SLOT_(*(uct_iface_h *)ep, slot, result(*)(uct_ep_h, UCT_LIST_ parameters))(ep, UCT_LIST_ arguments); \
    }

UCT_EP_CALL_(0, ucs_status_t, put_short, (const void *data, unsigned length, uint64_t remote, uct_rkey_t key),
             (data, length, remote, key))
UCT_EP_CALL_(1, ssize_t, put_bcopy, (uct_pack_callback_t pack, void *context, uint64_t remote, uct_rkey_t key),
             (pack, context, remote, key))
UCT_EP_CALL_(2, ucs_status_t, put_zcopy,
             (const uct_iov_t *pieces, size_t count, uint64_t remote, uct_rkey_t key, uct_completion_t *done),
             (pieces, count, remote, key, done))
UCT_EP_CALL_(4, ucs_status_t, get_bcopy,
             (uct_unpack_callback_t unpack, void *context, size_t length, uint64_t remote, uct_rkey_t key,
              uct_completion_t *done),
             (unpack, context, length, remote, key, done))
UCT_EP_CALL_(5, ucs_status_t, get_zcopy,
             (const uct_iov_t *pieces, size_t count, uint64_t remote, uct_rkey_t key, uct_completion_t *done),
             (pieces, count, remote, key, done))

UCT_EP_CALL_(6, ucs_status_t, am_short, (uint8_t id, uint64_t header, const void *data, unsigned length),
             (id, header, data, length))
UCT_EP_CALL_(7, ucs_status_t, am_short_iov, (uint8_t id, const uct_iov_t *pieces, size_t count), (id, pieces, count))
UCT_EP_CALL_(8, ssize_t, am_bcopy, (uint8_t id, uct_pack_callback_t pack, void *context, unsigned flags),
             (id, pack, context, flags))
UCT_EP_CALL_(9, ucs_status_t, am_zcopy,
             (uint8_t id, const void *header, unsigned header_length, const uct_iov_t *pieces, size_t count,
              unsigned flags, uct_completion_t *done),
             (id, header, header_length, pieces, count, flags, done))

#define UCT_ATOMICS_(bits, cswap_slot, fetch_slot) \
    UCT_EP_CALL_(cswap_slot, ucs_status_t, atomic_cswap##bits, \
                 (uint##bits##_t expected, uint##bits##_t value, uint64_t remote, uct_rkey_t key, \
                  uint##bits##_t *old, uct_completion_t *done), \
                 (expected, value, remote, key, old, done)) \
    UCT_EP_CALL_(fetch_slot, ucs_status_t, atomic##bits##_fetch, \
                 (uct_atomic_op_t operation, uint##bits##_t value, uint##bits##_t *old, uint64_t remote, \
                  uct_rkey_t key, uct_completion_t *done), \
                 (operation, value, old, remote, key, done))

UCT_ATOMICS_(32, 11, 14)
UCT_ATOMICS_(64, 10, 15)

UCT_EP_CALL_(26, ucs_status_t, flush, (unsigned flags, uct_completion_t *done), (flags, done))

static __inline__ ucs_status_t uct_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *done)
{
    return UCT_SLOT_(iface, 38, ucs_status_t(*)(uct_iface_h, unsigned, uct_completion_t *))(iface, flags, done);
}

static __inline__ void uct_iface_progress_enable(uct_iface_h iface, unsigned flags)
{
    UCT_SLOT_(iface, 40, void (*)(uct_iface_h, unsigned))(iface, flags);
}

/* A worker starts with a list of these, which a null function ends. */
struct uct_poller_ {
    unsigned (*poll)(void *context);
    void *context;
};

/** Returns how many events there were, which on this library is none. */
static __inline__ unsigned uct_worker_progress(uct_worker_h worker)
{
    const struct uct_poller_ *pollers = (const struct uct_poller_ *)worker;
    unsigned events = 0, index;

    for (index = 0; pollers[index].poll; index++)
        events += pollers[index].poll(pollers[index].context);
    return events;
}

#endif
