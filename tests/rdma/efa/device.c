/*
 * Usage: device FILE writes|reads|first SEED
 *
 * The second word is the generation: with RDMA reads and writes, with only reads, or with neither and no events.
 * While FILE.rdmap0 or FILE.rdmap1 exists, that card is cut off. Whatever no correct program would post is refused,
 * and named on standard error. When its input closes, it prints its counts and ends.
 */
#include "fabric.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

enum { WAIT = -1, TIMEOUT_MS = 200, CHUNK = 1 << 18 };

struct fabric *fabric;
static bool is_cut[CARDS];
static uint64_t now;
static unsigned long overtakes, not_ready, reads, writes;
static uint8_t payload[CHUNK];

static int refuse(const struct qp *qp, int status, const char *why)
{
    fprintf(stderr, "refused on queue pair %d: %s\n", (int)(qp - fabric->qps), why);
    return status;
}

static bool copy(bool write, pid_t owner, uint64_t address, void *bytes, size_t length)
{
    struct iovec here = {bytes, length}, there = {(void *)address, length};
    return (write ? process_vm_writev : process_vm_readv)(owner, &here, 1, &there, 1, 0) == (ssize_t)length;
}

/* Unlike InfiniBand, EFA checks the key of an access of no bytes too. */
static bool covers(const struct qp *qp, uint32_t key, uint64_t start, uint64_t length, uint32_t access)
{
    const struct region *region = &fabric->regions[(key >> 8) % (8 * OBJECTS)];
    return region->owner && region->key == key && region->domain == qp->domain && (region->access & access) == access &&
           start >= region->start && length <= region->length && start - region->start <= region->length - length;
}

static void complete(struct qp *qp, struct ibv_wc entry)
{
    struct cq *cq = &fabric->cqs[entry.opcode == IBV_WC_RECV ? qp->receive_cq : qp->send_cq];
    if (cq->produced - cq->consumed == cq->count) {
        refuse(qp, 0, "the completion queue overflows");
        return;
    }
    entry.qp_num = qp - fabric->qps;
    cq->entries[cq->produced % MAX_ENTRIES] = entry;
    cq->produced++;
    if (!atomic_exchange(&cq->armed, false)) return;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", cq->owner, cq->event_fd);
    int fd = open(path, O_RDWR | O_NONBLOCK);
    if (fd >= 0 && (write(fd, &cq->verbs, sizeof cq->verbs) < 0 || close(fd) < 0)) perror(path);
}

