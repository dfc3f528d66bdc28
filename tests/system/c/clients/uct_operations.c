/* Makes each inline call of our uct.h. It runs on the C original, which carries them out. */
#include <assert.h>
#include <string.h>
#include <uct/api/uct.h>

#define OK(call) assert((call) == UCS_OK)

static uct_component_h component;
static uct_md_h md;
static uct_worker_h worker;
static uct_iface_h iface;
static char received[64];

static ucs_status_t receive(void *room, void *data, size_t length, unsigned flags)
{
    (void)flags;
    strncat(room, data, length);
    return UCS_OK;
}

static size_t pack(void *room, void *word)
{
    memcpy(room, word, 4);
    return 4;
}

static void unpack(void *room, const void *data, size_t length) { memcpy(room, data, length); }

static void open_domain(const char *name)
{
    uct_component_h *components;
    uct_md_config_t *config;
    unsigned count;

    OK(uct_query_components(&components, &count));
    while (count--) {
        uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
        OK(uct_component_query(components[count], &attr));
        if (strcmp(attr.name, name) == 0)
            component = components[count];
    }
    OK(uct_md_config_read(component, NULL, NULL, &config));
    OK(uct_md_open(component, name, config, &md));
}

/* An endpoint from a new interface to itself. */
static uct_ep_h loop(const char *domain, const char *transport, const char *device)
{
    uct_iface_params_t params = {.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
                                 .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
                                 .mode.device = {transport, device}};
    uint64_t device_address[32], iface_address[32];
    uct_iface_config_t *config;
    uct_ep_h ep;

    open_domain(domain);
    OK(uct_md_iface_config_read(md, transport, NULL, NULL, &config));
    OK(uct_iface_open(md, worker, &params, config, &iface));
    uct_iface_set_am_handler(iface, 3, receive, received, 0);
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    uct_ep_params_t peer = {
        .field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR,
        .iface = iface,
        .dev_addr = (void *)device_address,
        .iface_addr = (void *)iface_address};
    OK(uct_iface_get_device_address(iface, (void *)device_address));
    OK(uct_iface_get_address(iface, (void *)iface_address));
    OK(uct_ep_create(&peer, &ep));
    return ep;
}

/* The key 0 stands for the addresses of this process. */
static void copies_and_atomics(uct_ep_h ep)
{
    uint64_t wide = 0, old_wide, header;
    uint32_t narrow = 1, old_narrow;
    char text[9] = "", copy[9] = "";
    uct_iov_t piece = {.buffer = "list", .length = 4, .count = 1};

    memcpy(&header, "a header", 8);
    OK(uct_ep_am_short(ep, 3, header, "data", 4));
    OK(uct_ep_am_short_iov(ep, 3, &piece, 1));
    assert(uct_ep_am_bcopy(ep, 3, pack, "copy", 0) == 4 && strcmp(received, "a headerdatalistcopy") == 0);

    OK(uct_ep_put_short(ep, "left", 4, (uintptr_t)text, 0));
    assert(uct_ep_put_bcopy(ep, pack, "over", (uintptr_t)text + 4, 0) == 4);
    OK(uct_ep_get_bcopy(ep, unpack, copy, 8, (uintptr_t)text, 0, NULL));
    assert(strcmp(copy, "leftover") == 0);

    OK(uct_ep_atomic_cswap64(ep, 0, UCS_BIT(40), (uintptr_t)&wide, 0, &old_wide, NULL));
    OK(uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 2, &old_wide, (uintptr_t)&wide, 0, NULL));
    assert(old_wide == UCS_BIT(40) && wide == UCS_BIT(40) + 2);
    OK(uct_ep_atomic_cswap32(ep, 1, 6, (uintptr_t)&narrow, 0, &old_narrow, NULL));
    OK(uct_ep_atomic32_fetch(ep, UCT_ATOMIC_OP_XOR, 3, &old_narrow, (uintptr_t)&narrow, 0, NULL));
    assert(old_narrow == 6 && narrow == 5);
}

static void settle(uct_ep_h ep)
{
    while (uct_ep_flush(ep, 0, NULL) != UCS_OK || uct_iface_flush(iface, 0, NULL) != UCS_OK)
        uct_worker_progress(worker);
}

static void without_copies(uct_ep_h ep)
{
    char text[5] = "", copy[5] = "";
    uct_iov_t from = {.buffer = "zero", .length = 4, .count = 1}, into = {.buffer = copy, .length = 4, .count = 1};

    settle(ep);
    received[0] = 0;
    assert(!UCS_STATUS_IS_ERR(uct_ep_am_zcopy(ep, 3, "to ", 3, &from, 1, 0, NULL)));
    assert(!UCS_STATUS_IS_ERR(uct_ep_put_zcopy(ep, &from, 1, (uintptr_t)text, 0, NULL)));
    settle(ep);
    assert(strcmp(received, "to zero") == 0 && strcmp(text, "zero") == 0);

    ep = loop("cma", "cma", "memory");
    assert(!UCS_STATUS_IS_ERR(uct_ep_get_zcopy(ep, &into, 1, (uintptr_t)text, 0, NULL)));
    settle(ep);
    assert(strcmp(copy, "zero") == 0);
}

int main(void)
{
    ucs_async_context_t *async;

    OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD, &async));
    OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
    copies_and_atomics(loop("self", "self", "memory"));
    without_copies(loop("tcp", "tcp", "lo"));
    return 0;
}
