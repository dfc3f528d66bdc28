/* Posting and polling. Each call refuses what libefa's does, with the same code. */
#include "library.h"

/* Begins the next request, behind those that are not posted yet. */
static int begin(struct user_qp *qp, uint64_t id, unsigned flags, enum ibv_wr_opcode opcode)
{
    uint32_t next = qp->shared->sends_posted + qp->built;
    if (qp->shared->state != IBV_QPS_RTS || (!(flags & IBV_SEND_SIGNALED) && !qp->signals_all) ||
        flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE))
        return EINVAL;
    if (next - qp->sends_polled == qp->cap.max_send_wr) return ENOMEM;
    qp->shared->sends[next % MAX_SENDS] = (struct request){.id = id, .opcode = opcode, .handle = OBJECTS};
    qp->built++;
    return 0;
}

static struct request *newest(struct user_qp *qp)
{
    return &qp->shared->sends[(qp->shared->sends_posted + qp->built - 1) % MAX_SENDS];
}

static void start(struct ibv_qp_ex *verbs)
{
    struct user_qp *qp = (void *)verbs;
    qp->built = qp->error = 0;
}

static int complete(struct ibv_qp_ex *verbs)
{
    struct user_qp *qp = (void *)verbs;
    if (!qp->error) qp->shared->sends_posted += qp->built;
    qp->built = 0;
    return qp->error;
}

static void begin_access(struct ibv_qp_ex *verbs, enum ibv_wr_opcode opcode, uint32_t key, uint64_t address)
{
    struct user_qp *qp = (void *)verbs;
    if (qp->error || (qp->error = begin(qp, verbs->wr_id, verbs->wr_flags, opcode))) return;
    newest(qp)->rkey = key;
    newest(qp)->remote = address;
}

static void begin_send(struct ibv_qp_ex *verbs)
{
    begin_access(verbs, IBV_WR_SEND, 0, 0);
}

static void begin_read(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address)
{
    begin_access(verbs, IBV_WR_RDMA_READ, key, address);
}

static void begin_write(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address)
{
    begin_access(verbs, IBV_WR_RDMA_WRITE, key, address);
}

static void set_memory(struct ibv_qp_ex *verbs, size_t count, const struct ibv_sge *pieces)
{
    struct user_qp *qp = (void *)verbs;
    if (!qp->error && count > 1) qp->error = EINVAL;
    if (!qp->error && count) newest(qp)->local = *pieces;
}

static void set_inline(struct ibv_qp_ex *verbs, void *bytes, size_t length)
{
    struct user_qp *qp = (void *)verbs;
    if (!qp->error && (length > qp->cap.max_inline_data || newest(qp)->opcode != IBV_WR_SEND)) qp->error = EINVAL;
    if (qp->error) return;
    memcpy(newest(qp)->bytes, bytes, length);
    newest(qp)->local.length = length;
    newest(qp)->inlined = true;
}

static void set_address(struct ibv_qp_ex *verbs, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
    struct user_qp *qp = (void *)verbs;
    if (qp->error) return;
    newest(qp)->handle = ah->handle;
    newest(qp)->number = number;
    newest(qp)->qkey = qkey;
}

void offer_builders(struct ibv_qp_ex *qp, uint64_t operations)
{
    qp->wr_start = start;
    qp->wr_complete = complete;
    qp->wr_set_sge_list = set_memory;
    qp->wr_set_inline_data = set_inline;
    qp->wr_set_ud_addr = set_address;
    if (operations & IBV_QP_EX_WITH_SEND) qp->wr_send = begin_send;
    if (operations & IBV_QP_EX_WITH_RDMA_READ) qp->wr_rdma_read = begin_read;
    if (operations & IBV_QP_EX_WITH_RDMA_WRITE) qp->wr_rdma_write = begin_write;
}

/* This call has no place for both an address handle and a remote address, so it only sends. */
static int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    struct user_qp *qp = (void *)verbs;
    for (; request; request = request->next) {
        start(&qp->verbs);
        qp->error = request->opcode != IBV_WR_SEND ? EINVAL : begin(qp, request->wr_id, request->send_flags, IBV_WR_SEND);
        if (request->send_flags & IBV_SEND_INLINE && request->num_sge == 1)
            set_inline(&qp->verbs, (void *)request->sg_list->addr, request->sg_list->length);
        else
            set_memory(&qp->verbs, request->num_sge, request->sg_list);
        set_address(&qp->verbs, request->wr.ud.ah, request->wr.ud.remote_qpn, request->wr.ud.remote_qkey);
        if (complete(&qp->verbs)) return *bad = request, qp->error;
    }
    return 0;
}

static int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    struct user_qp *qp = (void *)verbs;
    struct qp *shared = qp->shared;
    for (; (*bad = request); request = request->next) {
        if (shared->state == IBV_QPS_RESET || shared->state == IBV_QPS_ERR || request->num_sge != 1) return EINVAL;
        if (shared->receives_posted - qp->receives_polled == qp->cap.max_recv_wr) return ENOMEM;
        shared->receives[shared->receives_posted % MAX_ENTRIES] = (struct receive){request->wr_id, *request->sg_list};
        shared->receives_posted++;
    }
    return 0;
}

static int poll_cq(struct ibv_cq *verbs, int room, struct ibv_wc *completions)
{
    struct cq *cq = &fabric->cqs[verbs->handle];
    int found = 0;
    for (; found < room && cq->consumed != cq->produced; found++) {
        struct ibv_wc completion = completions[found] = cq->entries[cq->consumed % MAX_ENTRIES];
        struct user_qp *qp = user_qps[completion.qp_num];
        cq->consumed++;
        if (!qp) return found ? found : -EINVAL;
        ++*(completion.opcode == IBV_WC_RECV ? &qp->receives_polled : &qp->sends_polled);
    }
    return found;
}

static int req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
    /* libefa writes to a doorbell that such a queue lacks. */
    if (!verbs->channel) abort();
    if (solicited_only) return EOPNOTSUPP;
    fabric->cqs[verbs->handle].armed = true;
    return 0;
}

const struct ibv_context_ops provider = {
    .post_send = post_send,
    .post_recv = post_recv,
    .poll_cq = poll_cq,
    .req_notify_cq = req_notify_cq,
};
