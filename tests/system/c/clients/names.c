/* Headers and names that a client's source spells out, and no other test of ours does. It is linked, never run. */

/* JUCX */
#include <ucs/arch/cpu.h>
#include <ucs/debug/assert.h>
#include <ucs/debug/debug_int.h>
#include <ucs/debug/log.h>
#include <ucs/debug/memtrack_int.h>
#include <ucs/profile/profile.h>
#include <ucs/type/spinlock.h>
/* The Go package, and Charm++ */
#include <ucs/datastruct/mpool.h>
#include <ucs/sys/string.h>
/* Open MPI, MPICH and Mercury */
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>
#include <uct/api/uct_def.h>

UCS_PROFILE_FUNC_VOID(callback, (memory), void *memory)
{
    ucs_trace_req("at %p", memory);
    ucs_free(memory);
}

void jucx(void)
{
    ucs_debug_disable_signals();
    ucs_assert_always(ucs_global_opts_set_value("LOG_LEVEL", "warn") == UCS_OK);
    ucs_debug("debug");
    ucs_warn("warning");
    ucs_error("error");
    UCS_PROFILE_CALL_VOID(callback, ucs_malloc(1, "a byte"));
}

const uint64_t btl_uct_constants[] = {
    UCT_IFACE_FLAG_AM_SHORT, UCT_IFACE_FLAG_AM_BCOPY, UCT_IFACE_FLAG_AM_ZCOPY, UCT_IFACE_FLAG_PUT_ZCOPY,
    UCT_IFACE_FLAG_GET_ZCOPY, UCT_IFACE_FLAG_ATOMIC_CPU, UCT_IFACE_FLAG_CONNECT_TO_IFACE, UCT_ATOMIC_OP_AND,
    UCT_ATOMIC_OP_OR, UCT_ATOMIC_OP_SWAP, UCT_ATOMIC_OP_CSWAP, UCT_CB_FLAG_ASYNC, UCT_PROGRESS_THREAD_SAFE,
    UCT_MD_MEM_ACCESS_REMOTE_PUT, UCT_MD_MEM_ACCESS_REMOTE_GET, UCT_MD_MEM_ACCESS_REMOTE_ATOMIC, UCT_MD_NAME_MAX,
    UCT_TL_NAME_MAX, UCT_COMPONENT_ATTR_FIELD_FLAGS,
};

void btl_uct(uct_component_h component, uct_md_h md, uct_ep_h ep, void *room)
{
    uct_mem_h registration;
    uct_rkey_bundle_t key;

    uct_md_mem_reg(md, room, 1, UCT_MD_MEM_ACCESS_ALL, &registration);
    uct_md_mkey_pack(md, registration, room);
    uct_rkey_unpack(component, room, &key);
    uct_rkey_release(component, &key);
    uct_md_mem_dereg(md, registration);
    uct_ep_get_address(ep, (uct_ep_addr_t *)room);
    uct_ep_connect_to_ep(ep, (uct_device_addr_t *)room, (uct_ep_addr_t *)room);
    uct_ep_destroy(ep);
}

int main(void) { return 0; }
