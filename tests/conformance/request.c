/* Requests: who owns them, and when their callbacks run. */
#include "suite.h"

CASE(request_callback_of_a_send)
{
    EACH_SIZE(size, 2 * MIB) {
        if (me->rank == 0) {
            receive_pattern(me, size, 1);
            continue;
        }
        outcome_t outcome;
        ucp_request_param_t param = on_send(&outcome);
        unsigned char *data = filled(size, 1);
        OK(await_callback(me, ucp_tag_send_nbx(EP, data, size, 1, &param), &outcome));
        release(data);
    }
}

/* The callback runs if and only if the call returned a request. */
CASE(request_immediate_completion)
{
    EACH_SIZE(size, 128 * KIB) {
        outcome_t outcome;
        ucp_tag_recv_info_t info;
        unsigned char *data = me->rank == 1 ? filled(size, 4) : blank(size);
        ucp_request_param_t param = me->rank == 1 ? on_send(&outcome) : on_tag(&outcome);
        param.op_attr_mask &= ~UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        if (me->rank == 0) {
            param.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
            param.recv_info.tag_info = &outcome.info;
            UNTIL(ucp_tag_probe_nb(me->worker, 4, EXACT, 0, &info));
        }
        void *request = me->rank == 1 ? ucp_tag_send_nbx(EP, data, size, 4, &param)
                                      : ucp_tag_recv_nbx(me->worker, data, size, 0, 0, &param);
        if (request)
            OK(await_callback(me, request, &outcome));
        barrier(me);
        EQUAL(outcome.calls, request != NULL);
        if (me->rank == 0) {
            EQUAL(outcome.info.sender_tag, 4);
            EQUAL(outcome.info.length, size);
        }
        VERIFY(data, size, 4);
        release(data);
    }
}

CASE(request_forced_immediate_completion, .ranks = 1)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    ucp_tag_recv_info_t info;
    size_t size = capped(8 * MIB);
    unsigned char *data = filled(size, 1);
    ucs_status_ptr_t result = ucp_tag_send_nbx(EP, data, size, 1, &param);
    CHECK(!UCS_PTR_IS_PTR(result));
    if (result == NULL)
        receive_pattern(me, size, 1);
    else
        STATUS(UCS_PTR_STATUS(result), UCS_ERR_NO_RESOURCE);
    linger(me);
    CHECK(ucp_tag_probe_nb(me->worker, 0, 0, 0, &info) == NULL);
    release(data);
}

CASE(request_supplied_by_the_caller)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(me->context, &attr));
    char *block = malloc(attr.request_size + 16), *own = block + attr.request_size;
    EACH_SIZE(size, 2 * MIB) {
        outcome_t outcome;
        unsigned char *data = me->rank == 1 ? filled(size, 2) : blank(size);
        ucp_request_param_t param = me->rank == 1 ? on_send(&outcome) : on_tag(&outcome);
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
        param.request = own;
        fill(block, attr.request_size, size); /* it need not be initialised */
        fill(own, 16, 0);
        void *request = me->rank == 1 ? ucp_tag_send_nbx(EP, data, size, 2, &param)
                                      : ucp_tag_recv_nbx(me->worker, data, size, 2, EXACT, &param);
        CHECK(request == own);
        UNTIL(ucp_request_check_status(own) != UCS_INPROGRESS);
        OK(ucp_request_check_status(own));
        EQUAL(outcome.calls, 1);
        CHECK(outcome.request == own);
        VERIFY(own, 16, 0);
        VERIFY(data, size, 2);
        release(data);
    }
    free(block);
}

