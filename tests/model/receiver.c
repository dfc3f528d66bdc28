/* Receives what a peer's script sends, in whichever of the legal ways, and checks it. */
#include "model.h"

static bool is_received(kind_t kind)
{
    return kind <= ACTIVE || kind == REPORT;
}

ucs_status_t on_active(void *argument, const void *header, size_t header_length, void *data, size_t length,
                       const ucp_am_recv_param_t *param)
{
    link_t *link = argument;
    size_t number;
    CHECK(header_length == sizeof(number));
    memcpy(&number, header, sizeof(number));
    CHECK(number < (size_t)link->in.count && link->in.steps[number].kind == ACTIVE);
    const step_t *step = &link->in.steps[number];
    task_t *task = &link->receives[number];
    CHECK(length == step->length && !task->has_ended && !link->kept[number].data);
    CHECK(options.common || (int)number >= link->next_active);
    link->next_active = number + 1;
    bool may_keep = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA && length > 0;
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV || (may_keep && step->variant > 0)) {
        link->kept[number].attributes = param->recv_attr;
        link->kept[number].data = data;
        return UCS_INPROGRESS;
    }
    CHECK(holds(data, length, step->seed, 0));
    task->has_ended = true;
    return UCS_OK;
}

static bool fetch_active(link_t *link, int number)
{
    const step_t *step = &link->in.steps[number];
    task_t *task = &link->receives[number];
    void *data = link->kept[number].data;
    if (task->has_ended) {
        task->is_started = true;
    } else if (!data) {
        return false;
    } else if (link->kept[number].attributes & UCP_AM_RECV_ATTR_FLAG_DATA && step->variant == 1) {
        CHECK(holds(data, step->length, step->seed, 0));
        ucp_am_data_release(worker, data);
        started(task, NULL);
    } else {
        prepare(task, step->length, !options.common && ONE_IN(&link->random, 4));
        watch_length(task);
        started(task, ucp_am_recv_data_nbx(worker, data, task->start, task->count, &task->param));
    }
    return true;
}

/* A receive may pass earlier messages only if it cannot match them. A wildcard may pass none. */
static bool post_tag(link_t *link, int number)
{
    const step_t *step = &link->in.steps[number];
    task_t *task = &link->receives[number];
    uint64_t *random = &link->random;
    bool is_first = true;
    for (int earlier = 0; earlier < number && step->kind == TAG; earlier++) {
        if (link->in.steps[earlier].kind == TAG && !link->receives[earlier].is_started) {
            if (link->in.steps[earlier].variant == step->variant)
                return false;
            is_first = false;
        }
    }
    int purpose = step->kind == TAG ? IN_ORDER : step->kind == VISIT ? VISITING : REPORTING;
    ucp_tag_t tag = tag_of(link->peer, link->actor, purpose, step->kind == TAG ? step->variant : (unsigned)number);
    ucp_tag_t mask = step->kind == TAG && is_first && ONE_IN(random, 2) ? ~0xffull : ~0ull;
    size_t length = step->kind == REPORT ? 0 : step->length;
    bool is_short = length > 1 && !options.common && ONE_IN(random, 10);
    prepare(task, is_short ? length / 2 : length, ONE_IN(random, 4));
    watch_tag(task);
    ucp_tag_message_h message = ONE_IN(random, 3) ? ucp_tag_probe_nb(worker, tag, mask, 1, &task->info) : NULL;
    CHECK(!message || task->info.length == length);
    started(task, message ? ucp_tag_msg_recv_nbx(worker, task->start, task->count, message, &task->param)
                          : ucp_tag_recv_nbx(worker, task->start, task->count, tag, mask, &task->param));
    task->is_short = is_short;
    if (task->request && !message && ONE_IN(random, 6)) {
        if (ONE_IN(random, 2))
            ucp_worker_progress(worker);
        ucp_request_cancel(worker, task->request);
        /* One that has matched goes on, and until that is known no other receive may take its place. */
        link->cancelling = number + 1;
    }
    return true;
}

