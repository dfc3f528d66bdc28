/*
 * Usage: device FILE [sound|lossy|adaptive|corrupt [CARD...]]
 *
 * Runs until its input closes. Whatever no correct program would post is refused, and named on standard error.
 * "lossy" drops, repeats and delays 5% of datagrams each. "adaptive" also lets a read or a write pass the write before it,
 * as adaptive routing does. "corrupt" damages what is sent through Direct Verbs.
 * cluster.c says how a CARD is written. With none, there is one on InfiniBand.
 */
#include "fabric.h"

#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

enum { DONE = 0, WAIT = -1, SEGMENT = 16, ROUTE_HEADER = 40, CHUNK = 1 << 20, FLOW = 64 << 10 };

struct fabric *fabric;
static bool lossy, adaptive, corrupt;
static uint8_t payload[CHUNK];

/* A work queue entry, taken apart. */
struct request {
    uint8_t opcode;
    struct mlx5_wqe_av address;
    struct mlx5_wqe_raddr_seg remote;
    struct mlx5_wqe_atomic_seg operands;
    uint8_t *inlined;
    uint64_t local, length;
    bool is_on_gpu;
};

static uint64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static uint32_t number_of(const struct qp *qp)
{
    return qp - fabric->qps + FIRST_QPN;
}

static int refuse(const struct qp *qp, int syndrome, const char *why)
{
    fprintf(stderr, "refused on queue pair %#x: %s\n", number_of(qp), why);
    return syndrome;
}

static bool copy(bool write, pid_t owner, uint64_t address, void *bytes, size_t length)
{
    struct iovec here = {bytes, length}, there = {(void *)address, length};
    return (write ? process_vm_writev : process_vm_readv)(owner, &here, 1, &there, 1, 0) == (ssize_t)length;
}

static const struct region *region_of(uint32_t key)
{
    return &fabric->regions[(key >> 8) % (8 * OBJECTS)];
}

static bool covers(uint32_t domain, uint32_t key, uint64_t start, uint64_t length, uint32_t access)
{
    const struct region *region = region_of(key);
    return region->owner && region->key == key && region->domain == domain && (region->access & access) == access &&
           start >= region->start && length <= region->length && start - region->start <= region->length - length;
}

static void complete(struct qp *qp, struct mlx5_cqe64 entry, uint8_t opcode, uint16_t counter, uint8_t syndrome)
{
    struct cq *cq = &fabric->cqs[qp->cq];
    if (((cq->produced - be32toh(cq->record[CQ_CONSUMED])) & 0xffffff) >= cq->count) {
        refuse(qp, 0, "the completion queue overflows");
        return;
    }
    if (syndrome) ((struct mlx5_err_cqe *)&entry)->syndrome = syndrome;
    entry.sop_drop_qpn = htobe32(0x0au << 24 | number_of(qp));
    entry.srqn_uidx = htobe32(qp->srq);
    entry.wqe_counter = htobe16(counter);
    struct mlx5_cqe64 *place = &cq->entries[cq->produced & (cq->count - 1)];
    memcpy(place, &entry, offsetof(struct mlx5_cqe64, op_own));
    uint8_t last = opcode << 4 | entry.op_own | !!(cq->produced++ & cq->count);
    __atomic_store_n(&place->op_own, last, __ATOMIC_RELEASE);
}

/* Puts a packet into the next receive buffer, after `skip` bytes. */
static int receive(struct qp *to, uint8_t *bytes, uint32_t length, uint32_t skip)
{
    struct mlx5_wqe_data_seg buffer;
    uint16_t counter;
    if (to->srq >= 0) {
        struct srq *srq = &fabric->srqs[to->srq];
        if (srq->taken == (uint16_t)be32toh(srq->record)) return WAIT;
        counter = srq->next;
        buffer = srq->entries[counter].data;
        srq->next = be16toh(srq->entries[counter].link.next_wqe_index) % srq->count;
        srq->taken++;
    } else {
        uint16_t posted = be32toh(to->record[MLX5_RCV_DBR]) - to->next_receive;
        if (posted == 0) return WAIT;
        if (posted > to->receives) return refuse(to, WAIT, "the receive queue overflows");
        counter = to->next_receive++;
        buffer = to->receive_ring[counter & (to->receives - 1)];
    }
    uint64_t start = be64toh(buffer.addr), room = be32toh(buffer.byte_count);
    struct mlx5_cqe64 entry = {.byte_cnt = htobe32(skip + length)};
    int syndrome = DONE;
    if (!covers(to->domain, be32toh(buffer.lkey), start, room, IBV_ACCESS_LOCAL_WRITE)) {
        syndrome = refuse(to, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, "a receive buffer is not registered");
    } else if (skip + length > room) {
        syndrome = refuse(to, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, "a packet is longer than its buffer");
    } else if (skip + length <= 32) {
        memcpy(&entry, bytes, length);
        entry.op_own = MLX5_INLINE_SCATTER_32;
    } else {
        copy(true, to->owner, start + skip, bytes, length);
    }
    complete(to, entry, syndrome ? MLX5_CQE_RESP_ERR : MLX5_CQE_RESP_SEND, counter, syndrome);
    return syndrome ? MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR : DONE;
}