/* Freeing a request lets its operation run on, without the callback. */
CASE(request_freed_early)
{
    EACH_SIZE(size, 2 * MIB) {
        outcome_t outcome;
        unsigned char *data = me->rank == 1 ? filled(size, 5) : blank(size);
        if (me->rank == 0) {
            ucp_request_param_t param = on_tag(&outcome);
            ucp_request_free(ucp_tag_recv_nbx(me->worker, data, size, 5, EXACT, &param));
        }
        barrier(me);
        if (me->rank == 1) {
            DONE(ucp_tag_send_sync_nbx(EP, data, size, 5, &plain));
            DONE(ucp_ep_flush_nbx(EP, &plain));
            send_pattern(me, EP, 1, 6);
        } else {
            receive_pattern(me, 1, 6);
            linger(me);
            EQUAL(outcome.calls, 0);
        }
        VERIFY(data, size, 5);
        release(data);
    }
}

typedef struct {
    rank_t *me;
    uint64_t value, received;
} chain_t;
enum { CHAIN = 500 };

/* Frees its own request and posts the next receive, all from inside the callback. */
static void receive_next(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info UNUSED, void *arg)
{
    chain_t *chain = arg;
    OK(status);
    if (request) {
        EQUAL(chain->value, chain->received++);
        ucp_request_free(request);
    }
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.recv = receive_next, .user_data = chain};
    while (chain->received < CHAIN && !ucp_tag_recv_nbx(chain->me->worker, &chain->value, 8, 1, EXACT, &param))
        EQUAL(chain->value, chain->received++);
}

CASE(request_calls_from_a_callback)
{
    chain_t chain = {.me = me};
    if (me->rank == 0)
        receive_next(NULL, UCS_OK, NULL, &chain);
    barrier(me);
    for (uint64_t index = 0; me->rank == 1 && index < CHAIN; index++)
        DONE(ucp_tag_send_nbx(EP, &index, 8, 1, &plain));
    UNTIL(me->rank == 1 || chain.received == CHAIN);
}

enum { OWN_BYTES = 200 };
static int live_requests;

static void init_request(void *request)
{
    EQUAL((uintptr_t)request % sizeof(void *), 0);
    fill(request, OWN_BYTES, 77);
    live_requests++;
}

static void clean_request(void *request)
{
    VERIFY(request, OWN_BYTES, 77);
    live_requests--;
}

CASE(request_init_and_cleanup, .ranks = 1, .bare = true)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE |
                                         UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_CLEANUP,
                           .features = UCP_FEATURE_TAG, .request_size = OWN_BYTES,
                           .request_init = init_request, .request_cleanup = clean_request};
    OK(ucp_init(&params, NULL, &me->context));
    me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
    void *requests[700];
    for (int round = 0; round < 2; round++) {
        for (size_t index = 0; index < COUNT(requests); index++)
            requests[index] = ucp_tag_recv_nbx(me->worker, NULL, 0, index, EXACT, &plain);
        CHECK(live_requests >= (int)COUNT(requests));
        for (size_t index = 0; index < COUNT(requests); index++) {
            ucp_request_cancel(me->worker, requests[index]);
            VERIFY(requests[index], OWN_BYTES, 77);
            STATUS(await(me, requests[index]), UCS_ERR_CANCELED);
        }
    }
    ucp_worker_destroy(me->worker);
    ucp_cleanup(me->context);
    EQUAL(live_requests, 0);
}

CASE(request_test_and_query, .ranks = 1)
{
    char room[8], text[512] = "";
    ucp_tag_recv_info_t info;
    ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE};
    void *request = ucp_tag_recv_nbx(me->worker, room, 8, 0, 0, &plain);
    STATUS(ucp_tag_recv_request_test(request, &info), UCS_INPROGRESS);
    OK(ucp_request_query(request, &attr));
    STATUS(attr.status, UCS_INPROGRESS);

    send_pattern(me, EP, 5, 42);
    UNTIL(ucp_tag_recv_request_test(request, &info) == UCS_OK);
    EQUAL(info.sender_tag, 42);
    EQUAL(info.length, 5);
    attr.field_mask |= UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE;
    attr.debug_string = text;
    attr.debug_string_size = sizeof(text);
    OK(ucp_request_query(request, &attr));
    OK(attr.status);
    EQUAL(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    CHECK(strlen(text) > 0);
    ucp_request_free(request);
}

