/* Holds the macros and inline functions of the headers to their meaning. Valid as C and as C++. */
#include <assert.h>
#include <string.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>

#if UCP_API_VERSION != UCP_VERSION(1, 22) || UCP_API_VERSION != 0x01160000
#error "the preprocessor must be able to compare API levels"
#endif

static void statuses(void)
{
    for (int value = UCS_ERR_LAST; value <= UCS_OK; value++) {
        ucs_status_ptr_t result = UCS_STATUS_PTR(value);
        assert(UCS_PTR_IS_ERR(result) == (value != UCS_OK) && UCS_STATUS_IS_ERR(value) == (value != UCS_OK));
        assert(!UCS_PTR_IS_PTR(result) && UCS_PTR_STATUS(result) == value && UCS_PTR_RAW_STATUS(result) == value);
        assert(UCS_IS_LINK_ERROR(value) == (value <= -40 && value >= -59));
        assert(UCS_IS_ENDPOINT_ERROR(value) == (value <= -60 && value >= -89));
    }
    void *requests[] = {(void *)1, requests, (void *)(UCS_ERR_LAST - 1L)};
    for (size_t index = 0; index < ucs_static_array_size(requests); index++) {
        assert(UCS_PTR_IS_PTR(requests[index]) && !UCS_PTR_IS_ERR(requests[index]));
        assert(UCS_PTR_STATUS(requests[index]) == UCS_INPROGRESS);
    }
    assert(strcmp(ucs_status_string(UCS_ERR_CANCELED), "Request canceled") == 0);
}

static void processor_sets(void)
{
    ucs_cpu_set_t set;
    memset(&set, 0xff, sizeof(set));
    UCS_CPU_ZERO(&set);
    assert(ucs_cpu_set_find_lcs(&set) == 0);
    UCS_CPU_SET(1023, &set);
    UCS_CPU_SET(70, &set);
    UCS_CPU_SET(UCS_CPU_SETSIZE, &set);
    assert(set.ucs_bits[1] == 64 && ucs_cpu_is_set(70, &set) && ucs_cpu_set_find_lcs(&set) == 70);
    UCS_CPU_CLR(70, &set);
    assert(ucs_cpu_set_find_lcs(&set) == 1023 && !ucs_cpu_is_set(UCS_CPU_SETSIZE, &set));
}

int main(void)
{
    statuses();
    processor_sets();
    assert(ucp_dt_make_contig(2 + 1) == 24 && ucp_dt_make_iov() == 2 && ucp_dt_make_sgl() == 4);
    assert(UCP_REMOTE_ADDR_INVALID + 1 == 0 && UCP_RKEY_INVALID == (ucp_rkey_h)0);
    assert(UCS_BIT(63) == 0x8000000000000000 && UCS_MASK(0) == 0 && UCS_MASK(5) == 31 && UCS_MASK(64) + 1 == 0);
    assert(UCS_MEMORY_TYPES_CPU_ACCESSIBLE == 0x151);
    assert(strcmp(ucs_memory_type_names[UCS_MEMORY_TYPE_CUDA_MANAGED], "cuda-managed") == 0);

    ucp_dt_iov_t piece;
    assert(ucs_container_of(&piece.length, ucp_dt_iov_t, length) == &piece);
    assert(UCS_PTR_BYTE_DIFF(UCS_PTR_BYTE_OFFSET(&piece, 8), &piece) == -8);
    return 0;
}
