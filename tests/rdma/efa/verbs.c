/* The calls of libibverbs and libefa that make and destroy objects. The limits are those of a real device. */
#include "library.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#undef ibv_query_port
#undef ibv_reg_mr

struct fabric *fabric;
struct user_qp *user_qps[OBJECTS];

#define CARD(label) {.name = label, .node_type = IBV_NODE_UNSPECIFIED, .transport_type = IBV_TRANSPORT_UNSPECIFIED, .ibdev_path = "/dev/null"}
static struct ibv_device cards[CARDS] = {CARD("rdmap0"), CARD("rdmap1")};

#define NEW(type, ...) memcpy(malloc(sizeof(struct type)), &(struct type){__VA_ARGS__}, sizeof(struct type))
#define FAIL(code) (errno = (code), NULL)

/* With the fabric locked, the first free object of a kind. */
#define VACANT(kind) ({                                                                              \
    struct kind *at = fabric->kind##s;                                                               \
    while (at->owner) at++;                                                                          \
    if (at == fabric->kind##s + sizeof fabric->kind##s / sizeof *at - 1) misuse("too many objects"); \
    if (at == fabric->kind##s + fabric->kind##_count) fabric->kind##_count++;                        \
    at;                                                                                              \
})

static void misuse(const char *what)
{
    fprintf(stderr, "EFA double: %s\n", what);
    abort();
}

static int release(pid_t *owner, void *object)
{
    lock_fabric();
    if (*owner != getpid()) misuse("an object is destroyed by a process that does not own it");
    *owner = 0;
    unlock_fabric();
    free(object);
    return 0;
}

static uint32_t power_of_two(uint32_t least)
{
    return least <= 1 ? 1 : 1u << (32 - __builtin_clz(least - 1));
}

static union ibv_gid gid_of(int card)
{
    return (union ibv_gid){.raw = {0xfe, 0x80, [8] = 4, [11] = 0xff, 0xfe, [15] = card + 1}};
}

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("EFA_DOUBLE");
    int file = path ? open(path, O_RDWR) : -1;
    fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (fabric == MAP_FAILED) misuse("EFA_DOUBLE does not name the file of a running device");
    close(file);
}

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[] = {&cards[0], &cards[1], NULL};
    if (count) *count = CARDS;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    prctl(PR_SET_PTRACER, fabric->device);
    struct verbs_context *whole =
        NEW(verbs_context, .sz = sizeof *whole, .context = {device, provider, .abi_compat = __VERBS_ABI_IS_EXTENDED});
    whole->context.cmd_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    whole->context.async_fd = eventfd(0, EFD_CLOEXEC);
    return &whole->context;
}

int ibv_close_device(struct ibv_context *context)
{
    close(context->cmd_fd);
    close(context->async_fd);
    free(verbs_get_ctx(context));
    return 0;
}