CASE(request_hints_change_no_result)
{
    static const uint32_t hints[] = {UCP_OP_ATTR_FLAG_FAST_CMPL, UCP_OP_ATTR_FLAG_MULTI_SEND,
                                     UCP_OP_ATTR_FIELD_MEMORY_TYPE, UCP_OP_ATTR_FIELD_MEMH};
    EACH_SIZE(size, 2 * MIB) {
        for (size_t hint = 0; hint < COUNT(hints); hint++) {
            unsigned char *data = me->rank == 1 ? filled(size, hint) : blank(size);
            ucp_request_param_t param = {.op_attr_mask = hints[hint], .memory_type = memory->type};
            ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                        .address = data, .length = size + 1};
            OK(ucp_mem_map(me->context, &map, &param.memh));
            DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, data, size, 1, &param)
                               : ucp_tag_recv_nbx(me->worker, data, size, 1, EXACT, &param));
            VERIFY(data, size, hint);
            OK(ucp_mem_unmap(me->context, param.memh));
            release(data);
        }
    }
}

/* UCXX shows this text to its users, and its tests read the length and the memory in it. */
CASE(request_describes_its_buffer, .ranks = 1, .stricter = true)
{
    char text[256], wanted[64];
    ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_MEM_TYPE | UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                             UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                               .debug_string = text, .debug_string_size = sizeof(text)};
    /* ROCm cannot tell a program's managed memory from its pinned memory. */
    ucs_memory_type_t type = memory->type == UCS_MEMORY_TYPE_ROCM_MANAGED ? UCS_MEMORY_TYPE_HOST : memory->type;
    for (size_t size = 10; size < 200000; size *= 100) {
        unsigned char *data = filled(size, 1), *room = blank(size);
        void *requests[] = {ucp_tag_recv_nbx(me->worker, room, size, 1, EXACT, &plain),
                            ucp_tag_send_sync_nbx(EP, data, size, 2, &plain)};
        snprintf(wanted, sizeof(wanted), "length %zu in %s memory", size, ucs_memory_type_names[type]);
        for (size_t index = 0; index < COUNT(requests); index++) {
            OK(ucp_request_query(requests[index], &attr));
            NOTE("%.100s", text);
            EQUAL(attr.mem_type, type);
            CHECK(strstr(text, wanted));
        }
        ucp_request_cancel(me->worker, requests[0]);
        STATUS(await(me, requests[0]), UCS_ERR_CANCELED);
        DONE(ucp_tag_recv_nbx(me->worker, room, size, 2, EXACT, &plain));
        DONE(requests[1]);
        release(data);
        release(room);
    }
}

CASE(request_allocated_ahead, .ranks = 1, .stricter = true)
{
    uint64_t value;
    void *request = ucp_request_alloc(me->worker);
    CHECK(UCS_PTR_IS_PTR(request));
    OK(ucp_request_check_status(request));
    ucp_request_param_t own = {.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = request};
    for (ucp_tag_t tag = 0; tag < 3; tag++) {
        CHECK(ucp_tag_recv_nbx(me->worker, &value, 8, tag, EXACT, &own) == request);
        STATUS(ucp_request_check_status(request), UCS_INPROGRESS);
        /* The last is freed before it has ended, and goes on. */
        if (tag == 2)
            ucp_request_free(request);
        value = ~tag;
        DONE(ucp_tag_send_sync_nbx(EP, &tag, 8, tag, &plain));
        EQUAL(value, tag);
    }
    /* All come back: no more are ever in use than the worker has made already. */
    bool is_reused = false;
    for (int round = 0; round < 1000 && !is_reused; round++) {
        void *requests[] = {ucp_request_alloc(me->worker), ucp_request_alloc(me->worker)};
        is_reused = requests[0] == request || requests[1] == request;
        ucp_request_free(requests[0]);
        ucp_request_free(requests[1]);
    }
    CHECK(is_reused);
}