/* Whether a packet with this vector gets from one card to the other. */
static bool leads(const struct card *from, const struct mlx5_wqe_av *path, const struct card *to)
{
    if (from->link != UP || to->link != UP || from->network != to->network || from->is_roce != to->is_roce) return false;
    if (!to->is_roce) return be16toh(path->rlid) == to->lid;
    int index = be32toh(path->grh_gid_fl) >> 20 & 0xff;
    return !memcmp(path->rgid, gid_of(to, index).raw, sizeof path->rgid) &&
           (from->number == to->number || (index == GID_IP_V2 && path->hop_limit > 1));
}

static struct qp *find(const struct card *from, const struct mlx5_wqe_av *path, uint32_t number, enum kind kind)
{
    struct qp *qp = &fabric->qps[(number - FIRST_QPN) % OBJECTS];
    bool receiving = qp->state == IBV_QPS_RTR || qp->state == IBV_QPS_RTS;
    return qp->owner && number == number_of(qp) && qp->kind == kind && receiving && leads(from, path, card_of(qp)) ? qp : NULL;
}

/* Counts bytes that have passed a queue pair's port, which may be the last before its link is cut. */
static void carry(struct qp *qp, uint64_t length, bool is_on_gpu)
{
    struct card *card = card_of(qp);
    int node = fabric->contexts[qp->context].node;
    card->counted.bytes += length;
    card->counted.far_bytes += node >= 0 && node != card->node ? length : 0;
    card->counted.gpu_bytes += is_on_gpu ? length : 0;
    card->counted.flows += qp->kind == RC && qp->carried <= FLOW && qp->carried + length > FLOW;
    qp->carried += length;
    if (card->cut_at && card->counted.bytes >= card->cut_at) set_link(card, CUT);
}

struct datagram {
    const struct card *from;
    struct mlx5_wqe_av path;
    uint32_t length;
    uint8_t bytes[PORT_MTU];
};

static void land(struct datagram *datagram)
{
    const struct mlx5_wqe_av *path = &datagram->path;
    struct qp *to = datagram->from ? find(datagram->from, path, be32toh(path->dqp_dct) & 0xffffff, UD) : NULL;
    if (to && to->key == be32toh(path->key.qkey.qkey) && receive(to, datagram->bytes, datagram->length, ROUTE_HEADER) == DONE)
        carry(to, datagram->length, false);
}

static bool mishap(void)
{
    return lossy && random() % 100 < 5;
}

static void send_datagram(const struct qp *qp, const struct request *request, const uint8_t *bytes)
{
    static struct datagram now, delayed;
    now.from = card_of(qp);
    now.path = request->address;
    now.length = request->length;
    memcpy(now.bytes, bytes, now.length);
    if (mishap()) return;
    if (mishap()) land(&now);
    if (mishap()) {
        land(&delayed);
        delayed = now;
    } else {
        land(&now);
    }
}

