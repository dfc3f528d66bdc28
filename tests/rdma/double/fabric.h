/*
 * A double of a cluster's mlx5 adapters, written against rdma-core's headers.
 *
 * device.c is the adapters: a process that executes the entries of every queue, and reaches its users' memory
 * from outside, so it goes on while they are stopped. cluster.c gives them their hosts, addresses and sysfs trees, and
 * control.c cuts their links and reads their counters. verbs.c, ports.c and provider.c, preloaded, stand in for
 * libibverbs and libmlx5. The queues, doorbells and keys lie in one file that all of them map, which MLX5_DOUBLE names.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    OBJECTS = 4096, /* of each kind */
    MAX_ENTRIES = 1 << 15,
    MAX_BLOCKS = 1 << 13,
    MAX_INLINE = 256,
    REGISTER_HALF = 256,
    FIRST_QPN = 0x100,
    PORT_MTU = 4096,
    MAX_CARDS = 128,
    CORES_OF_A_NODE = 64,
};

/* The words of a completion queue's doorbell record. */
enum { CQ_CONSUMED, CQ_ARM };

enum kind { RC, UD, DCI, DCT };

/* The entries of a RoCE port's table that are in use. Only the last is routed. */
enum { GID_LOCAL_V1, GID_LOCAL_V2, GID_IP_V1 = 40, GID_IP_V2, GID_TABLE = 255 };

/* A stalled link carries nothing, as one that is cut, but its port stays active. */
enum link { UP, STALLED, CUT, FATAL };

/* Bytes are payload, in and out. Far ones are those of a process whose cores are on another NUMA node. A flow is a
 * connection that has carried more than 64 KiB. Relaxed registrations let the bus reorder, some of them what peers write. */
#define COUNTERS(X) X(registrations) X(relaxed) X(relaxed_for_peers) X(overtakes) X(doorbells) X(qps) X(bytes) X(far_bytes) X(gpu_bytes) X(atomics) X(flows) X(traffic_class)

/* It has one port. */
struct card {
    int host, number, node, pci_switch;
    int network; /* cards of different networks never reach each other, and have the same LIDs */
    int is_roce, is_xdr, traffic_class;
    uint16_t lid;
    enum link link;
    uint64_t cut_at; /* the count of bytes at which the link is cut, or zero */
    char sysfs[IBV_SYSFS_PATH_MAX];
#define X(name) uint64_t name;
    struct { COUNTERS(X) } counted;
#undef X
};

/* Each object starts with its owner, which is zero while it is free. */

struct context {
    pid_t owner;
    int card, node; /* that of the owner's cores, or -1 */
    int event_fd;   /* in the owner */
};

/* What goes through that descriptor. */
struct event {
    enum ibv_event_type type;
    uint32_t qp, serial; /* with a serial number, it is about that queue pair */
};

struct region {
    pid_t owner;
    uint32_t domain, key, access;
    uint64_t start, length;
    uint64_t shift; /* for a dma-buf: how far from its addresses the adapter finds the bytes */
};

struct cq {
    pid_t owner;
    uint32_t count, produced, events, armed_at;
    bool armed;
    int event_fd; /* in the owner */
    struct ibv_cq *handle;
    _Atomic uint32_t record[2];
    _Atomic uint64_t registers[8];
    struct mlx5_cqe64 entries[MAX_ENTRIES];
};

struct srq_entry {
    struct mlx5_wqe_srq_next_seg link;
    struct mlx5_wqe_data_seg data;
};

struct srq {
    pid_t owner;
    uint32_t domain, count;
    uint16_t next, taken;
    _Atomic uint32_t record;
    struct srq_entry entries[MAX_ENTRIES];
};

