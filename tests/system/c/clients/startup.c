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

static size_t address_length(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_worker_params_t worker_params = {0};
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t length;

    assert(ucp_init(&params, NULL, &context) == UCS_OK);
    assert(ucp_worker_create(context, &worker_params, &worker) == UCS_OK);
    assert(ucp_worker_get_address(worker, &address, &length) == UCS_OK);
    ucp_worker_release_address(worker, address);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return length;
}

int main(void)
{
    assert(strcmp(UCT_VERNO_STRING, ucp_get_version_string()) == 0);
    /* An Open MPI without hooks of its own warns of corrupt data unless these succeed. */
    assert(ucm_test_events(UCM_EVENT_VM_UNMAPPED) == UCS_OK && ucm_test_external_events(UCM_EVENT_VM_UNMAPPED) == UCS_OK);
    memory_types();
    printf("%zu\n", address_length());
    return 0;
}
