/* The calls of libibverbs and libmlx5 that make, connect and destroy objects. */
#include "library.h"

#include <sched.h>

#undef ibv_reg_mr

struct fabric *fabric;
struct user_qp *user_qps[OBJECTS];
struct user_srq *user_srqs[OBJECTS];

void misuse(const char *what)
{
    fprintf(stderr, "mlx5 double: %s\n", what);
    abort();
}

int release(pid_t *owner, void *object)
{
    lock_fabric();
    if (*owner != getpid()) misuse("an object is destroyed by a process that does not own it");
    *owner = 0;
    unlock_fabric();
    free(object);
    return 0;
}

static void require_unused(const struct cq *cq, const struct srq *srq)
{
    for (struct qp *qp = fabric->qps; qp < fabric->qps + fabric->qp_count; qp++)
        if (qp->owner == getpid() && (&fabric->cqs[qp->cq] == cq || (qp->srq >= 0 && &fabric->srqs[qp->srq] == srq)))
            misuse("a queue is destroyed before its queue pair");
}

static uint32_t power_of_two(uint32_t least)
{
    return least <= 1 ? least : 1u << (32 - __builtin_clz(least - 1));
}

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("MLX5_DOUBLE");
    if (!path || !map_fabric(open(path, O_RDWR))) misuse("MLX5_DOUBLE does not name the file of a running device");
}

int event_file(void)
{
    int ends[2];
    char path[64];
    if (pipe2(ends, O_CLOEXEC)) return -1;
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    int both = open(path, O_RDWR | O_CLOEXEC);
    close(ends[0]), close(ends[1]);
    return both;
}

static struct card *card_at(struct ibv_pd *pd)
{
    return user_context(pd->context)->card;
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
    bool writable = access & IBV_ACCESS_LOCAL_WRITE;
    if (!length || (!writable && access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))) return FAIL(EINVAL);
    size_t lead = (uintptr_t)start % getpagesize();
    if (madvise((char *)start - lead, lead + length, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) < 0)
        return FAIL(EFAULT);
    if (card_at(pd)->link == FATAL) return FAIL(EIO);
    lock_fabric();
    card_at(pd)->counted.registrations++;
    card_at(pd)->counted.relaxed += !!(access & IBV_ACCESS_RELAXED_ORDERING);
    card_at(pd)->counted.relaxed_for_peers += access & IBV_ACCESS_RELAXED_ORDERING && access & IBV_ACCESS_REMOTE_WRITE;
    struct region *region = CLAIM(region, domain);
    uint32_t place = region - fabric->regions, key = place << 8 | ((region->key + 1) & 0xff ?: 1);
    *region = (struct region){getpid(), pd->handle, key, access, (uintptr_t)start, length, 0};
    unlock_fabric();
    return NEW(ibv_mr, pd->context, pd, start, length, place, key, key);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t address, unsigned access)
{
    return address == (uintptr_t)start ? ibv_reg_mr(pd, start, length, access) : FAIL(EINVAL);
}