/* The driver raises none, not even for a port. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    return read(context->async_fd, event, sizeof(uint64_t)) < 0 ? -1 : 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
    *limits = (struct ibv_device_attr){
        .vendor_id = 0x1d0f, .vendor_part_id = 0xefa1, .max_qp = QPS_A_CARD, .max_qp_wr = MAX_SENDS, .max_sge = 2,
        .max_sge_rd = 1, .max_cqe = MAX_ENTRIES, .max_pkeys = 1, .phys_port_cnt = 1,
    };
    return context ? 0 : EINVAL;
}

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *limits, uint32_t size)
{
    if (!context || size < sizeof *limits) return EINVAL;
    *limits = (struct efadv_device_attr){
        .max_sq_wr = MAX_SENDS, .max_rq_wr = MAX_ENTRIES, .max_sq_sge = 2, .max_rq_sge = 3, .inline_buf_size = MAX_INLINE,
        .device_caps = fabric->caps, .max_rdma_size = fabric->caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ ? MAX_RDMA : 0,
    };
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attributes)
{
    struct ibv_port_attr known = {
        .state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096, .gid_tbl_len = 1,
        .max_msg_sz = MAX_MESSAGE, .pkey_tbl_len = 1, .lmc = 1, .max_vl_num = 1, .active_width = 2, .active_speed = 32,
        .phys_state = 5, .link_layer = IBV_LINK_LAYER_UNSPECIFIED,
    };
    memcpy(attributes, &known, offsetof(struct ibv_port_attr, port_cap_flags2));
    return context && port == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    *gid = gid_of(context->device - cards);
    return port == 1 && index == 0 ? 0 : -1;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
    *key = 0xffff;
    return context && port == 1 && index == 0 ? 0 : -1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return NEW(ibv_pd, context, __atomic_add_fetch(&fabric->serial, 1, __ATOMIC_RELAXED));
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    free(pd);
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access)
{
    int known = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_OPTIONAL_RANGE |
                (fabric->caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ ? IBV_ACCESS_REMOTE_READ : 0) |
                (fabric->caps & CAPS_RDMA_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
    bool writable = access & IBV_ACCESS_LOCAL_WRITE;
    if (!length || (!writable && access & IBV_ACCESS_REMOTE_WRITE)) return FAIL(EINVAL);
    if (access & ~known) return FAIL(EOPNOTSUPP);
    size_t lead = (uintptr_t)start % getpagesize();
    if (madvise((char *)start - lead, lead + length, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) < 0)
        return FAIL(EFAULT);
    lock_fabric();
    struct region *region = VACANT(region);
    uint32_t place = region - fabric->regions, key = place << 8 | ((region->key + 1) & 0xff ?: 1);
    *region = (struct region){getpid(), pd->handle, key, access, (uintptr_t)start, length};
    unlock_fabric();
    return NEW(ibv_mr, pd->context, pd, start, length, place, key, key);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t address, unsigned access)
{
    return address == (uintptr_t)start ? ibv_reg_mr(pd, start, length, access) : FAIL(EINVAL);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t address, int file, int access)
{
    (void)pd, (void)offset, (void)length, (void)address, (void)file, (void)access;
    return FAIL(EOPNOTSUPP);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return release(&fabric->regions[mr->handle].owner, mr);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    int ends[2];
    /* The count of references is not needed, and keeps the writing end. */
    return pipe2(ends, O_CLOEXEC) ? NULL : NEW(ibv_comp_channel, context, ends[0], ends[1]);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    close(channel->refcnt);
    free(channel);
    return 0;
}

/* The count of acknowledged events runs down here, so it is zero when none is owed. */
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user)
{
    if (read(channel->fd, cq, sizeof *cq) != sizeof *cq) return -1;
    (*cq)->comp_events_completed--;
    *user = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    cq->comp_events_completed += count;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user, struct ibv_comp_channel *channel,
                             int vector)
{
    if (channel && !fabric->has_events) return FAIL(EOPNOTSUPP);
    if (depth < 1 || depth > MAX_ENTRIES || vector) return FAIL(EINVAL);
    lock_fabric();
    struct cq *cq = VACANT(cq);
    memset(cq, 0, offsetof(struct cq, entries));
    cq->owner = getpid();
    cq->count = power_of_two(depth);
    cq->event_fd = channel ? channel->refcnt : -1;
    cq->verbs = NEW(ibv_cq, context, channel, user, .handle = cq - fabric->cqs, .cqe = cq->count);
    unlock_fabric();
    return cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    if (cq->comp_events_completed) misuse("an event was not acknowledged");
    EACH(qp)
        if (at->owner == getpid() && (at->send_cq == cq->handle || at->receive_cq == cq->handle))
            misuse("a completion queue is destroyed before its queue pair");
    return release(&fabric->cqs[cq->handle].owner, cq);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attributes)
{
    (void)pd, (void)attributes;
    return FAIL(EOPNOTSUPP);
}

