/* Bad input gets a status. Release builds of the C original leave most of these checks out. */
#include "suite.h"

#define INVALID(call) STATUS(call, UCS_ERR_INVALID_PARAM)
#define REFUSED(operation) INVALID(await(me, operation))

CASE(misuse_missing_fields, .ranks = 1)
{
    ucp_ep_h ep;
    ucp_mem_h memh;
    ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS, .address = &map, .length = 8};
    INVALID(ucp_ep_create(me->worker, &(ucp_ep_params_t){0}, &ep));
    INVALID(ucp_mem_map(me->context, &map, &memh));
    map.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    INVALID(ucp_mem_map(me->context, &map, &memh));
    map.field_mask |= UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    map.flags = UCP_MEM_MAP_FIXED;
    INVALID(ucp_mem_map(me->context, &map, &memh));
    INVALID(ucp_worker_set_am_recv_handler(me->worker, &(ucp_am_handler_param_t){0}));
    INVALID(ucp_dt_query(ucp_dt_make_iov(), &(ucp_datatype_attr_t){.field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE}));
}

CASE(misuse_no_usable_transport, .ranks = 1, .bare = true)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    setenv("UCX_TLS", "pigeon", 1);
    STATUS(ucp_init(&params, NULL, &me->context), UCS_ERR_NO_DEVICE);
}

CASE(misuse_unreachable_peer, .bare = true, .apart = true)
{
    setenv("UCX_TLS", "self", 1);
    me->context = new_context(UCP_FEATURE_TAG);
    me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
    publish_address(me, me->partner, me->worker);
    size_t length;
    hear(me, me->partner, &length, sizeof(length));
    unsigned char *address = host_blank(length);
    hear(me, me->partner, address, length);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (ucp_address_t *)address};
    ucp_ep_h ep;
    STATUS(ucp_ep_create(me->worker, &params, &ep), UCS_ERR_UNREACHABLE);
    release(address);
}

CASE(misuse_features_not_asked_for, .ranks = 1, .features = UCP_FEATURE_AMO32, .stricter = true)
{
    uint64_t data = 0;
    size_t length;
    int fd;
    REFUSED(ucp_tag_send_nbx(EP, &data, 8, 1, &plain));
    REFUSED(ucp_tag_send_sync_nbx(EP, &data, 8, 1, &plain));
    REFUSED(ucp_tag_recv_nbx(me->worker, &data, 8, 1, EXACT, &plain));
    REFUSED(ucp_stream_send_nbx(EP, &data, 8, &plain));
    REFUSED(ucp_stream_recv_nbx(EP, &data, 8, &length, &plain));
    REFUSED(ucp_am_send_nbx(EP, 1, NULL, 0, &data, 8, &plain));
    INVALID(ucp_worker_get_efd(me->worker, &fd));
    INVALID(ucp_worker_arm(me->worker));
    INVALID(ucp_worker_wait(me->worker));
}

CASE(misuse_values_out_of_range, .ranks = 1, .stricter = true)
{
    char data[8];
    ucp_context_h context;
    ucp_worker_h worker;
    INVALID(ucp_init(&(ucp_params_t){0}, NULL, &context));
    INVALID(ucp_worker_create(me->context, &(ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                                                  .thread_mode = UCS_THREAD_MODE_LAST}, &worker));
    INVALID(ucp_worker_create(me->context, &(ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT,
                                                                  .am_alignment = 24}, &worker));

    ucp_request_param_t strided = with_datatype(UCP_DATATYPE_STRIDED), huge = with_datatype(ucp_dt_make_contig(MIB));
    REFUSED(ucp_tag_send_nbx(EP, data, 1, 1, &strided));
    REFUSED(ucp_tag_send_nbx(EP, data, SIZE_MAX / 2, 1, &huge));

    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(me->worker, &attr));
    unsigned char *header = host_blank(2 * attr.max_am_header + 1);
    REFUSED(ucp_am_send_nbx(EP, 1, header, 2 * attr.max_am_header + 1, NULL, 0, &plain));
    REFUSED(ucp_am_send_nbx(EP, 65536, NULL, 0, NULL, 0, &plain));
    release(header);

    ucp_mem_h memh;
    ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                .length = SIZE_MAX - 9, .flags = UCP_MEM_MAP_ALLOCATE};
    CHECK(ucp_mem_map(me->context, &map, &memh) < 0);
}

/* A copy of `length` bytes with one bit flipped, and room behind it for a length that the damage grew. */
static void *damaged(const void *whole, size_t length, size_t at)
{
    static unsigned char copy[128 * KIB];
    memcpy(copy, whole, length);
    copy[at] ^= 1 << at % 8;
    NOTE("byte %zu of %zu", at, length);
    return copy;
}

CASE(misuse_damaged_address, .ranks = 1, .unconnected = true, .stricter = true)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(me->worker, &attr));
    for (size_t at = 0; at < attr.address_length; at++) {
        ucp_ep_h ep;
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                  .address = damaged(attr.address, attr.address_length, at)};
        CHECK(ucp_ep_create(me->worker, &params, &ep) < 0);
    }
    ucp_worker_release_address(me->worker, attr.address);
}

CASE(misuse_damaged_key, .ranks = 1, .stricter = true)
{
    window_t window = open_window(me, 4096, true, 0);
    void *key;
    size_t length;
    OK(ucp_rkey_pack(me->context, window.memh, &key, &length));
    for (size_t at = 0; at < length; at++) {
        ucp_rkey_h rkey;
        CHECK(ucp_ep_rkey_unpack(EP, damaged(key, length, at), &rkey) < 0);
    }
    ucp_rkey_buffer_release(key);
    close_window(me, &window);
}
