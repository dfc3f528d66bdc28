/* Versions, settings, queries and the print calls. */
#include <stddef.h>

#include "suite.h"

/* What `call` writes to `stream`. The text lasts until the next use. */
static char *printed;
#define PRINTED(call)                                      \
    ({                                                     \
        size_t length_;                                    \
        free(printed);                                     \
        FILE *stream = open_memstream(&printed, &length_); \
        call;                                              \
        fclose(stream);                                    \
        NOTE("%s", printed);                               \
        printed;                                           \
    })

CASE(query_library, .ranks = 1, .bare = true)
{
    unsigned major, minor, release;
    char version[40];
    ucp_get_version(&major, &minor, &release);
    snprintf(version, sizeof(version), "%u.%u.%u", major, minor, release);
    CHECK(major == 1 && strcmp(version, ucp_get_version_string()) == 0);

    ucp_lib_attr_t attr = {.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
    OK(ucp_lib_query(&attr));
    EQUAL(attr.max_thread_level, UCS_THREAD_MODE_MULTI);
    CHECK(strcmp(ucs_status_string(UCS_OK), "Success") == 0);
    CHECK(strcmp(ucs_status_string(UCS_ERR_MESSAGE_TRUNCATED), "Message truncated") == 0);
}

CASE(query_settings, .ranks = 1, .bare = true)
{
    ucp_config_t *config;
    setenv("UCX_MAX_RNDV_RAILS", "3", 1);
    setenv("MINE_UCX_MAX_RNDV_RAILS", "5", 1);
    OK(ucp_config_read(NULL, NULL, &config));
    CHECK(strstr(PRINTED(ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG)), "UCX_MAX_RNDV_RAILS=3\n"));
    ucp_config_release(config);

    OK(ucp_config_read("MINE", NULL, &config));
    CHECK(strstr(PRINTED(ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG)), "UCX_MAX_RNDV_RAILS=5\n"));
    OK(ucp_config_modify(config, "TLS", "self"));
    STATUS(ucp_config_modify(config, "MAX_RNDV_RAILS", "plenty"), UCS_ERR_INVALID_PARAM);
    STATUS(ucp_config_modify(config, "SEG_SIZE", "large"), UCS_ERR_INVALID_PARAM);
    OK(ucp_config_modify(config, "SEG_SIZE", "3M"));
    PRINTED(ucp_config_print(config, stream, "My title", UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER));
    CHECK(strstr(printed, "My title") && strstr(printed, "UCX_TLS=self\n"));

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    OK(ucp_init(&params, config, &me->context));
    ucp_config_release(config);
    PRINTED(ucp_context_print_info(me->context, stream));
    CHECK(strstr(printed, "self/memory") && !strstr(printed, "tcp/"));
    ucp_cleanup(me->context);
}

CASE(query_names, .ranks = 1, .bare = true)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NAME,
                           .features = UCP_FEATURE_TAG, .name = "a context"};
    ucp_context_attr_t context = {.field_mask = UCP_ATTR_FIELD_NAME | UCP_ATTR_FIELD_MEMORY_TYPES};
    OK(ucp_init(&params, NULL, &me->context));
    OK(ucp_context_query(me->context, &context));
    CHECK(strcmp(context.name, "a context") == 0 && context.memory_types & UCS_BIT(UCS_MEMORY_TYPE_HOST));

    ucp_worker_params_t named = {.field_mask = UCP_WORKER_PARAM_FIELD_NAME,
                                 .name = "a worker whose name is longer than the room for it"};
    ucp_worker_attr_t worker = {.field_mask = UCP_WORKER_ATTR_FIELD_NAME | UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    OK(ucp_worker_create(me->context, &named, &me->worker));
    OK(ucp_worker_query(me->worker, &worker));
    EQUAL(strlen(worker.name), UCP_ENTITY_NAME_MAX - 1);
    CHECK(strncmp(worker.name, named.name, UCP_ENTITY_NAME_MAX - 1) == 0);
    EQUAL(worker.thread_mode, UCS_THREAD_MODE_SINGLE);
    ucp_worker_destroy(me->worker);
    ucp_cleanup(me->context);
}

/* A caller built against an older release passes a shorter struct. */
CASE(query_writes_only_what_is_asked, .ranks = 1)
{
    ucp_worker_attr_t attr;
    memset(&attr, UNTOUCHED, sizeof(attr));
    attr.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
    OK(ucp_worker_query(me->worker, &attr));
    VERIFY_BLANK(&attr.address_flags, sizeof(attr) - offsetof(ucp_worker_attr_t, address_flags));
}

static uint64_t uid_of(ucp_worker_h worker)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucp_worker_address_attr_t address = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    OK(ucp_worker_query(worker, &attr));
    OK(ucp_worker_address_query(attr.address, &address));
    ucp_worker_release_address(worker, attr.address);
    return address.worker_uid;
}

CASE(query_worker_identity, .ranks = 1, .unconnected = true)
{
    ucp_worker_h other = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
    CHECK(uid_of(me->worker) == uid_of(me->worker) && uid_of(me->worker) != uid_of(other));
    ucp_worker_destroy(other);
}

CASE(query_endpoint, .apart = true, .unconnected = true)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_USER_DATA, .user_data = me};
    EP = connect_worker(me, me->partner, me->worker, params);
    DONE(ucp_ep_flush_nbx(EP, &plain));

    /* Entries of a later release are longer. */
    struct { ucp_transport_entry_t entry; unsigned char more[8]; } entries[8];
    memset(entries, UNTOUCHED, sizeof(entries));
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_USER_DATA | UCP_EP_ATTR_FIELD_TRANSPORTS | UCP_EP_ATTR_FIELD_NAME,
                          .transports = {&entries[0].entry, COUNT(entries), sizeof(entries[0])}};
    OK(ucp_ep_query(EP, &attr));
    CHECK(attr.user_data == me && attr.name[0] != 0 && attr.transports.num_entries > 0);
    for (unsigned index = 0; index < attr.transports.num_entries; index++) {
        CHECK(strlen(entries[index].entry.transport_name) > 0 && strlen(entries[index].entry.device_name) > 0);
        VERIFY_BLANK(entries[index].more, 8);
    }
    CHECK(strstr(PRINTED(ucp_ep_print_info(EP, stream)), entries[0].entry.transport_name));

    attr.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    STATUS(ucp_ep_query(EP, &attr), UCS_ERR_NOT_CONNECTED);
}

CASE(query_estimated_time)
{
    ucp_ep_evaluate_perf_param_t param = {.field_mask = UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, .message_size = 8};
    ucp_ep_evaluate_perf_attr_t small = {.field_mask = UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME}, large = small;
    DONE(ucp_ep_flush_nbx(EP, &plain));
    OK(ucp_ep_evaluate_perf(EP, &param, &small));
    param.message_size = 16 * MIB;
    OK(ucp_ep_evaluate_perf(EP, &param, &large));
    CHECK(small.estimated_time > 0 && large.estimated_time > small.estimated_time && large.estimated_time < 10);
}

CASE(query_print_calls, .ranks = 1)
{
    /* Open MPI picks UCX by the lines of this form. */
    char transport[32], device[32];
    const char *line = strstr(PRINTED(ucp_context_print_info(me->context, stream)), "resource 0");
    CHECK(line && sscanf(line, "resource 0 : md %*d dev %*d flags %*s %31[^/ ]/%31s", transport, device) == 2);
    CHECK(strstr(PRINTED(ucp_worker_print_info(me->worker, stream)), "address"));
    CHECK(strstr(PRINTED(ucp_mem_print_info("64K", me->context, stream)), "allocat"));
}
