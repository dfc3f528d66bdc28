/* What Open MPI, MPICH and libfabric ask of the library before they send anything. */
#include <assert.h>
#include <string.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/memory/memtype_cache.h>
#include <uct/api/version.h>

#if UCT_API < UCT_VERSION(1, 9) || UCT_API != (UCT_VERNO_MAJOR << UCT_MAJOR_BIT | UCT_VERNO_MINOR << UCT_MINOR_BIT)
#error "Open MPI's configure compares versions in the preprocessor"
#endif

static void memory_types(void)
{
    static char range[4096];
    ucs_memory_info_t info;

    assert(ucs_memtype_cache_lookup(NULL, 0, NULL) == UCS_ERR_UNSUPPORTED);
    ucs_memtype_cache_update(range, sizeof(range), UCS_MEMORY_TYPE_UNKNOWN, UCS_SYS_DEVICE_ID_UNKNOWN);
    ucs_memtype_cache_update(range, sizeof(range), UCS_MEMORY_TYPE_CUDA, UCS_SYS_DEVICE_ID_UNKNOWN, 0);
    assert(ucs_memtype_cache_lookup(range, sizeof(range), &info) == UCS_ERR_UNSUPPORTED);
    ucs_memtype_cache_remove(range, sizeof(range));
}

static size_t key_length(ucp_context_h context, void *memory, size_t size)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = memory,
                                   .length = size};
    ucp_mem_h region;
    void *key;
    size_t length;

    assert(ucp_mem_map(context, &params, &region) == UCS_OK && ucp_rkey_pack(context, region, &key, &length) == UCS_OK);
    ucp_rkey_buffer_release(key);
    assert(ucp_mem_unmap(context, region) == UCS_OK);
    return length;
}

/* libfabric has 64 bytes for a key, and its programs take a peer's key to be as long as their own. */
static void keys(ucp_context_h context)
{
    static char large[1 << 24];
    char small;
    size_t length = key_length(context, &small, 1);

    assert(length <= 64 && length == key_length(context, large, sizeof(large)));
}

static size_t address_length(ucp_context_h context)
{
    ucp_worker_params_t worker_params = {0};
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t length;

    assert(ucp_worker_create(context, &worker_params, &worker) == UCS_OK);
    assert(ucp_worker_get_address(worker, &address, &length) == UCS_OK);
    ucp_worker_release_address(worker, address);
    ucp_worker_destroy(worker);
    return length;
}

int main(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_context_h context;

    assert(strcmp(UCT_VERNO_STRING, ucp_get_version_string()) == 0);
    /* An Open MPI without hooks of its own warns of corrupt data unless these succeed. */
    assert(ucm_test_events(UCM_EVENT_VM_UNMAPPED) == UCS_OK && ucm_test_external_events(UCM_EVENT_VM_UNMAPPED) == UCS_OK);
    memory_types();
    assert(ucp_init(&params, NULL, &context) == UCS_OK);
    keys(context);
    printf("%zu\n", address_length(context));
    ucp_cleanup(context);
    return 0;
}
