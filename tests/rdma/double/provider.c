/* The verbs data path, for the transports that mlx5 stands down for. Entries are built with rdma-core's helpers. */
#include "library.h"

static int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    static const uint8_t opcodes[] = {
        [IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,         [IBV_WR_SEND] = MLX5_OPCODE_SEND,
        [IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,           [IBV_WR_ATOMIC_CMP_AND_SWP] = MLX5_OPCODE_ATOMIC_CS,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = MLX5_OPCODE_ATOMIC_FA,
    };
    struct user_qp *qp = (void *)verbs;
    for (; request; request = request->next) {
        _Alignas(8) uint8_t entry[8 * MLX5_SEND_WQE_BB] = {0};
        uint8_t *at = entry + sizeof(struct mlx5_wqe_ctrl_seg);
        struct ibv_sge *piece = request->num_sge ? request->sg_list : NULL;
        bool inlined = piece && request->send_flags & IBV_SEND_INLINE;
        if (request->opcode >= sizeof opcodes || request->num_sge > 1 || (inlined && piece->length > MAX_INLINE)) {
            *bad = request;
            return EINVAL;
        }
#define PUT(type, ...) (*(struct type *)at = (struct type){__VA_ARGS__}, at += sizeof(struct type))
        if (qp->shared->kind == UD) {
            __auto_type to = request->wr.ud;
            struct mlx5_wqe_av *vector = memcpy(at, &((struct user_ah *)to.ah)->vector, sizeof *vector);
            vector->key.qkey.qkey = htobe32(to.remote_qkey);
            vector->dqp_dct = htobe32(to.remote_qpn | MLX5_EXTENDED_UD_AV);
            at += sizeof(struct mlx5_wqe_datagram_seg);
        } else if (request->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
            __auto_type atomic = request->wr.atomic;
            uint64_t operand = request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? atomic.swap : atomic.compare_add;
            PUT(mlx5_wqe_raddr_seg, .raddr = htobe64(atomic.remote_addr), .rkey = htobe32(atomic.rkey));
            PUT(mlx5_wqe_atomic_seg, .swap_add = htobe64(operand), .compare = htobe64(atomic.compare_add));
        } else if (request->opcode != IBV_WR_SEND) {
            __auto_type remote = request->wr.rdma;
            PUT(mlx5_wqe_raddr_seg, .raddr = htobe64(remote.remote_addr), .rkey = htobe32(remote.rkey));
        }
        if (inlined) {
            PUT(mlx5_wqe_inl_data_seg, htobe32(piece->length | MLX5_INLINE_SEG));
            at = mempcpy(at, (void *)piece->addr, piece->length);
        } else if (piece) {
            mlx5dv_set_data_seg((void *)at, piece->length, piece->lkey, piece->addr);
            at += sizeof(struct mlx5_wqe_data_seg);
        }
        uint8_t signal = request->send_flags & IBV_SEND_SIGNALED ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
        mlx5dv_set_ctrl_seg((void *)entry, qp->blocks_produced, opcodes[request->opcode], 0, verbs->qp_num, signal,
                            (at - entry + 15) / 16, 0, 0);
        for (uint8_t *block = entry; block < at; block += MLX5_SEND_WQE_BB) {
            size_t place = qp->blocks_produced++ & (qp->shared->blocks - 1);
            memcpy(qp->shared->send_ring + place * MLX5_SEND_WQE_BB, block, MLX5_SEND_WQE_BB);
            qp->send_ids[place] = request->wr_id;
        }
        uint64_t doorbell;
        memcpy(&doorbell, entry, sizeof doorbell);
        qp->shared->record[MLX5_SND_DBR] = htobe32(qp->blocks_produced);
        qp->shared->doorbell[0][0] = doorbell;
    }
    return 0;
}

static void set_buffer(struct mlx5_wqe_data_seg *segment, const struct ibv_recv_wr *request)
{
    mlx5dv_set_data_seg(segment, request->sg_list->length, request->sg_list->lkey, request->sg_list->addr);
}

static int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    struct user_qp *qp = (void *)verbs;
    for (*bad = NULL; request; request = request->next) {
        size_t place = qp->receives_produced++ & (qp->shared->receives - 1);
        set_buffer(&qp->shared->receive_ring[place], request);
        qp->receive_ids[place] = request->wr_id;
        qp->shared->record[MLX5_RCV_DBR] = htobe32(qp->receives_produced);
    }
    return 0;
}

