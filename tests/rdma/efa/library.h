/* What the two halves of the preloaded library share. */
#pragma once

#include "fabric.h"

struct user_qp {
    struct ibv_qp_ex verbs;
    struct qp *shared;
    struct ibv_qp_cap cap;
    bool signals_all, is_extended;
    /* A request keeps its place until its completion has been polled. */
    uint32_t sends_polled, receives_polled;
    /* The requests since ibv_wr_start, and the first error among them. */
    uint32_t built;
    int error;
};

/* This process's queue pairs, by their number. */
extern struct user_qp *user_qps[OBJECTS];

extern const struct ibv_context_ops provider;

void offer_builders(struct ibv_qp_ex *qp, uint64_t operations);
