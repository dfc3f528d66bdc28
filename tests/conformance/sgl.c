/* Scatter-gather lists. Rank 1 works on two windows of rank 0. */
#include "suite.h"

enum { MOST = 600 };

typedef struct {
    size_t count;
    void *buffers[MOST];
    size_t lengths[MOST];
    uint64_t addresses[MOST];
    ucp_rkey_h keys[MOST];
    ucp_dt_local_sgl_t local;
    ucp_dt_remote_sgl_t remote;
} list_t;

static void add(list_t *list, void *buffer, size_t length, const window_t *window, size_t offset)
{
    size_t index = list->count++;
    list->buffers[index] = buffer;
    list->lengths[index] = length;
    list->addresses[index] = window->address + offset;
    list->keys[index] = window->rkey;
    list->local = (ucp_dt_local_sgl_t){.field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                       .buffers = list->buffers, .lengths = list->lengths};
    list->remote = (ucp_dt_remote_sgl_t){.field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                                       UCP_DT_REMOTE_SGL_FIELD_LENGTHS | UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                         .remote_addrs = list->addresses, .lengths = list->lengths, .rkeys = list->keys};
}

static ucp_request_param_t listing(const list_t *list, ucp_request_param_t param)
{
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE |
                          UCP_OP_ATTR_FIELD_REMOTE_COUNT;
    param.datatype = param.remote_datatype = ucp_dt_make_sgl();
    param.remote = &list->remote;
    param.remote_count = list->count;
    return param;
}

static ucs_status_ptr_t put(rank_t *me, list_t *list, ucp_request_param_t param)
{
    return ucp_put_nbx(EP, &list->local, list->count, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID, &param);
}

static ucs_status_ptr_t get(rank_t *me, list_t *list, ucp_request_param_t param)
{
    return ucp_get_nbx(EP, &list->local, list->count, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID, &param);
}

/* Most are short, some are empty, and a few are longer than any ring. */
static size_t length_of(size_t index)
{
    return index % 199 == 7 ? capped(700 * KIB) : index % 50 * 61;
}

CASE(sgl_put_and_get, .stricter = true)
{
    static list_t out, back;
    window_t windows[] = {open_window(me, 3 * MIB, false, 0), open_window(me, 3 * MIB, true, 0)};
    size_t offsets[MOST], ends[2] = {0, 0};
    for (size_t index = 0; index < MOST; index++) {
        offsets[index] = ends[index % 2];
        ends[index % 2] += length_of(index) + 3;
    }
    if (me->rank == 1) {
        out.count = back.count = 0;
        for (size_t index = 0; index < MOST; index++) {
            add(&out, filled(length_of(index), index), length_of(index), &windows[index % 2], offsets[index]);
            add(&back, blank(length_of(index)), length_of(index), &windows[index % 2], offsets[index]);
        }
        outcome_t outcome;
        OK(await_callback(me, put(me, &out, listing(&out, on_send(&outcome))), &outcome));
        for (size_t index = 0; index < MOST; index++)
            set_bytes(out.buffers[index], 0, length_of(index));
        DONE(ucp_ep_flush_nbx(EP, &plain));
        DONE(get(me, &back, listing(&back, plain)));
        for (size_t index = 0; index < MOST; index++) {
            VERIFY(back.buffers[index], length_of(index), index);
            release(out.buffers[index]);
            release(back.buffers[index]);
        }
    }
    barrier(me);
    for (size_t index = 0; index < MOST && me->rank == 0; index++) {
        VERIFY(windows[index % 2].local + offsets[index], length_of(index), index);
        VERIFY_BLANK(windows[index % 2].local + offsets[index] + length_of(index), 3);
    }
    close_window(me, &windows[0]);
    close_window(me, &windows[1]);
}

