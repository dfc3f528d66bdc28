/* A double of the little of libamdhip64.so that matters for order, over the double of HSA. A copy within a device
 * returns at once, and happens when the null stream is waited for. It serves one thread. */
#include <dlfcn.h>
#include <hsa/hsa_ext_amd.h>
#include <stdbool.h>

#define HSA(function) ((__typeof__(function) *)dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), #function))

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_READY = 600, DEVICE_ORDINAL = 9, FIRST_GPU = 2 };

static struct {
    void *to;
    const void *from;
    size_t length;
} pending[16];
static int count, polls, current;

static int device_of(const void *address)
{
    hsa_amd_pointer_info_t info = {.size = sizeof(info)};
    HSA(hsa_amd_pointer_info)((void *)address, &info, NULL, NULL, NULL);
    return (int)info.agentOwner.handle - FIRST_GPU;
}

int hipDeviceSynchronize(void)
{
    for (int index = 0; index < count; index++)
        HSA(hsa_memory_copy)(pending[index].to, pending[index].from, pending[index].length);
    return count = 0;
}

int hipMemcpy(void *to, const void *from, size_t length, int kind __attribute__((unused)))
{
    if (count == 16)
        hipDeviceSynchronize();
    pending[count++] = (__typeof__(*pending)){to, from, length};
    return device_of(to) >= 0 && device_of(from) >= 0 ? SUCCESS : hipDeviceSynchronize();
}

int hipStreamQuery(void *stream)
{
    return stream ? INVALID_VALUE : count == 0 || ++polls % 3 == 0 ? hipDeviceSynchronize() : NOT_READY;
}

int hipStreamIsCapturing(void *stream, int *status)
{
    *status = 0;
    return stream ? INVALID_VALUE : SUCCESS;
}

int hipPointerGetAttribute(int *value, int attribute, const void *address)
{
    return attribute == DEVICE_ORDINAL && (*value = device_of(address)) >= 0 ? SUCCESS : INVALID_VALUE;
}

int hipGetDevice(int *device)
{
    *device = current;
    return SUCCESS;
}

int hipSetDevice(int device)
{
    current = device;
    return SUCCESS;
}

int hipGetLastError(void)
{
    return SUCCESS;
}