static int decode(struct qp *qp, uint8_t *entry, unsigned segments, struct request *request)
{
    const int bad = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    uint8_t *at = entry + SEGMENT, *end = entry + segments * SEGMENT;
    uint8_t opcode = request->opcode;
    bool atomic = opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA;
    bool fetches = atomic || opcode == MLX5_OPCODE_RDMA_READ;
    bool remote = fetches || opcode == MLX5_OPCODE_RDMA_WRITE;
    if (remote ? qp->kind == UD : opcode != MLX5_OPCODE_SEND) return refuse(qp, bad, "the opcode is not allowed");
#define TAKE(field) (memcpy(&request->field, at, sizeof request->field), at += sizeof request->field)
    if (qp->kind != RC) {
        TAKE(address);
        if (!(be32toh(request->address.dqp_dct) & MLX5_EXTENDED_UD_AV) || (!card_of(qp)->is_roce && !request->address.rlid))
            return refuse(qp, bad, "the address vector is damaged");
    }
    if (remote) TAKE(remote);
    if (atomic) TAKE(operands);
    if (at > end) return refuse(qp, bad, "the entry lacks a segment");
    if (at < end) {
        struct mlx5_wqe_data_seg *data = (void *)at;
        uint32_t count = be32toh(data->byte_count);
        if (count & MLX5_INLINE_SEG) {
            request->length = count & ~MLX5_INLINE_SEG;
            request->inlined = at + sizeof(struct mlx5_wqe_inl_data_seg);
            if (fetches || request->length > qp->max_inline) return refuse(qp, bad, "that cannot be inline");
            at += (sizeof(struct mlx5_wqe_inl_data_seg) + request->length + SEGMENT - 1) / SEGMENT * SEGMENT;
        } else {
            request->length = count ? count : 1u << 31;
            request->local = be64toh(data->addr);
            uint32_t access = fetches ? IBV_ACCESS_LOCAL_WRITE : 0;
            if (!covers(qp->domain, be32toh(data->lkey), request->local, request->length, access))
                return refuse(qp, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, "the local key does not allow that");
            request->local += region_of(be32toh(data->lkey))->shift;
            request->is_on_gpu = region_of(be32toh(data->lkey))->shift;
            at += SEGMENT;
        }
    }
    if (at != end) return refuse(qp, bad, "the entry's size is not that of its segments");
    uint64_t longest = qp->kind == UD ? PORT_MTU : remote ? 1 << 30 : CHUNK;
    if (request->length > longest || (atomic && request->length != 8))
        return refuse(qp, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, "the length is not allowed");
    return DONE;
}

static struct qp *find_responder(struct qp *qp, const struct request *request)
{
    if (qp->kind == DCI) {
        struct qp *target = find(card_of(qp), &request->address, be32toh(request->address.dqp_dct) & 0xffffff, DCT);
        return target && target->key == be64toh(request->address.key.dc_key) ? target : NULL;
    }
    struct qp *peer = find(card_of(qp), &qp->path, qp->peer, RC);
    bool answers = peer && peer->peer == number_of(qp) && leads(card_of(peer), &peer->path, card_of(qp));
    return answers && peer->receive_psn == qp->send_psn ? peer : NULL;
}

static int access_memory(struct qp *qp, struct qp *peer, const struct request *request)
{
    const int silence = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    uint64_t address = be64toh(request->remote.raddr);
    bool write = request->opcode == MLX5_OPCODE_RDMA_WRITE, read = request->opcode == MLX5_OPCODE_RDMA_READ;
    uint32_t access = write ? IBV_ACCESS_REMOTE_WRITE : read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
    bool allowed =
        !request->length || covers(peer->domain, be32toh(request->remote.rkey), address, request->length, access);
    if (!allowed || !(peer->access & access)) {
        if (peer->kind == RC) fail_qp(peer, IBV_EVENT_QP_ACCESS_ERR);
        return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    }
    address += region_of(be32toh(request->remote.rkey))->shift;
    if (request->inlined) return copy(true, peer->owner, address, request->inlined, request->length) ? DONE : silence;
    if (write || read) {
        pid_t owners[] = {qp->owner, peer->owner};
        uint64_t places[] = {request->local, address};
        for (uint64_t done = 0; done < request->length; done += CHUNK) {
            size_t part = request->length - done < CHUNK ? request->length - done : CHUNK;
            if (!copy(false, owners[read], places[read] + done, payload, part) ||
                !copy(true, owners[write], places[write] + done, payload, part))
                return silence;
        }
        return DONE;
    }
    if (address % 8) return refuse(qp, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, "an atomic word is not aligned");
    card_of(peer)->counted.atomics++;
    uint64_t old, new = be64toh(request->operands.swap_add);
    if (!copy(false, peer->owner, address, &old, 8)) return silence;
    if (request->opcode == MLX5_OPCODE_ATOMIC_FA) new += old;
    if (request->opcode == MLX5_OPCODE_ATOMIC_FA || old == be64toh(request->operands.compare))
        copy(true, peer->owner, address, &new, 8);
    copy(true, qp->owner, request->local, &old, 8);
    return DONE;
}