static void check_received(link_t *link, int number)
{
    const step_t *step = &link->in.steps[number];
    task_t *task = &link->receives[number];
    task->is_checked = true;
    expect("a receive", task->status, task->is_short ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK);
    if (step->kind == REPORT) {
        if (memcmp(link->window, step->wanted, window_length()) != 0)
            fail("at the report of step %d, the window is not the model's", number);
        task_t *answer = &link->answers[number];
        watch_send(answer);
        started(answer, ucp_tag_send_nbx(link->ep, NULL, 0, tag_of(rank, link->actor, ANSWERING, number), &answer->param));
    } else if (task->data) {
        size_t length = task->is_short ? step->length / 2 : step->length;
        CHECK(task->is_short || task->info.length == length);
        CHECK(task->data[length] == GUARD);
        if (!holds(task->data, length, step->seed, 0))
            fail("step %d has brought %zu bytes that are not the model's", number, length);
    }
}

static bool read_stream(link_t *link)
{
    task_t *task = &link->reading;
    size_t left = link->in.streamed - link->read, length;
    if (has_ended(task)) {
        OK(task->status);
        CHECK(task->info.length > 0 && holds(task->data, task->info.length, 0, link->read));
        link->read += task->info.length;
        forget(task);
        return true;
    } else if (task->is_started || left == 0) {
        return false;
    }
    void *lent = ONE_IN(&link->random, 4) ? ucp_stream_recv_data_nb(link->ep, &length) : NULL;
    if (lent) {
        CHECK(!UCS_PTR_IS_ERR(lent) && length <= left && holds(lent, length, 0, link->read));
        ucp_stream_data_release(link->ep, lent);
        link->read += length;
        return true;
    }
    length = draw_size(&link->random) + options.max_size / 8;
    prepare(task, length < left ? length : left, ONE_IN(&link->random, 4));
    watch_length(task);
    task->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    task->param.flags = ONE_IN(&link->random, 2) ? UCP_STREAM_RECV_FLAG_WAITALL : 0;
    ucs_status_ptr_t request = ucp_stream_recv_nbx(link->ep, task->start, task->count, &length, &task->param);
    if (!request)
        task->info.length = length;
    started(task, request);
    return true;
}

static bool follow(link_t *link, int number)
{
    task_t *task = &link->receives[number], *answer = &link->answers[number];
    if (!answer->is_checked && has_ended(answer)) {
        OK(answer->status);
        return answer->is_checked = true;
    }
    if (task->is_checked || !has_ended(task))
        return false;
    bool was_cancelled = link->cancelling == number + 1;
    link->cancelling = was_cancelled ? 0 : link->cancelling;
    if (was_cancelled && task->status == UCS_ERR_CANCELED)
        forget(task);
    else
        check_received(link, number);
    return true;
}

bool advance_receiver(link_t *link)
{
    bool has_moved = read_stream(link);
    for (int number = 0; number < link->in.count; number++)
        has_moved |= follow(link, number);
    /* Mostly the earliest that is left, but often enough a later one. */
    int first = ONE_IN(&link->random, 3) ? draw(&link->random) % link->in.count : 0;
    for (int turn = 0; turn < link->in.count; turn++) {
        int number = (first + turn) % link->in.count;
        kind_t kind = link->in.steps[number].kind;
        if (!is_received(kind) || link->receives[number].is_started)
            continue;
        if (kind == ACTIVE ? fetch_active(link, number) : !link->cancelling && post_tag(link, number))
            return true;
    }
    return has_moved;
}

bool is_receiver_done(const link_t *link)
{
    for (int number = 0; number < link->in.count; number++) {
        bool is_answering = link->answers[number].is_started && !link->answers[number].is_checked;
        if (is_answering || (is_received(link->in.steps[number].kind) && !link->receives[number].is_checked))
            return false;
    }
    return link->read == link->in.streamed;
}
