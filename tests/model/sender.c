/* Issues a script's steps in order, in whichever of the legal ways. */
#include "model.h"

/* Every implementation sends this much without waiting for the receive. */
enum { SURELY_EAGER = 2000 };

static void add_flags(task_t *task, uint32_t flags)
{
    task->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS, task->param.flags |= flags;
}

static ucs_status_ptr_t start_atomic(link_t *link, const step_t *step, task_t *task)
{
    /* The operand, and then the reply. A compare-and-swap has the old value in the first, and the new in the second. */
    uint32_t narrow = step->seed;
    const void *value = step->length == 4 ? (const void *)&narrow : &step->seed;
    bool compares = step->variant == UCP_ATOMIC_OP_CSWAP;
    prepare(task, 16, false);
    memcpy(task->data, compares ? step->wanted : value, step->length);
    memcpy(task->data + 8, value, step->length);
    task->param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE, task->param.datatype = ucp_dt_make_contig(step->length);
    if (compares || step->variant == UCP_ATOMIC_OP_SWAP || ONE_IN(&link->random, 2))
        task->param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER, task->param.reply_buffer = task->data + 8;
    return ucp_atomic_op_nbx(link->ep, step->variant, task->data, 1, link->remote + step->offset, link->key, &task->param);
}

static ucs_status_ptr_t start(link_t *link, int number)
{
    const step_t *step = &link->out.steps[number];
    task_t *task = &link->sends[number];
    ucp_request_param_t *param = &task->param;
    uint64_t *random = &link->random, remote = link->remote + step->offset;
    if (step->kind <= GET)
        prepare(task, step->length, step->kind <= STREAM && ONE_IN(random, 4));
    if (step->kind <= PUT)
        fill(task->data, step->length, step->kind == STREAM ? 0 : step->seed, step->kind == STREAM ? step->offset : 0);
    param->op_attr_mask |= ONE_IN(random, 4) ? UCP_OP_ATTR_FLAG_FAST_CMPL : 0;
    watch_send(task);
    switch (step->kind) {
    case TAG: {
        ucp_tag_t tag = tag_of(rank, link->actor, IN_ORDER, step->variant);
        if (ONE_IN(random, 6))
            return ucp_tag_send_sync_nbx(link->ep, task->start, task->count, tag, param);
        task->is_abandoned = ONE_IN(random, 5);
        if (task->is_abandoned)
            param->op_attr_mask &= ~UCP_OP_ATTR_FIELD_CALLBACK;
        return ucp_tag_send_nbx(link->ep, task->start, task->count, tag, param);
    }
    case VISIT: {
        ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address_of(link->peer)};
        ucp_tag_t tag = tag_of(rank, link->actor, VISITING, number);
        /* The original pairs it with one that the peer makes, and the close of either breaks both. */
        if (options.common && rank > link->peer)
            return ucp_tag_send_nbx(link->ep, task->start, task->count, tag, param);
        OK(ucp_ep_create(worker, &to, &link->visits[number]));
        return ucp_tag_send_nbx(link->visits[number], task->start, task->count, tag, param);
    }
    case ACTIVE: {
        const uint32_t ways[] = {0, 0, UCP_AM_SEND_FLAG_EAGER, step->length ? UCP_AM_SEND_FLAG_RNDV : 0};
        add_flags(task, ways[draw(random) % 4] | (ONE_IN(random, 3) ? UCP_AM_SEND_FLAG_REPLY : 0));
        task->info.length = number; /* the header, which has to last */
        return ucp_am_send_nbx(link->ep, rank * ACTORS + link->actor, &task->info.length, sizeof(size_t), task->start,
                               task->count, param);
    }
    case STREAM:
        return ucp_stream_send_nbx(link->ep, task->start, task->count, param);
    case PUT:
        return ucp_put_nbx(link->ep, task->data, step->length, remote, link->key, param);
    case GET:
        return ucp_get_nbx(link->ep, task->data, step->length, remote, link->key, param);
    case ATOMIC:
        return start_atomic(link, step, task);
    case FENCE:
        return UCS_STATUS_PTR(ucp_worker_fence(worker));
    case FLUSH:
        return ONE_IN(random, 3) ? ucp_worker_flush_nbx(worker, param) : ucp_ep_flush_nbx(link->ep, param);
    default: {
        task_t *answer = &link->sequels[number];
        ucp_tag_t tag = tag_of(link->peer, link->actor, ANSWERING, number);
        watch_tag(answer);
        started(answer, ucp_tag_recv_nbx(worker, NULL, 0, tag, ~0ull, &answer->param));
        return ucp_tag_send_nbx(link->ep, NULL, 0, tag_of(rank, link->actor, REPORTING, number), param);
    }
    }
}

static void check_fetched(const step_t *step, const task_t *task, int number)
{
    const void *fetched = step->kind == GET ? task->data : step->kind == ATOMIC ? task->param.reply_buffer : NULL;
    if (fetched && memcmp(fetched, step->wanted, step->length) != 0)
        fail("step %d has fetched %zu bytes that are not the model's", number, step->length);
}

/* What was issued before a flush is over, whether or not anybody watches its request. */
static void check_flushed(link_t *link, int flush)
{
    for (int number = 0; number < flush; number++) {
        const step_t *step = &link->out.steps[number];
        task_t *task = &link->sends[number];
        if (!task->is_checked)
            check_fetched(step, task, number);
        if (task->is_abandoned && step->length <= SURELY_EAGER)
            memset(task->data, 0, step->length);
    }
}

/* Returns whether the step has moved on. */
static bool follow(link_t *link, int number)
{
    const step_t *step = &link->out.steps[number];
    task_t *task = &link->sends[number], *sequel = &link->sequels[number];
    if (link->visits[number] && (has_ended(task) || (!options.common && ONE_IN(&link->random, 2)))) {
        watch_send(sequel);
        started(sequel, ucp_ep_close_nbx(link->visits[number], &sequel->param));
        link->visits[number] = NULL;
        return true;
    }
    if (task->is_checked || link->visits[number] || !has_ended(task) || (sequel->is_started && !has_ended(sequel)))
        return false;
    OK(task->status);
    OK(sequel->status);
    check_fetched(step, task, number);
    if (step->kind == FLUSH)
        check_flushed(link, number);
    /* The buffer is the program's again. */
    if (step->kind <= PUT)
        memset(task->data, 0, step->length);
    return task->is_checked = true;
}

bool advance_sender(link_t *link)
{
    bool has_moved = false;
    for (int number = 0; number < link->next; number++)
        has_moved |= follow(link, number);
    int last = link->next - 1;
    bool is_waiting = last >= 0 && link->out.steps[last].kind >= FLUSH && !link->sends[last].is_checked;
    if (is_waiting || link->next == link->out.count)
        return has_moved;
    task_t *task = &link->sends[link->next];
    ucs_status_ptr_t request = start(link, link->next++);
    if (task->is_abandoned && UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
        task->is_checked = true;
    } else {
        started(task, request);
    }
    return true;
}

bool is_sender_done(const link_t *link)
{
    for (int number = 0; number < link->out.count; number++)
        if (!link->sends[number].is_checked)
            return false;
    return true;
}
