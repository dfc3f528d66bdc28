/*
 * A double of two EFA devices, written from rdma-core's provider and manual pages and from the kernel's driver.
 *
 * device.c is the devices: a process that executes every queue's requests in a seeded order, and reaches its users'
 * memory from outside, so it goes on while they are stopped. verbs.c and provider.c, preloaded, stand in for libibverbs
 * and libefa. All of them map one file, which EFA_DOUBLE names.
 */
#pragma once

#include <errno.h>
#include <infiniband/efadv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    CARDS = 2,
    QPS_A_CARD = 256,
    OBJECTS = 2 * CARDS * QPS_A_CARD,
    MAX_SENDS = 4096,
    MAX_ENTRIES = 32768,
    MAX_INLINE = 32,
    MAX_MESSAGE = 8928,
    MAX_RDMA = 1 << 30,
    RETRY_FOR_EVER = 7,
    CAPS_RDMA_WRITE = 1 << 3, /* not in older headers */
};

/* Each object starts with its owner, which is zero while it is free. */

struct region {
    pid_t owner;
    uint32_t domain, key, access;
    uint64_t start, length;
};

struct handle {
    pid_t owner;
    uint32_t domain;
    int card; /* or -1, for a GID that nobody has */
};

struct cq {
    pid_t owner;
    uint32_t count;
    _Atomic uint32_t produced, consumed;
    _Atomic bool armed;
    int event_fd; /* in the owner */
    struct ibv_cq *verbs;
    struct ibv_wc entries[MAX_ENTRIES];
};

struct request {
    uint64_t id, remote, since;
    enum ibv_wr_opcode opcode;
    uint32_t handle, number, qkey, rkey, tries;
    struct ibv_sge local;
    bool inlined;
    uint8_t bytes[MAX_INLINE];
};

struct receive {
    uint64_t id;
    struct ibv_sge buffer;
};

struct qp {
    pid_t owner;
    enum ibv_qp_state state;
    int card;
    uint32_t domain, send_cq, receive_cq, qkey, retries;
    /* The requests from `sends_taken` up to `sends_posted` are the device's, which shuffles them. */
    _Atomic uint32_t sends_posted, sends_taken, receives_posted;
    uint32_t receives_taken;
    struct request sends[MAX_SENDS];
    struct receive receives[MAX_ENTRIES];
};

struct fabric {
    pthread_mutex_t lock;
    _Atomic int waiting;
    pid_t device;
    uint32_t caps, serial;
    bool has_events;
    /* How many of each kind were ever in use at once. */
    int region_count, handle_count, cq_count, qp_count;
    struct region regions[8 * OBJECTS];
    struct handle handles[OBJECTS];
    struct cq cqs[OBJECTS];
    struct qp qps[OBJECTS];
};

extern struct fabric *fabric;

#define EACH(kind) for (struct kind *at = fabric->kind##s; at < fabric->kind##s + fabric->kind##_count; at++)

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
