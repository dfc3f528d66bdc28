/* Exported memory handles. Rank 1 sends from and receives into memory of rank 0, which makes no call meanwhile. */
#include "suite.h"

#define IMPORTING (UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_EXPORTED_MEMH)

typedef struct {
    ucs_status_t status;
    char bytes[1024];
} exported_t;

/* Returns rank 1's handle. That is NULL where the transports leave no way to the memory, which both calls may say. */
static ucp_mem_h pass_handle(rank_t *me, const window_t *window)
{
    exported_t exported;
    ucp_mem_h memh = NULL;
    if (me->rank == 0) {
        void *packed;
        size_t length;
        ucp_memh_pack_params_t params = {UCP_MEMH_PACK_PARAM_FIELD_FLAGS, UCP_MEMH_PACK_FLAG_EXPORT};
        exported.status = ucp_memh_pack(window->memh, &params, &packed, &length);
        if (exported.status == UCS_OK) {
            CHECK(length <= sizeof(exported.bytes));
            memcpy(exported.bytes, packed, length);
            ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});
        }
        tell(me, 1, &exported, sizeof(exported));
        return NULL;
    }
    hear(me, 0, &exported, sizeof(exported));
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER,
                                   .exported_memh_buffer = exported.bytes};
    ucs_status_t status = exported.status ? exported.status : ucp_mem_map(me->context, &params, &memh);
    const char *transports = getenv("UCX_TLS");
    if (uses_transport(EP, "posix") && (window->allocated || (transports && strcmp(transports, "all") == 0)))
        OK(status);
    CHECK(status == UCS_OK || status == UCS_ERR_UNSUPPORTED || status == UCS_ERR_UNREACHABLE);
    return memh;
}

/* Moves the bytes through the importer's own buffers, and so to the second half of the window. */
static void copy_within(rank_t *me, ucp_mem_h memh, char *start, size_t size)
{
    ucp_request_param_t there = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = memh};
    unsigned char *own = blank(size);
    void *send = ucp_tag_send_nbx(me->eps[1], start, size, 1, &there);
    DONE(ucp_tag_recv_nbx(me->worker, own, size, 1, EXACT, &plain));
    DONE(send);
    VERIFY(own, size, size);
    there.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    there.memory_type = UCS_MEMORY_TYPE_HOST;
    void *receive = ucp_tag_recv_nbx(me->worker, start + size, size, 2, EXACT, &there);
    DONE(ucp_tag_send_nbx(me->eps[1], own, size, 2, &plain));
    DONE(receive);
    release(own);
}

CASE(exported_memory_is_sent_from_and_received_into, .features = IMPORTING, .apart = true, .on_host = true, .stricter = true)
{
    if (me->rank == 1)
        me->eps[1] = connect_worker(me, 1, me->worker, (ucp_ep_params_t){0});
    for (size_t round = 0; round < 4; round++) {
        size_t size = round / 2 ? capped(3 * MIB) + 1 : 9;
        window_t window = open_window(me, 2 * size, round % 2, 0);
        ucp_mem_h memh = pass_handle(me, &window);
        if (me->rank == 0) {
            fill(window.local, size, size);
            pass_turn(me);
            idle_until_turn(me);
        } else {
            idle_until_turn(me);
            if (memh)
                copy_within(me, memh, (char *)window.address, size);
            pass_turn(me);
        }
        me->rank == 1 ? tell(me, 0, &memh, sizeof(memh)) : hear(me, 1, &memh, sizeof(memh));
        if (memh && me->rank == 0)
            VERIFY(window.local + size, size, size);
        if (memh && me->rank == 1)
            OK(ucp_mem_unmap(me->context, memh));
        close_window(me, &window);
    }
}

CASE(exported_memory_is_checked, .features = IMPORTING, .apart = true, .on_host = true, .stricter = true)
{
    for (int allocated = 0; allocated < 2; allocated++) {
        window_t window = open_window(me, 100, allocated, UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE);
        ucp_mem_h memh = pass_handle(me, &window);
        ucp_request_param_t there = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = memh};
        char *start = (char *)window.address;
        if (memh) {
            ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
            OK(ucp_mem_query(memh, &attr));
            CHECK(attr.address == start && attr.length == 100);
            STATUS(await(me, ucp_tag_send_nbx(EP, start + 1, 100, 1, &there)), UCS_ERR_OUT_OF_RANGE);
            STATUS(await(me, ucp_tag_recv_nbx(me->worker, start, 100, 1, EXACT, &there)), UCS_ERR_INVALID_PARAM);
        }
        barrier(me);
        if (me->rank == 0) {
            OK(ucp_mem_unmap(me->context, window.memh));
            window.memh = NULL;
        }
        barrier(me);
        if (memh) {
            CHECK(await(me, ucp_tag_send_nbx(EP, start, 100, 1, &there)) < 0);
            OK(ucp_mem_unmap(me->context, memh));
        }
        close_window(me, &window);
    }
}
