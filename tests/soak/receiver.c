/* Every message must be the next of its session, and have the bytes that its label gives. */
#include "soak.h"

#define POSTED 4
/* For each slot. Far more than can have messages on their way at once. */
#define SESSIONS 32

typedef struct {
    uint32_t id, tags, actives, rendezvous;
    /* A receive has failed, so the sender's endpoint must too: its batch is never confirmed. */
    bool is_broken;
    void *batch_end;
    header_t batch;
} session_t;

typedef struct {
    bool is_over;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
    unsigned char room[LONGEST];
} receive_t;

typedef struct {
    label_t label;
    unsigned char room[];
} pending_t;

static session_t sessions[SLOTS][SESSIONS];
static receive_t receives[POSTED];
static size_t oldest;

static void drop_batch_end(session_t *session)
{
    if (session->batch_end)
        ucp_am_data_release(worker, session->batch_end);
    session->batch_end = NULL;
}

static session_t *session_of(label_t label)
{
    session_t *known = sessions[label.slot], *earliest = known;
    for (session_t *session = known; session < known + SESSIONS; session++) {
        if (session->id == label.session)
            return session;
        earliest = session->id < earliest->id ? session : earliest;
    }
    drop_batch_end(earliest);
    *earliest = (session_t){.id = label.session};
    return earliest;
}

static void check_order(label_t label, uint32_t *next)
{
    if (label.number != (*next)++)
        FAIL("message %u of slot %u's session %u came in place of %u", label.number, label.slot, label.session, *next - 1);
}

static void check_bytes(label_t label, const void *data, size_t length)
{
    content_t sent = content_of(label);
    if (length != sent.length || memcmp(data, sent.data, length) != 0)
        FAIL("message %u of slot %u, %zu bytes of %zu, is wrong", label.number, label.slot, length, sent.length);
    messages++;
    bytes += length;
}

static void on_tag(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *user_data)
{
    receive_t *receive = user_data;
    receive->is_over = true, receive->status = status, receive->info = *info;
    ucp_request_free(request);
}

static void post(receive_t *receive)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = on_tag, .user_data = receive};
    receive->is_over = false;
    CHECK(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(worker, receive->room, LONGEST, 0, 0, &param)));
}

static void on_received(void *request, ucs_status_t status, size_t length, void *user_data)
{
    pending_t *pending = user_data;
    session_t *session = session_of(pending->label);
    session->rendezvous--;
    session->is_broken |= status != UCS_OK;
    if (status == UCS_OK)
        check_bytes(pending->label, pending->room, length);
    free(pending);
    if (request)
        ucp_request_free(request);
}

static ucs_status_t on_active(void *arg, const void *header_bytes, size_t header_length, void *data, size_t length,
                              const ucp_am_recv_param_t *how)
{
    header_t header;
    CHECK(!arg && header_length == sizeof(header));
    memcpy(&header, header_bytes, sizeof(header));
    session_t *session = session_of(header.label);
    check_order(header.label, &session->actives);
    if (header.ends_batch) {
        CHECK(!session->batch_end && how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
        session->batch_end = data, session->batch = header;
        return UCS_INPROGRESS;
    }
    if (!(how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        check_bytes(header.label, data, length);
        return UCS_OK;
    }
    pending_t *pending = malloc(sizeof(*pending) + length);
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv_am = on_received, .user_data = pending};
    pending->label = header.label;
    session->rendezvous++;
    ucs_status_ptr_t request = ucp_am_recv_data_nbx(worker, data, pending->room, length, &param);
    if (UCS_PTR_IS_ERR(request))
        on_received(NULL, UCS_PTR_STATUS(request), 0, pending);
    return UCS_INPROGRESS;
}

void start_receiving(void)
{
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .id = AM_ID, .cb = on_active};
    OK(ucp_worker_set_am_recv_handler(worker, &handler));
    for (size_t index = 0; index < POSTED; index++) {
        memset(receives[index].room, 1, LONGEST);
        post(&receives[index]);
    }
}

/* Receives match in the order in which they were posted, so they are checked in that order. */
bool advance_receiver(void)
{
    bool has_worked = false;
    for (receive_t *receive; (receive = &receives[oldest])->is_over; oldest = (oldest + 1) % POSTED) {
        label_t label = {.word = receive->info.sender_tag};
        session_t *session = session_of(label);
        check_order(label, &session->tags);
        session->is_broken |= receive->status != UCS_OK;
        if (receive->status == UCS_OK)
            check_bytes(label, receive->room, receive->info.length);
        post(receive);
        has_worked = true;
    }
    for (size_t index = 0; index < SLOTS * SESSIONS; index++) {
        session_t *session = &sessions[index / SESSIONS][index % SESSIONS];
        if (session->batch_end && !session->is_broken && !session->rendezvous && session->tags == session->batch.tags_sent) {
            drop_batch_end(session);
            has_worked = true;
        }
    }
    return has_worked;
}