/* The file comes from the double of a GPU, and says where its bytes really are and how many. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t address, int file, int access)
{
    uint64_t buffer[2];
    if (pread(file, buffer, sizeof buffer, 0) != sizeof buffer || offset + length > buffer[1] ||
        (offset ^ address) % getpagesize())
        return FAIL(EINVAL);
    struct ibv_mr *mr = ibv_reg_mr(pd, (void *)(buffer[0] + offset), length, access);
    if (mr) {
        lock_fabric();
        fabric->regions[mr->handle].shift = buffer[0] + offset - address;
        fabric->regions[mr->handle].start = address;
        unlock_fabric();
    }
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return release(&fabric->regions[mr->handle].owner, mr);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    int fd = event_file();
    return fd < 0 ? NULL : NEW(ibv_comp_channel, context, fd, 0);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    free(channel);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user)
{
    if (read(channel->fd, cq, sizeof *cq) != sizeof *cq) return -1;
    ((struct user_cq *)*cq)->events++;
    *user = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    cq->comp_events_completed += count;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user,
                             struct ibv_comp_channel *channel, int vector)
{
    if (depth < 1 || depth >= MAX_ENTRIES || vector) return FAIL(EINVAL);
    lock_fabric();
    struct cq *cq = CLAIM(cq, entries);
    cq->count = power_of_two(depth + 1);
    cq->event_fd = channel ? channel->fd : -1;
    for (uint32_t at = 0; at < cq->count; at++) cq->entries[at].op_own = MLX5_CQE_INVALID << 4;
    cq->handle = NEW(user_cq, {context, channel, user, .handle = cq - fabric->cqs + 1}, .shared = cq);
    unlock_fabric();
    return cq->handle;
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
    struct user_cq *cq = (void *)verbs;
    if (verbs->comp_events_completed != cq->events) misuse("an event was not acknowledged");
    require_unused(cq->shared, NULL);
    return release(&cq->shared->owner, cq);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attributes)
{
    if (attributes->attr.max_wr >= MAX_ENTRIES || attributes->attr.max_sge != 1) return FAIL(EINVAL);
    struct user_srq *user = calloc(1, sizeof *user);
    lock_fabric();
    struct srq *srq = user->shared = CLAIM(srq, entries);
    srq->count = power_of_two(attributes->attr.max_wr + 1);
    for (uint32_t at = 0; at < srq->count; at++) srq->entries[at].link.next_wqe_index = htobe16(at + 1);
    unlock_fabric();
    user->verbs = (struct ibv_srq){.context = pd->context, .handle = srq - fabric->srqs};
    user->tail = srq->count - 1;
    return &(user_srqs[user->verbs.handle] = user)->verbs;
}

int ibv_destroy_srq(struct ibv_srq *verbs)
{
    struct user_srq *srq = (void *)verbs;
    require_unused(NULL, srq->shared);
    return release(&srq->shared->owner, srq);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes, enum kind kind, uint64_t key)
{
    struct ibv_qp_cap cap = attributes->cap;
    /* Control, an address vector, a remote address, and the longer of inline data and an atomic operation. */
    size_t header = 16 + (kind == RC ? 0 : 48) + (kind == UD ? 0 : 16);
    size_t longest = header + (cap.max_inline_data > 28 ? 4 + cap.max_inline_data : 32);
    uint32_t blocks = power_of_two((longest + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB * cap.max_send_wr);
    if (cap.max_inline_data > MAX_INLINE || blocks > MAX_BLOCKS || cap.max_recv_wr > MAX_ENTRIES ||
        attributes->send_cq != attributes->recv_cq || (kind == DCT && !attributes->srq) ||
        (kind == DCI && cap.max_recv_wr))
        return FAIL(EINVAL);
    if (card_at(pd)->link == FATAL) return FAIL(EIO);
    struct user_qp *user = calloc(1, sizeof *user);
    lock_fabric();
    struct qp *qp = user->shared = CLAIM(qp, send_ring);
    qp->kind = kind;
    qp->key = key;
    qp->context = user_context(pd->context)->shared - fabric->contexts;
    qp->serial = __atomic_add_fetch(&fabric->serial, 1, __ATOMIC_RELAXED);
    card_at(pd)->counted.qps++;
    qp->domain = pd->handle;
    qp->cq = attributes->send_cq->handle - 1;
    qp->srq = attributes->srq ? (int)attributes->srq->handle : -1;
    qp->blocks = blocks;
    qp->receives = power_of_two(cap.max_recv_wr);
    qp->max_inline = cap.max_inline_data;
    unlock_fabric();
    uint32_t place = qp - fabric->qps;
    user->verbs =
        (struct ibv_qp){.context = pd->context, .handle = place, .qp_num = kind == DCT ? 0 : place + FIRST_QPN};
    return &(user_qps[place] = user)->verbs;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
    if (attributes->qp_type != IBV_QPT_RC && attributes->qp_type != IBV_QPT_UD) return FAIL(EINVAL);
    return create_qp(pd, attributes, attributes->qp_type == IBV_QPT_RC ? RC : UD, 0);
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
                                struct mlx5dv_qp_init_attr *extra)
{
    struct mlx5dv_dc_init_attr dc = extra->dc_init_attr;
    if (attributes->comp_mask != IBV_QP_INIT_ATTR_PD || attributes->pd->context != context ||
        attributes->qp_type != IBV_QPT_DRIVER || extra->comp_mask != MLX5DV_QP_INIT_ATTR_MASK_DC ||
        (dc.dc_type != MLX5DV_DCTYPE_DCT && dc.dc_type != MLX5DV_DCTYPE_DCI))
        return FAIL(EINVAL);
    return create_qp(attributes->pd, (void *)attributes, dc.dc_type == MLX5DV_DCTYPE_DCT ? DCT : DCI,
                     dc.dct_access_key);
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
    struct qp *qp = ((struct user_qp *)verbs)->shared;
    /* Its unread events are dropped, and the others are waited for. */
    lock_fabric();
    qp->serial = 0;
    unlock_fabric();
    while (__atomic_load_n(&qp->unacknowledged_events, __ATOMIC_ACQUIRE)) sched_yield();
    user_qps[verbs->handle] = NULL;
    return release(&qp->owner, verbs);
}