static int carry_out(struct qp *qp, struct qp *peer, const struct request *request)
{
    if (request->opcode != MLX5_OPCODE_SEND) return access_memory(qp, peer, request);
    uint8_t *bytes = request->inlined ? request->inlined : payload;
    if (!request->inlined && !copy(false, qp->owner, request->local, bytes, request->length))
        return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    if (corrupt && qp->direct && request->length > 200) bytes[request->length - 1] ^= 1;
    if (peer) return receive(peer, bytes, request->length, 0);
    send_datagram(qp, request, bytes);
    return DONE;
}

static int execute(struct qp *qp, const struct request *request)
{
    struct qp *peer = qp->kind == UD ? NULL : find_responder(qp, request);
    if (qp->kind != UD && !peer) {
        if (!qp->silent_since) qp->silent_since = milliseconds();
        return milliseconds() - qp->silent_since < qp->patience_ms ? WAIT : MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    }
    qp->silent_since = 0;
    if (!qp->lacks_ack) {
        int outcome = carry_out(qp, peer, request);
        if (outcome != DONE) return outcome;
        card_of(qp)->counted.traffic_class = qp->kind == RC ? qp->path.tclass : request->address.tclass;
        if (card_of(qp)->link == UP) carry(qp, request->length, request->is_on_gpu);
        bool is_remote_on_gpu = request->opcode != MLX5_OPCODE_SEND && region_of(be32toh(request->remote.rkey))->shift;
        if (peer) carry(peer, request->length, is_remote_on_gpu);
    }
    /* The request that a cut comes with has had its effect, and its sender cannot know. */
    qp->lacks_ack = peer && !find_responder(qp, request);
    return qp->lacks_ack ? WAIT : DONE;
}

/* Copies the entry that starts at a block. Returns how many blocks it has. */
static unsigned fetch(const struct qp *qp, uint16_t first, uint8_t *entry, unsigned *segments)
{
    unsigned blocks = 0;
    do {
        size_t place = (first + blocks) & (qp->blocks - 1);
        memcpy(entry + blocks++ * MLX5_SEND_WQE_BB, qp->send_ring + place * MLX5_SEND_WQE_BB, MLX5_SEND_WQE_BB);
        *segments = be32toh(((struct mlx5_wqe_ctrl_seg *)entry)->qpn_ds) & 0x3f;
    } while (blocks * MLX5_SEND_WQE_BB < *segments * SEGMENT);
    return blocks;
}

/* May carry out the request after a write first. They still complete in order. */
static void overtake(struct qp *qp, const struct request *first, uint16_t next)
{
    if (!adaptive || first->opcode != MLX5_OPCODE_RDMA_WRITE || qp->lacks_ack || qp->is_overtaken || random() % 2) return;
    _Alignas(8) uint8_t entry[64 * SEGMENT];
    unsigned segments;
    fetch(qp, next, entry, &segments);
    struct request second = {.opcode = be32toh(((struct mlx5_wqe_ctrl_seg *)entry)->opmod_idx_opcode)};
    if (second.opcode != MLX5_OPCODE_RDMA_WRITE && second.opcode != MLX5_OPCODE_RDMA_READ) return;
    struct qp *peer = decode(qp, entry, segments, &second) == DONE ? find_responder(qp, &second) : NULL;
    if (!peer || !second.length ||
        !covers(peer->domain, be32toh(second.remote.rkey), be64toh(second.remote.raddr), second.length,
                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE))
        return;
    qp->is_overtaken = access_memory(qp, peer, &second) == DONE;
    card_of(qp)->counted.overtakes += qp->is_overtaken;
}

