/*
 * The calls that list, open and query adapters, and that read their events.
 *
 * A process is on the host that MLX5_DOUBLE_HOST numbers, or on the first. With MLX5_DOUBLE_NODE it is bound to the
 * cores of that NUMA node, or with -1 to all.
 */
#include "library.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/prctl.h>

#undef ibv_query_port

static struct ibv_device devices[MAX_CARDS];

static int number_in(const char *variable, int otherwise)
{
    return getenv(variable) ? atoi(getenv(variable)) : otherwise;
}

int sched_getaffinity(pid_t process, size_t size, cpu_set_t *cores)
{
    __typeof__(&sched_getaffinity) real = dlsym(RTLD_NEXT, "sched_getaffinity");
    if (!getenv("MLX5_DOUBLE_NODE")) return real(process, size, cores);
    int node = number_in("MLX5_DOUBLE_NODE", -1);
    CPU_ZERO_S(size, cores);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (node < 0 || core / CORES_OF_A_NODE == node) CPU_SET_S(core, size, cores);
    return 0;
}

struct ibv_device **ibv_get_device_list(int *count)
{
    struct ibv_device **list = calloc(MAX_CARDS + 1, sizeof *list);
    *count = 0;
    EACH(card) if (at->host == number_in("MLX5_DOUBLE_HOST", 0)) {
        struct ibv_device *device = list[(*count)++] = &devices[at - fabric->cards];
        device->transport_type = IBV_TRANSPORT_IB;
        snprintf(device->name, sizeof device->name, "mlx5_%d", at->number);
        strcpy(device->ibdev_path, at->sysfs);
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

bool mlx5dv_is_supported(struct ibv_device *device)
{
    return device >= devices && device < devices + MAX_CARDS;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes)
{
    return attributes->comp_mask ? FAIL(EINVAL) : NEW(ibv_td, context);
}

static int dealloc_td(struct ibv_td *td)
{
    free(td);
    return 0;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attributes)
{
    return attributes->comp_mask || !attributes->td ? FAIL(EINVAL) : NEW(ibv_pd, context, attributes->pd->handle);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    prctl(PR_SET_PTRACER, fabric->device);
    struct card *card = &fabric->cards[device - devices];
    if (card->link == FATAL) return FAIL(EIO);
    int events = event_file();
    if (events < 0) return NULL;
    lock_fabric();
    struct context *shared = CLAIM(context, card);
    *shared = (struct context){getpid(), device - devices, number_in("MLX5_DOUBLE_NODE", -1), events};
    unlock_fabric();
    struct user_context *user =
        NEW(user_context, shared, card,
            {.sz = sizeof user->verbs, .alloc_td = alloc_td, .dealloc_td = dealloc_td,
             .alloc_parent_domain = alloc_parent_domain,
             .context = {device, provider, open("/dev/null", O_RDWR | O_CLOEXEC), events,
                         .abi_compat = __VERBS_ABI_IS_EXTENDED}});
    return &user->verbs.context;
}

int ibv_close_device(struct ibv_context *context)
{
    int commands = context->cmd_fd, events = context->async_fd;
    release(&user_context(context)->shared->owner, user_context(context));
    return close(commands) | close(events);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
    *limits = (struct ibv_device_attr){
        .max_qp_wr = MAX_ENTRIES, .max_cqe = MAX_ENTRIES - 1, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16,
        .atomic_cap = IBV_ATOMIC_HCA,
        .max_srq = OBJECTS, .max_srq_wr = MAX_ENTRIES - 1, .phys_port_cnt = 1,
    };
    (void)context;
    return 0;
}

/* The old field for the speed ends at NDR, which is what a port of XDR has there. */
int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attributes)
{
    const struct card *card = user_context(context)->card;
    struct ibv_port_attr known = {
        .state = card->link == CUT ? IBV_PORT_DOWN : IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096,
        .gid_tbl_len = card->is_roce ? GID_TABLE : 1, .max_msg_sz = 1 << 30, .pkey_tbl_len = 1, .lid = card->lid,
        .active_width = 2, .active_speed = card->is_xdr ? 128 : 32,
        .link_layer = card->is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
    };
    memcpy(attributes, &known, offsetof(struct ibv_port_attr, port_cap_flags2));
    return card->link == FATAL ? EIO : port == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    const struct card *card = user_context(context)->card;
    *gid = gid_of(card, index);
    return port == 1 && index < (card->is_roce ? GID_TABLE : 1) ? 0 : -1;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
    *key = 0xffff;
    return context && port == 1 && index == 0 ? 0 : -1;
}

static bool is_of_a_qp(enum ibv_event_type type)
{
    return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *taken)
{
    for (struct event event; read(context->async_fd, &event, sizeof event) == sizeof event;) {
        *taken = (struct ibv_async_event){{.port_num = event.type != IBV_EVENT_DEVICE_FATAL}, event.type};
        if (!is_of_a_qp(event.type)) return 0;
        lock_fabric();
        bool is_live = fabric->qps[event.qp].serial == event.serial;
        fabric->qps[event.qp].unacknowledged_events += is_live;
        unlock_fabric();
        taken->element.qp = (void *)user_qps[event.qp];
        if (is_live) return 0;
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    if (!is_of_a_qp(event->event_type)) return;
    lock_fabric();
    ((struct user_qp *)event->element.qp)->shared->unacknowledged_events--;
    unlock_fabric();
}
