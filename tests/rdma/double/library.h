/* What the parts of the preloaded library share: each verbs object, with its place in the fabric. */
#pragma once

#include "fabric.h"

#define NEW(type, ...) memcpy(malloc(sizeof(struct type)), &(struct type){__VA_ARGS__}, sizeof(struct type))
#define FAIL(code) (errno = (code), NULL)

/* With the fabric locked, takes the first free object of a kind and zeroes it up to the field `rest`. */
#define CLAIM(kind, rest) ({                                                             \
    struct kind *at = fabric->kind##s;                                                   \
    while (at->owner) at++;                                                              \
    if (at == fabric->kind##s + sizeof fabric->kind##s / sizeof *at - 1) misuse("too many objects"); \
    if (at == fabric->kind##s + fabric->kind##_count) fabric->kind##_count++;            \
    memset(at, 0, offsetof(struct kind, rest));                                          \
    at->owner = getpid();                                                                \
    at;                                                                                  \
})

struct user_context {
    struct context *shared;
    struct card *card;
    struct verbs_context verbs;
};

static inline struct user_context *user_context(struct ibv_context *context)
{
    return (void *)((char *)context - offsetof(struct user_context, verbs.context));
}

struct user_cq {
    struct ibv_cq verbs;
    struct cq *shared;
    uint32_t consumed, events;
};

struct user_srq {
    struct ibv_srq verbs;
    struct srq *shared;
    uint16_t head, tail, produced;
    uint64_t ids[MAX_ENTRIES];
};

struct user_qp {
    struct ibv_qp verbs;
    struct qp *shared;
    uint16_t blocks_produced, receives_produced;
    uint64_t send_ids[MAX_BLOCKS], receive_ids[MAX_ENTRIES];
};

struct user_ah {
    struct ibv_ah verbs;
    struct mlx5_wqe_av vector;
};

/* This process's objects, by their place in the fabric. */
extern struct user_qp *user_qps[OBJECTS];
extern struct user_srq *user_srqs[OBJECTS];

extern const struct ibv_context_ops provider;

#pragma GCC visibility push(hidden)
void misuse(const char *what);
int release(pid_t *owner, void *object);
/* A pipe that takes one descriptor, as the kernel's event files do. */
int event_file(void);
#pragma GCC visibility pop
