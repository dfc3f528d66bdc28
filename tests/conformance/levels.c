/* What the later levels of the API have added, and programs that were built before. */
#include <sys/mman.h>
#include <ucp/api/device/ucp_host.h>
#include <unistd.h>

#include "suite.h"

/* A copy of the first bytes of a struct, with nothing readable behind them. */
static void *cut_short(const void *whole, size_t length)
{
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - length, whole, length);
}

/* Their structs end earlier, and their UCS_MEMORY_TYPE_UNKNOWN is a smaller number. */
CASE(level_of_older_programs, .ranks = 1, .bare = true, .on_host = true, .stricter = true)
{
    static const unsigned unknown_at[][2] = {{13, 5}, {15, 5}, {16, 6}, {17, 9}, {18, 9}, {20, 9}, {21, 10}};
    for (size_t index = 0; index < COUNT(unknown_at); index++) {
        NOTE("level 1.%u", unknown_at[index][0]);
        ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NAME,
                               .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA, .name = "old"};
        OK(ucp_init_version(1, unknown_at[index][0], cut_short(&params, offsetof(ucp_params_t, node_local_id)), NULL,
                            &me->context));
        ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_NAME | UCP_ATTR_FIELD_REQUEST_SIZE};
        OK(ucp_context_query(me->context, cut_short(&attr, offsetof(ucp_context_attr_t, device_counter_size))));
        me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
        EP = connect_worker(me, 0, me->worker, (ucp_ep_params_t){0});

        uint64_t sent = index, got = ~sent;
        ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE, .memory_type = unknown_at[index][1]};
        ucp_request_param_t *param = cut_short(&whole, offsetof(ucp_request_param_t, memh));
        void *receive = ucp_tag_recv_nbx(me->worker, &got, 8, 1, EXACT, param);
        DONE(ucp_tag_send_nbx(EP, &sent, 8, 1, param));
        DONE(receive);
        EQUAL(got, sent);
        ucp_mem_h memh;
        ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                  UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                    .address = &got, .length = 8, .memory_type = whole.memory_type};
        OK(ucp_mem_map(me->context, cut_short(&map, offsetof(ucp_mem_map_params_t, exported_memh_buffer)), &memh));
        OK(ucp_mem_unmap(me->context, memh));
        ucp_worker_destroy(me->worker);
        ucp_cleanup(me->context);
    }
    EP = NULL;
    me->worker = NULL;
    me->context = NULL;
}

CASE(level_with_a_local_id, .ranks = 1, .bare = true)
{
    static const size_t ids[] = {0, 3, SIZE_MAX - 1, SIZE_MAX};
    for (size_t index = 0; index < COUNT(ids); index++) {
        ucp_context_h context;
        ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NODE_LOCAL_ID,
                               .features = UCP_FEATURE_TAG, .node_local_id = ids[index]};
        OK(ucp_init(&params, NULL, &context));
        ucp_cleanup(context);
    }
}

CASE(device_counter, .features = UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_DEVICE)
{
    const ucp_device_counter_params_t params = {0};
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE};
    OK(ucp_context_query(me->context, &attr));
    EQUAL(attr.device_counter_size, 8);
    window_t window = open_window(me, 16, true, 0);
    if (me->rank == 0) {
        OK(ucp_device_counter_init(me->worker, &params, window.local));
        EQUAL(ucp_device_counter_read(me->worker, &params, window.local), 0);
        VERIFY_BLANK(window.local + 8, 8);
    }
    barrier(me);
    uint64_t step = 1ull << 40;
    ucp_request_param_t word = with_datatype(ucp_dt_make_contig(8));
    if (me->rank == 1)
        DONE(ucp_atomic_op_nbx(EP, UCP_ATOMIC_OP_ADD, &step, 1, window.address, window.rkey, &word));
    else
        UNTIL(ucp_device_counter_read(me->worker, &params, window.local) == step);
    close_window(me, &window);
}

/* A GPU's kernels cannot reach host memory on the original either. */
CASE(device_lists_of_host_memory_are_refused, .ranks = 1, .on_host = true, .features = UCP_FEATURE_RMA | UCP_FEATURE_DEVICE)
{
    window_t window = open_window(me, 8, false, 0);
    ucp_device_mem_list_elem_t element = {.field_mask = UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH |
                                                        UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR,
                                          .memh = window.memh, .local_addr = window.local};
    ucp_device_mem_list_params_t params = {
        .field_mask = UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
                      UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER,
        .element_size = sizeof(element), .num_elements = 1, .worker = me->worker, .elements = &element};
    ucp_device_local_mem_list_h local;
    ucp_device_remote_mem_list_h remote;
    CHECK(ucp_device_local_mem_list_create(&params, &local) < 0);
    /* NIXL would try again for as long as it gets this status. */
    ucs_status_t status = ucp_device_remote_mem_list_create(&params, &remote);
    CHECK(status < 0 && status != UCS_ERR_NOT_CONNECTED);
    close_window(me, &window);
}
