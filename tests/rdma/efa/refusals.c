/* Tests the double itself, through rdma-core's headers: sound requests pass, and each spoilt one gets its own code. */
#include <errno.h>
#include <infiniband/efadv.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

enum { QKEY = 5, MTU = 8928 };

static uint8_t bytes[3 * MTU];
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static struct ibv_qp *create(struct ibv_pd *domain, uint64_t operations, uint32_t inlined)
{
    struct ibv_qp_init_attr_ex plan = {
        .send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1, inlined}, .qp_type = IBV_QPT_DRIVER, .pd = domain,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = operations,
    };
    struct efadv_qp_init_attr extra = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_qp *qp = efadv_create_qp_ex(domain->context, &plan, &extra, sizeof extra);
    const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    for (int step = 0; qp && step < 3; step++) {
        struct ibv_qp_attr state = {.qp_state = step + 1, .port_num = 1, .qkey = QKEY};
        EXPECT(ibv_modify_qp(qp, &state, masks[step] | IBV_QP_STATE | IBV_QP_TIMEOUT) != 0);
        EXPECT(ibv_modify_qp(qp, &state, masks[step] | IBV_QP_STATE) == 0);
    }
    return qp;
}

static int outcome(void)
{
    for (struct ibv_wc done;;) {
        if (ibv_poll_cq(cq, 1, &done) != 1) continue;
        if (done.opcode != IBV_WC_RECV) return done.status;
        EXPECT(done.byte_len == MTU);
    }
}

/* The status of the completion, or the negated code of the call. */
static int post(struct ibv_qp *qp, struct ibv_send_wr request)
{
    struct ibv_send_wr *bad;
    int code = ibv_post_send(qp, &request, &bad);
    return code ? -code : outcome();
}

static int read_from(struct ibv_qp *qp, struct ibv_ah *ah, struct ibv_qp *peer, uint32_t key, struct ibv_sge into)
{
    struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(qp);
    ibv_wr_start(builder);
    builder->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_read(builder, key, (uintptr_t)bytes);
    ibv_wr_set_sge_list(builder, 1, &into);
    ibv_wr_set_ud_addr(builder, ah, peer->qp_num, QKEY);
    EXPECT(ibv_wr_complete(builder) == 0);
    return outcome();
}

int main(void)
{
    pd = ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(NULL)));
    cq = ibv_create_cq(pd->context, 16, NULL, NULL, 0);
    const int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    EXPECT(!ibv_reg_mr(pd, bytes, 8, rights | IBV_ACCESS_REMOTE_ATOMIC) && errno == EOPNOTSUPP);
    EXPECT(!create(pd, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, 0) && errno == EOPNOTSUPP);
    EXPECT(!create(pd, IBV_QP_EX_WITH_SEND, 33) && errno == EINVAL);
    uint32_t key = ibv_reg_mr(pd, bytes, sizeof bytes, rights)->lkey;
    struct ibv_qp *qp = create(pd, IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ, 32);
    struct ibv_ah_attr route = {.is_global = 1, .port_num = 1};
    ibv_query_gid(pd->context, 1, 0, &route.grh.dgid);
    struct ibv_ah *ah = ibv_create_ah(pd, &route);

    struct ibv_sge piece = {(uintptr_t)bytes, MTU, key}, room = {(uintptr_t)bytes + MTU, MTU, key};
    const struct ibv_send_wr sound = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND,
                                      .send_flags = IBV_SEND_SIGNALED, .wr.ud = {ah, qp->qp_num, QKEY}};
#define WITH(field, value) ({ struct ibv_send_wr spoilt = sound; spoilt.field = value; post(qp, spoilt); })
    EXPECT(post(qp, sound) == IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT(WITH(send_flags, 0) == -EINVAL);
    EXPECT(WITH(send_flags, IBV_SEND_SIGNALED | IBV_SEND_FENCE) == -EINVAL);
    EXPECT(WITH(send_flags, IBV_SEND_SIGNALED | IBV_SEND_INLINE) == -EINVAL);
    EXPECT(WITH(opcode, IBV_WR_RDMA_READ) == -EINVAL);
    EXPECT(WITH(wr.ud.remote_qpn, 77) == IBV_WC_REM_INV_RD_REQ_ERR);
    EXPECT(WITH(sg_list, (&(struct ibv_sge){piece.addr, MTU + 1, key})) == IBV_WC_LOC_LEN_ERR);
    EXPECT(WITH(sg_list, (&(struct ibv_sge){piece.addr, 8, key + 1})) == IBV_WC_LOC_PROT_ERR);
    EXPECT(read_from(qp, ah, qp, key + 1, room) == IBV_WC_REM_ACCESS_ERR);
    EXPECT(read_from(qp, ah, create(ibv_alloc_pd(pd->context), 0, 0), key, room) == IBV_WC_REM_OP_ERR);

    /* None of that has harmed the queue pair. */
    bytes[0] = 1;
    EXPECT(read_from(qp, ah, qp, key, room) == IBV_WC_SUCCESS && bytes[MTU] == 1);
    bytes[0] = 2;
    EXPECT(ibv_post_recv(qp, &(struct ibv_recv_wr){.sg_list = &room, .num_sge = 1}, &(struct ibv_recv_wr *){0}) == 0);
    EXPECT(post(qp, sound) == IBV_WC_SUCCESS && bytes[MTU] == 2);
}