/* A reliable datagram has no route header before it. */
static int send_packet(struct qp *qp, struct qp *peer, struct request *request)
{
    if (peer->receives_taken == peer->receives_posted) {
        if (qp->retries == RETRY_FOR_EVER || request->tries++ < qp->retries) return WAIT;
        not_ready++;
        return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    uint8_t *bytes = request->inlined ? request->bytes : payload;
    uint32_t length = request->local.length;
    if (!request->inlined && !copy(false, qp->owner, request->local.addr, bytes, length)) return IBV_WC_LOC_PROT_ERR;
    struct receive receive = peer->receives[peer->receives_taken++ % MAX_ENTRIES];
    int status = IBV_WC_SUCCESS;
    if (!covers(peer, receive.buffer.lkey, receive.buffer.addr, receive.buffer.length, IBV_ACCESS_LOCAL_WRITE))
        status = refuse(peer, IBV_WC_LOC_PROT_ERR, "a receive buffer is not registered");
    else if (length > receive.buffer.length)
        status = refuse(peer, IBV_WC_LOC_LEN_ERR, "a packet is longer than its buffer");
    else if (!copy(true, peer->owner, receive.buffer.addr, bytes, length))
        return IBV_WC_REM_ABORT_ERR;
    complete(peer, (struct ibv_wc){receive.id, status, IBV_WC_RECV, .byte_len = length, .src_qp = qp - fabric->qps});
    return status ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_SUCCESS;
}

static int access_memory(struct qp *qp, struct qp *peer, const struct request *request)
{
    bool is_known = false, read = request->opcode == IBV_WR_RDMA_READ;
    EACH(handle) is_known |= at->owner && at->domain == peer->domain && at->card == qp->card;
    if (!is_known) return refuse(qp, IBV_WC_REM_OP_ERR, "the responder has no address handle for the requester");
    uint64_t length = request->local.length;
    if (!covers(peer, request->rkey, request->remote, length, read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
        return IBV_WC_REM_ACCESS_ERR;
    ++*(read ? &reads : &writes);
    pid_t owners[] = {qp->owner, peer->owner};
    uint64_t places[] = {request->local.addr, request->remote};
    /* The last bytes land first. */
    for (size_t part; length > 0; length -= part) {
        part = length < CHUNK ? length : CHUNK;
        if (!copy(false, owners[read], places[read] + length - part, payload, part) ||
            !copy(true, owners[!read], places[!read] + length - part, payload, part))
            return IBV_WC_REM_ABORT_ERR;
    }
    return IBV_WC_SUCCESS;
}

/* No failure changes the state of either queue pair. */
static int execute(struct qp *qp, struct request *request)
{
    const struct ibv_sge *local = &request->local;
    const struct handle *handle = &fabric->handles[request->handle % OBJECTS];
    bool is_send = request->opcode == IBV_WR_SEND;
    uint32_t access = request->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
    if (qp->state == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
    if (request->handle >= OBJECTS || !handle->owner || handle->domain != qp->domain)
        return refuse(qp, IBV_WC_LOC_QP_OP_ERR, "the address handle is not valid");
    if (local->length > (is_send ? MAX_MESSAGE : MAX_RDMA)) return refuse(qp, IBV_WC_LOC_LEN_ERR, "it is too long");
    if (!request->inlined && (local->length || !is_send) && !covers(qp, local->lkey, local->addr, local->length, access))
        return refuse(qp, IBV_WC_LOC_PROT_ERR, "the local key does not allow that");

    if (handle->card < 0 || is_cut[handle->card] || is_cut[qp->card]) {
        if (!request->since) request->since = now;
        return now - request->since < TIMEOUT_MS ? WAIT : IBV_WC_RESP_TIMEOUT_ERR;
    }
    struct qp *peer = &fabric->qps[request->number % OBJECTS];
    if (request->number >= OBJECTS || !peer->owner || peer->card != handle->card || peer->qkey != request->qkey ||
        (peer->state != IBV_QPS_RTR && peer->state != IBV_QPS_RTS))
        return IBV_WC_REM_INV_RD_REQ_ERR;
    return is_send ? send_packet(qp, peer, request) : access_memory(qp, peer, request);
}

/* Tries a few requests, each drawn from all that are posted. Returns whether any ended. */
static bool run_queue(struct qp *qp)
{
    bool has_ended = false;
    uint32_t count;
    for (int tries = random() % 16; tries > 0 && (count = qp->sends_posted - qp->sends_taken); tries--) {
        struct request *oldest = &qp->sends[qp->sends_taken % MAX_SENDS];
        struct request *drawn = &qp->sends[(qp->sends_taken + random() % count) % MAX_SENDS];
        int status = execute(qp, drawn);
        if (status == WAIT) continue;
        /* libefa calls a finished read a send. */
        enum ibv_wc_opcode opcode = drawn->opcode == IBV_WR_RDMA_WRITE ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
        struct ibv_wc entry = {drawn->id, status, opcode, .vendor_err = 0};
        overtakes += drawn != oldest;
        *drawn = *oldest;
        qp->sends_taken++;
        complete(qp, entry);
        has_ended = true;
    }
    return has_ended;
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
    EACH(region) {
        pid_t owner = at->owner;
        if (!owner || owner == alive) continue;
        if (!is_dead(owner)) {
            alive = owner;
            continue;
        }
        EACH(qp) if (at->owner == owner) at->owner = 0;
        EACH(cq) if (at->owner == owner) at->owner = 0;
        EACH(handle) if (at->owner == owner) at->owner = 0;
        EACH(region) if (at->owner == owner) at->owner = 0;
    }
}

static void look_for_cuts(const char *file)
{
    for (int card = 0; card < CARDS; card++) {
        char path[4096];
        snprintf(path, sizeof path, "%s.rdmap%d", file, card);
        is_cut[card] = access(path, F_OK) == 0;
    }
}

int main(int count, char **arguments)
{
    int file = count == 4 ? open(arguments[1], O_RDWR | O_CREAT | O_EXCL, 0600) : -1;
    if (file < 0 || ftruncate(file, sizeof *fabric) < 0 ||
        (fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED) {
        perror("cannot make the fabric's file");
        return 1;
    }
    fabric->has_events = strcmp(arguments[2], "first") != 0;
    if (fabric->has_events) fabric->caps = EFADV_DEVICE_ATTR_CAPS_RDMA_READ | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
    if (!strcmp(arguments[2], "writes")) fabric->caps |= CAPS_RDMA_WRITE;
    srandom(atoi(arguments[3]));
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&fabric->lock, &shared);
    fabric->device = getpid();
    puts("ready");
    fflush(stdout);

    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    for (uint64_t cleared = 0, looked = 0, worked = 0;;) {
        struct timespec clock;
        clock_gettime(CLOCK_MONOTONIC, &clock);
        now = clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
        bool busy = false;
        lock_fabric();
        if (now - cleared > 50) cleared = now, clear_up();
        if (now != looked) looked = now, look_for_cuts(arguments[1]);
        EACH(qp) if (at->owner) busy |= run_queue(at);
        unlock_fabric();
        if (busy) worked = now;
        if (busy && !fabric->waiting) continue;
        struct timespec nap = {0, now - worked < 100 ? 1000 : 1000000};
        if (ppoll(&input, 1, &nap, NULL) > 0) break;
    }
    printf("overtakes %lu\nnot-ready %lu\nreads %lu\nwrites %lu\n", overtakes, not_ready, reads, writes);
}