/* Runs what a doorbell has announced. Returns whether anything ended. */
static bool run_queue(struct qp *qp)
{
    for (int half = 0; half < 2; half++) {
        uint64_t word = qp->doorbell[half][0] ? be64toh(atomic_exchange(&qp->doorbell[half][0], 0)) : 0;
        if (!word) continue;
        card_of(qp)->counted.doorbells++;
        if ((uint32_t)word >> 8 != number_of(qp)) refuse(qp, 0, "the doorbell names another queue");
        else if (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_ERR) refuse(qp, 0, "it is not ready to send");
        else qp->announced = be32toh(qp->record[MLX5_SND_DBR]);
    }
    uint16_t first = qp->next_block;
    while (qp->next_block != qp->announced) {
        _Alignas(8) uint8_t entry[64 * SEGMENT];
        struct mlx5_wqe_ctrl_seg *control = (void *)entry;
        unsigned segments, blocks = fetch(qp, qp->next_block, entry, &segments);

        uint32_t head = be32toh(control->opmod_idx_opcode);
        uint16_t outstanding = qp->announced - qp->next_block;
        struct request request = {.opcode = head};
        int outcome = qp->state == IBV_QPS_ERR ? MLX5_CQE_SYNDROME_WR_FLUSH_ERR : DONE;
        if (head >> 8 != qp->next_block || be32toh(control->qpn_ds) >> 8 != number_of(qp) || blocks > outstanding ||
            outstanding > qp->blocks) {
            outcome = refuse(qp, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, "the entry is out of place");
            blocks = outstanding;
        }
        if (outcome == DONE) outcome = decode(qp, entry, segments, &request);
        if (outcome == DONE && blocks < outstanding) overtake(qp, &request, qp->next_block + blocks);
        if (outcome == DONE) outcome = execute(qp, &request);
        if (outcome == WAIT) break;
        qp->lacks_ack = qp->is_overtaken, qp->is_overtaken = false;
        if (outcome != DONE) fail_qp(qp, 0);
        if (outcome != DONE || control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE)
            complete(qp, (struct mlx5_cqe64){0}, outcome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ, qp->next_block, outcome);
        qp->next_block += blocks;
    }
    return qp->next_block != first;
}

/* A request counts only if it carries the number of events so far. */
static void raise_event(struct cq *cq)
{
    _Atomic uint64_t *doorbell = &cq->registers[MLX5_CQ_DOORBELL / 8];
    uint64_t word = *doorbell ? be64toh(atomic_exchange(doorbell, 0)) : 0;
    if ((uint32_t)word == cq - fabric->cqs + 1 && (word >> 60 & 3) == (cq->events & 3)) {
        cq->armed = true;
        cq->armed_at = word >> 32 & 0xffffff;
    }
    if (!cq->armed || cq->armed_at == (cq->produced & 0xffffff)) return;
    cq->armed = false;
    cq->events++;
    if (cq->event_fd >= 0) notify(cq->owner, cq->event_fd, &cq->handle, sizeof cq->handle);
}

static bool is_dead(pid_t process)
{
    struct pollfd ended = {syscall(SYS_pidfd_open, process, 0), POLLIN, 0};
    bool dead = ended.fd < 0 || poll(&ended, 1, 0) > 0;
    close(ended.fd);
    return dead;
}

/* What the kernel does for a process that ends. */
static void clear_up(void)
{
    pid_t alive = 0;
    EACH(context) {
        pid_t owner = at->owner;
        if (!owner || owner == alive) continue;
        if (!is_dead(owner)) {
            alive = owner;
            continue;
        }
        EACH(qp) if (at->owner == owner) at->owner = 0;
        EACH(srq) if (at->owner == owner) at->owner = 0;
        EACH(cq) if (at->owner == owner) at->owner = 0;
        EACH(region) if (at->owner == owner) at->owner = 0;
        EACH(context) if (at->owner == owner) at->owner = 0;
    }
}

int main(int count, char **arguments)
{
    adaptive = count > 2 && !strcmp(arguments[2], "adaptive");
    lossy = adaptive || (count > 2 && !strcmp(arguments[2], "lossy"));
    corrupt = count > 2 && !strcmp(arguments[2], "corrupt");
    int file = count > 1 ? open(arguments[1], O_RDWR | O_CREAT | O_EXCL, 0600) : -1;
    if (file < 0 || ftruncate(file, sizeof *fabric) < 0 || !map_fabric(file)) {
        perror("cannot make the fabric's file");
        return 1;
    }
    for (int at = 3; at < count || at == 3; at++)
        if (!add_card(arguments[1], at < count ? arguments[at] : "")) return 1;
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&fabric->lock, &shared);
    fabric->device = getpid();
    puts("ready");
    fflush(stdout);

    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    uint64_t cleared = 0, worked = 0;
    for (;;) {
        uint64_t now = milliseconds();
        bool busy = false;
        lock_fabric();
        if (now - cleared > 50) cleared = now, clear_up();
        EACH(qp) if (at->owner && card_of(at)->link != FATAL) busy |= run_queue(at);
        EACH(cq) if (at->owner) raise_event(at);
        unlock_fabric();
        if (busy) worked = now;
        if (busy && !fabric->waiting) continue;
        struct timespec nap = {0, now - worked < 100 ? 1000 : 1000000};
        if (ppoll(&input, 1, &nap, NULL) > 0) return 0;
    }
}