/* The request is let go at once, as NIXL does, and a flush stands for it. */
CASE(sgl_strided_blocks, .stricter = true)
{
    enum { BLOCK = 3000, STRIDE = 4001, BLOCKS = 300 };
    window_t window = open_window(me, BLOCK * BLOCKS, false, 0);
    if (me->rank == 1) {
        list_t list = {0};
        size_t count = BLOCKS, stride = STRIDE, whole = BLOCK * BLOCKS;
        unsigned char *data = blank(STRIDE * BLOCKS);
        for (size_t block = 0; block < BLOCKS; block++)
            fill(data + block * STRIDE, BLOCK, block);
        add(&list, data, BLOCK, &window, 0);
        list.local.field_mask |= UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES;
        list.local.counts = &count;
        list.local.strides = &stride;
        list.remote.lengths = &whole;
        void *request = put(me, &list, listing(&list, plain));
        CHECK(!UCS_PTR_IS_ERR(request));
        if (request)
            ucp_request_free(request);
        DONE(ucp_ep_flush_nbx(EP, &plain));
        release(data);
    }
    barrier(me);
    for (size_t block = 0; block < BLOCKS && me->rank == 0; block++)
        VERIFY(window.local + block * BLOCK, BLOCK, block);
    close_window(me, &window);
}

CASE(sgl_bad_lists, .stricter = true)
{
    window_t window = open_window(me, 100, false, 0);
    if (me->rank == 1) {
        list_t list = {0};
        size_t others[] = {10, 11};
        unsigned char *data = blank(10);
        add(&list, data, 10, &window, 0);
        add(&list, data, 10, &window, 91);
        ucp_request_param_t param = listing(&list, plain);
        STATUS(await(me, get(me, &list, param)), UCS_ERR_OUT_OF_RANGE);
        list.addresses[1] = window.address;
        STATUS(await(me, ucp_put_nbx(EP, &list.local, 2, window.address, window.rkey, &param)), UCS_ERR_INVALID_PARAM);
        STATUS(await(me, ucp_tag_send_nbx(EP, &list.local, 2, 1, &param)), UCS_ERR_INVALID_PARAM);
        STATUS(await(me, put(me, &list, with_datatype(ucp_dt_make_sgl()))), UCS_ERR_INVALID_PARAM);
        param.remote_count = 1;
        STATUS(await(me, put(me, &list, param)), UCS_ERR_INVALID_PARAM);
        param.remote_count = 2;
        list.keys[1] = NULL;
        STATUS(await(me, put(me, &list, param)), UCS_ERR_INVALID_PARAM);
        list.keys[1] = window.rkey;
        list.remote.lengths = others;
        STATUS(await(me, put(me, &list, param)), UCS_ERR_INVALID_PARAM);
        list.remote.field_mask &= ~UCP_DT_REMOTE_SGL_FIELD_LENGTHS;
        STATUS(await(me, put(me, &list, param)), UCS_ERR_INVALID_PARAM);
        release(data);
    }
    close_window(me, &window);
}

/* The owner makes no call, so over a network the blocks are all still under way. */
CASE(sgl_ends_once_when_its_endpoint_is_closed, .apart = true, .peer_errors = true, .stricter = true)
{
    window_t window = open_window(me, MIB, false, 0);
    if (me->rank == 0) {
        pass_turn(me);
        idle_until_turn(me);
    } else {
        list_t list = {0};
        outcome_t outcome;
        unsigned char *data = blank(MIB);
        for (size_t at = 0; at < MIB; at += 16 * KIB)
            add(&list, data + at, 16 * KIB, &window, at);
        idle_until_turn(me);
        void *request = get(me, &list, listing(&list, on_send(&outcome)));
        force_close(me, &EP);
        ucs_status_t status = await_callback(me, request, &outcome);
        CHECK(status == UCS_ERR_CANCELED || status == UCS_OK);
        release(data);
        pass_turn(me);
    }
    if (me->rank == 0)
        force_close(me, &EP);
    close_window(me, &window);
}