/* Fills a vector in as the provider does. RoCE needs a global route, and an entry of the table to send from. */
static bool resolve(const struct card *card, const struct ibv_ah_attr *route, struct mlx5_wqe_av *vector)
{
    const struct ibv_global_route *global = &route->grh;
    if (route->port_num != 1 || (route->is_global ? !gid_of(card, global->sgid_index).global.interface_id : card->is_roce))
        return false;
    *vector = (struct mlx5_wqe_av){.rlid = card->is_roce ? 0 : htobe16(route->dlid)};
    if (route->is_global) {
        vector->tclass = global->traffic_class, vector->hop_limit = global->hop_limit;
        vector->grh_gid_fl = htobe32(!card->is_roce << 30 | global->sgid_index << 20 | (global->flow_label & 0xfffff));
        memcpy(vector->rgid, global->dgid.raw, sizeof vector->rgid);
    }
    return true;
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attributes, int mask)
{
    enum {
        PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
        PATH = IBV_QP_AV | IBV_QP_PATH_MTU,
        SENDER = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
        PEER = IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC,
    };
    /* What the steps to INIT, RTR and RTS take. */
    static const int steps[][3] = {
        [RC] = {PLACE | IBV_QP_ACCESS_FLAGS, PATH | PEER | IBV_QP_MIN_RNR_TIMER, SENDER},
        [UD] = {PLACE | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN},
        [DCI] = {PLACE, PATH, SENDER},
        [DCT] = {PLACE | IBV_QP_ACCESS_FLAGS, PATH | IBV_QP_MIN_RNR_TIMER, -1},
    };
    struct qp *qp = ((struct user_qp *)verbs)->shared;
    enum ibv_qp_state state = attributes->qp_state;
    bool is_step =
        state == qp->state + 1 && state <= IBV_QPS_RTS && mask == (steps[qp->kind][qp->state] | IBV_QP_STATE);
    if (state == IBV_QPS_ERR ? mask != IBV_QP_STATE || qp->kind == DCT : !is_step) return EINVAL;
    if (mask & IBV_QP_PORT && (attributes->port_num != 1 || attributes->pkey_index)) return EINVAL;
    if (mask & IBV_QP_AV && !resolve(card_of(qp), &attributes->ah_attr, &qp->path)) return EINVAL;
    if (mask & IBV_QP_PATH_MTU && attributes->path_mtu - IBV_MTU_256 > IBV_MTU_4096 - IBV_MTU_256) return EINVAL;
    lock_fabric();
    if (state == IBV_QPS_ERR) fail_qp(qp, 0);
    qp->state = state;
    /* The shortest wait that the specification allows. */
    if (mask & IBV_QP_TIMEOUT)
        qp->patience_ms = attributes->timeout ? (4096ull << attributes->timeout) * (attributes->retry_cnt + 1) / 1000000 : ~0ull;
    if (mask & IBV_QP_QKEY) qp->key = attributes->qkey;
    if (mask & IBV_QP_ACCESS_FLAGS) qp->access = attributes->qp_access_flags;
    if (mask & IBV_QP_DEST_QPN) qp->peer = attributes->dest_qp_num;
    if (mask & IBV_QP_RQ_PSN) qp->receive_psn = attributes->rq_psn;
    if (mask & IBV_QP_SQ_PSN) qp->send_psn = attributes->sq_psn;
    unlock_fabric();
    if (state == IBV_QPS_RTR) verbs->qp_num = verbs->handle + FIRST_QPN;
    return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
    struct mlx5_wqe_av vector;
    return resolve(card_at(pd), attributes, &vector) ? NEW(user_ah, {.context = pd->context}, vector) : FAIL(EINVAL);
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    free(ah);
    return 0;
}

int mlx5dv_init_obj(struct mlx5dv_obj *objects, uint64_t kind)
{
    if (kind == MLX5DV_OBJ_QP) {
        struct qp *qp = ((struct user_qp *)objects->qp.in)->shared;
        struct mlx5dv_qp *out = objects->qp.out;
        qp->direct = true;
        out->dbrec = (void *)qp->record;
        out->sq = (__typeof__(out->sq)){qp->send_ring, qp->blocks, MLX5_SEND_WQE_BB};
        out->rq = (__typeof__(out->rq)){qp->receive_ring, qp->receives, sizeof *qp->receive_ring};
        out->bf = (__typeof__(out->bf)){(void *)qp->doorbell, REGISTER_HALF};
    } else if (kind == MLX5DV_OBJ_CQ) {
        struct cq *cq = ((struct user_cq *)objects->cq.in)->shared;
        *objects->cq.out = (struct mlx5dv_cq){cq->entries, (void *)cq->record, cq->count, sizeof *cq->entries,
                                              (void *)cq->registers, objects->cq.in->handle, 0};
    } else if (kind == MLX5DV_OBJ_SRQ) {
        struct user_srq *srq = (void *)objects->srq.in;
        *objects->srq.out = (struct mlx5dv_srq){srq->shared->entries, (void *)&srq->shared->record,
                                                sizeof(struct srq_entry), srq->head, srq->tail, 0, 0};
    } else if (kind == MLX5DV_OBJ_AH) {
        objects->ah.out->av = &((struct user_ah *)objects->ah.in)->vector;
    } else {
        return EOPNOTSUPP;
    }
    return 0;
}