struct qp {
    pid_t owner;
    enum kind kind;
    enum ibv_qp_state state;
    uint32_t domain, cq, access, peer, send_psn, receive_psn, max_inline, blocks, receives;
    int srq; /* or -1 */
    int context;
    uint32_t serial, unacknowledged_events;
    bool direct;
    bool lacks_ack; /* its oldest request has been carried out */
    bool is_overtaken; /* the one after that has */
    struct mlx5_wqe_av path;
    uint64_t key, silent_since, patience_ms, carried;
    uint16_t next_block, announced, next_receive;
    _Atomic uint32_t record[2];
    _Alignas(64) _Atomic uint64_t doorbell[2][REGISTER_HALF / 8];
    uint8_t send_ring[MAX_BLOCKS * MLX5_SEND_WQE_BB];
    struct mlx5_wqe_data_seg receive_ring[MAX_ENTRIES];
};

struct fabric {
    pthread_mutex_t lock;
    _Atomic int waiting;
    pid_t device;
    uint32_t serial;
    /* How many of each kind were ever in use at once. */
    int context_count, region_count, cq_count, srq_count, qp_count;
    int card_count;
    struct card cards[MAX_CARDS];
    struct context contexts[OBJECTS];
    struct region regions[8 * OBJECTS];
    struct cq cqs[OBJECTS];
    struct srq srqs[OBJECTS];
    struct qp qps[OBJECTS];
};

extern struct fabric *fabric;

#define EACH(kind) for (__auto_type at = fabric->kind##s; at < fabric->kind##s + fabric->kind##_count; at++)

static inline bool map_fabric(int file)
{
    fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return fabric != MAP_FAILED;
}

static inline void lock_fabric(void)
{
    fabric->waiting++;
    if (pthread_mutex_lock(&fabric->lock) == EOWNERDEAD) pthread_mutex_consistent(&fabric->lock);
    fabric->waiting--;
}

static inline void unlock_fabric(void)
{
    pthread_mutex_unlock(&fabric->lock);
}

static inline struct card *card_of(const struct qp *qp)
{
    return &fabric->cards[fabric->contexts[qp->context].card];
}

/* All zeros for an entry that is empty. The cards with one number are a subnet. */
static inline union ibv_gid gid_of(const struct card *card, int index)
{
    if (index == GID_LOCAL_V1 || (card->is_roce && index == GID_LOCAL_V2))
        return (union ibv_gid){.raw = {0xfe, 0x80, [14] = card->number, card->host + 1}};
    if (card->is_roce && (index == GID_IP_V1 || index == GID_IP_V2))
        return (union ibv_gid){.raw = {[10] = 0xff, 0xff, 198, 18, card->number, card->host + 1}};
    return (union ibv_gid){0};
}

/* Writes to a pipe of another process. */
static inline void notify(pid_t owner, int descriptor, const void *news, size_t length)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", owner, descriptor);
    int fd = open(path, O_RDWR | O_NONBLOCK);
    if (fd < 0) return;
    if (write(fd, news, length) < 0) perror(path);
    close(fd);
}

static inline void report(const struct context *context, struct event event)
{
    notify(context->owner, context->event_fd, &event, sizeof event);
}

/* Puts a queue pair into the error state. `why` is for a cause that no completion of its own tells, and otherwise zero. */
static inline void fail_qp(struct qp *qp, enum ibv_event_type why)
{
    if (qp->state == IBV_QPS_ERR) return;
    qp->state = IBV_QPS_ERR;
    struct context *context = &fabric->contexts[qp->context];
    if (why) report(context, (struct event){why, qp - fabric->qps, qp->serial});
    if (qp->srq >= 0) report(context, (struct event){IBV_EVENT_QP_LAST_WQE_REACHED, qp - fabric->qps, qp->serial});
}

static inline void set_link(struct card *card, enum link link)
{
    bool is_news = link == FATAL || (link == CUT) != (card->link == CUT);
    struct event event = {.type = link == FATAL ? IBV_EVENT_DEVICE_FATAL
                                  : link == CUT ? IBV_EVENT_PORT_ERR
                                                : IBV_EVENT_PORT_ACTIVE};
    card->link = link, card->cut_at = 0;
    EACH(context) if (is_news && at->owner && &fabric->cards[at->card] == card) report(at, event);
}

/* In cluster.c. */
bool add_card(const char *file, char *description);