/* The device has no connections. Its unreliable datagrams are not part of the double. */
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
    (void)pd, (void)attributes;
    return FAIL(EOPNOTSUPP);
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
                                  struct efadv_qp_init_attr *extra, uint32_t size)
{
    uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                          (fabric->caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ ? IBV_QP_EX_WITH_RDMA_READ : 0) |
                          (fabric->caps & CAPS_RDMA_WRITE ? IBV_QP_EX_WITH_RDMA_WRITE : 0);
    bool is_extended = attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    struct ibv_qp_cap *cap = &attributes->cap;
    if (attributes->qp_type != IBV_QPT_DRIVER || size < 12 || extra->comp_mask) return FAIL(EINVAL);
    if (extra->driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD || (is_extended && attributes->send_ops_flags & ~operations) ||
        attributes->comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
        return FAIL(EOPNOTSUPP);
    if (!(attributes->comp_mask & IBV_QP_INIT_ATTR_PD) || !attributes->send_cq || !attributes->recv_cq ||
        attributes->srq || cap->max_send_sge > 2 || cap->max_recv_sge > 3 || cap->max_send_wr > MAX_SENDS ||
        cap->max_recv_wr * cap->max_recv_sge > MAX_ENTRIES || cap->max_inline_data > MAX_INLINE)
        return FAIL(EINVAL);
    cap->max_send_wr = power_of_two(cap->max_send_wr);
    cap->max_recv_wr = power_of_two(cap->max_recv_wr);

    int card = context->device - cards, taken = 0;
    lock_fabric();
    EACH(qp) taken += at->owner && at->card == card;
    if (taken == QPS_A_CARD) return unlock_fabric(), FAIL(ENOMEM);
    struct qp *qp = VACANT(qp);
    memset(qp, 0, offsetof(struct qp, sends));
    qp->owner = getpid();
    qp->card = card;
    qp->domain = attributes->pd->handle;
    qp->send_cq = attributes->send_cq->handle;
    qp->receive_cq = attributes->recv_cq->handle;
    unlock_fabric();
    struct user_qp *user = user_qps[qp - fabric->qps] =
        NEW(user_qp, .verbs.qp_base = {context, .qp_num = qp - fabric->qps}, .shared = qp, .cap = *cap,
            .signals_all = attributes->sq_sig_all, .is_extended = is_extended);
    if (is_extended) offer_builders(&user->verbs, attributes->send_ops_flags);
    return &user->verbs.qp_base;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *verbs)
{
    struct user_qp *qp = (void *)verbs;
    return qp->is_extended ? &qp->verbs : NULL;
}

/* What it had not executed is cancelled. */
int ibv_destroy_qp(struct ibv_qp *verbs)
{
    user_qps[verbs->qp_num] = NULL;
    return release(&((struct user_qp *)verbs)->shared->owner, verbs);
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attributes, int mask)
{
    /* What the steps to INIT, RTR and RTS need, and what else they take. */
    static const int needed[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    const int retries = fabric->caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY ? IBV_QP_RNR_RETRY : 0;
    const int optional[] = {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY, IBV_QP_QKEY | retries};
    struct qp *qp = ((struct user_qp *)verbs)->shared;
    enum ibv_qp_state state = attributes->qp_state;
    bool is_step = state == qp->state + 1 && state <= IBV_QPS_RTS &&
                   (mask & ~optional[qp->state]) == (needed[qp->state] | IBV_QP_STATE);
    if (state == IBV_QPS_ERR ? mask != IBV_QP_STATE || qp->state == IBV_QPS_RESET : !is_step) return EINVAL;
    if ((mask & IBV_QP_PORT && attributes->port_num != 1) || (mask & IBV_QP_PKEY_INDEX && attributes->pkey_index))
        return EOPNOTSUPP;
    lock_fabric();
    qp->state = state;
    if (mask & IBV_QP_QKEY) qp->qkey = attributes->qkey;
    if (mask & IBV_QP_RNR_RETRY) qp->retries = attributes->rnr_retry;
    unlock_fabric();
    return 0;
}

/* Only the GID counts, and the kernel drops that unless the route is global. */
struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
    if (attributes->port_num != 1 || !attributes->is_global || attributes->grh.sgid_index) return FAIL(EINVAL);
    int card = CARDS - 1;
    while (card >= 0 && memcmp(gid_of(card).raw, attributes->grh.dgid.raw, sizeof(union ibv_gid))) card--;
    lock_fabric();
    struct handle *handle = VACANT(handle);
    *handle = (struct handle){getpid(), pd->handle, card};
    unlock_fabric();
    return NEW(ibv_ah, pd->context, pd, handle - fabric->handles);
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    return release(&fabric->handles[ah->handle].owner, ah);
}