static int post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    struct user_srq *srq = (void *)verbs;
    for (; request && srq->head != srq->tail; request = request->next) {
        struct srq_entry *entry = &srq->shared->entries[srq->head];
        set_buffer(&entry->data, request);
        srq->ids[srq->head] = request->wr_id;
        srq->head = be16toh(entry->link.next_wqe_index);
        srq->shared->record = htobe32(++srq->produced);
    }
    *bad = request;
    return request ? ENOMEM : 0;
}

static enum ibv_wc_status status_of(const struct mlx5_cqe64 *entry, uint8_t opcode)
{
    if (opcode != MLX5_CQE_REQ_ERR && opcode != MLX5_CQE_RESP_ERR) return IBV_WC_SUCCESS;
    switch (((const struct mlx5_err_cqe *)entry)->syndrome) {
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR: return IBV_WC_WR_FLUSH_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR: return IBV_WC_REM_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR: return IBV_WC_RETRY_EXC_ERR;
    default: return IBV_WC_GENERAL_ERR;
    }
}

static int poll_cq(struct ibv_cq *verbs, int room, struct ibv_wc *completions)
{
    struct user_cq *cq = (void *)verbs;
    int found = 0;
    for (; found < room; cq->shared->record[CQ_CONSUMED] = htobe32(++cq->consumed & 0xffffff)) {
        struct mlx5_cqe64 *entry = &cq->shared->entries[cq->consumed & (cq->shared->count - 1)];
        uint8_t last = __atomic_load_n(&entry->op_own, __ATOMIC_ACQUIRE), opcode = last >> 4;
        if (opcode == MLX5_CQE_INVALID || (last & MLX5_CQE_OWNER_MASK) != !!(cq->consumed & cq->shared->count)) break;
        uint16_t counter = be16toh(entry->wqe_counter);
        int srq_place = be32toh(entry->srqn_uidx);
        struct ibv_wc completion = {
            .status = status_of(entry, opcode),
            .qp_num = be32toh(entry->sop_drop_qpn) & 0xffffff,
            .byte_len = be32toh(entry->byte_cnt),
        };
        struct user_qp *qp = user_qps[completion.qp_num - FIRST_QPN];
        if (opcode == MLX5_CQE_REQ || opcode == MLX5_CQE_REQ_ERR) {
            if (!qp) continue;
            completion.wr_id = qp->send_ids[counter & (qp->shared->blocks - 1)];
        } else if (srq_place >= 0) {
            struct user_srq *srq = user_srqs[srq_place];
            void *buffer = (void *)be64toh(srq->shared->entries[counter].data.addr);
            if (last & MLX5_INLINE_SCATTER_32) memcpy(buffer, entry, completion.byte_len);
            completion.wr_id = srq->ids[counter];
            srq->shared->entries[srq->tail].link.next_wqe_index = htobe16(counter);
            srq->tail = counter;
        } else {
            completion.wr_id = qp->receive_ids[counter & (qp->shared->receives - 1)];
        }
        completions[found++] = completion;
    }
    return found;
}

static int req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
    struct user_cq *cq = (void *)verbs;
    uint64_t request = (cq->events & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (cq->consumed & 0xffffff);
    cq->shared->registers[MLX5_CQ_DOORBELL / 8] = htobe64(request << 32 | verbs->handle);
    return solicited_only ? EOPNOTSUPP : 0;
}

const struct ibv_context_ops provider = {
    .post_send = post_send,
    .post_recv = post_recv,
    .post_srq_recv = post_srq_recv,
    .poll_cq = poll_cq,
    .req_notify_cq = req_notify_cq,
};
