/* Active messages, from rank 1 to rank 0. */
#include <unistd.h>

#include "suite.h"

enum { ID = 3, REPLY_ID = 65535 };

/* What a handler expects and has seen. The header's seed is its length, and so is the payload's. */
typedef struct {
    rank_t *me;
    size_t header_length, length, alignment;
    int calls;
    uint64_t attributes;
    ucp_ep_h reply_ep;
    void *data, *request;
    unsigned char *room;
    ucs_status_t answer;
} inbox_t;

static ucs_status_t look(void *arg, const void *header, size_t header_length, void *data, size_t length,
                         const ucp_am_recv_param_t *param)
{
    inbox_t *inbox = arg;
    EQUAL(header_length, inbox->header_length);
    EQUAL(length, inbox->length);
    VERIFY(header, header_length, header_length);
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        VERIFY(data, length, length);
        if (inbox->alignment)
            EQUAL((uintptr_t)data % inbox->alignment, 0);
    }
    inbox->calls++;
    inbox->attributes = param->recv_attr;
    inbox->reply_ep = param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP ? param->reply_ep : NULL;
    inbox->data = data;
    return inbox->answer;
}

/* Starts to receive a rendezvous from inside the handler. */
static ucs_status_t look_and_receive(void *arg, const void *header, size_t header_length, void *data, size_t length,
                                   const ucp_am_recv_param_t *param)
{
    inbox_t *inbox = arg;
    look(arg, header, header_length, data, length, param);
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        inbox->request = ucp_am_recv_data_nbx(inbox->me->worker, data, inbox->room = blank(length), length, &plain);
    return UCS_OK;
}

static ucs_status_t send_message(rank_t *me, ucp_ep_h ep, unsigned id, size_t header_length, size_t length,
                                 uint32_t flags)
{
    unsigned char *header = host_filled(header_length, header_length), *data = filled(length, length);
    ucp_request_param_t param = with_flags(flags);
    void *request = ucp_am_send_nbx(ep, id, header, header_length, data, length, &param);
    if (flags & UCP_AM_SEND_FLAG_COPY_HEADER)
        memset(header, 0, header_length);
    ucs_status_t status = await(me, request);
    release(header);
    release(data);
    return status;
}

/* One message, however it travels. Returns what the handler saw. */
static inbox_t deliver(rank_t *me, size_t header_length, size_t length, uint32_t flags)
{
    inbox_t inbox = {.me = me, .header_length = header_length, .length = length};
    if (me->rank == 0)
        set_handler(me->worker, ID, look_and_receive, &inbox, UCP_AM_FLAG_WHOLE_MSG);
    barrier(me);
    if (me->rank == 1) {
        OK(send_message(me, EP, ID, header_length, length, flags));
        return inbox;
    }
    UNTIL(inbox.calls);
    DONE(inbox.request);
    if (inbox.room) {
        VERIFY(inbox.room, length, length);
        release(inbox.room);
    }
    EQUAL(inbox.calls, 1);
    return inbox;
}

CASE(am_every_size)
{
    EACH_SIZE(size, 64 * MIB)
        deliver(me, size % 3 * 13, size, 0);
}

CASE(am_forced_eager)
{
    EACH_SIZE(size, 8 * MIB)
        CHECK(!(deliver(me, 24, size, UCP_AM_SEND_FLAG_EAGER).attributes & UCP_AM_RECV_ATTR_FLAG_RNDV));
}

CASE(am_forced_rendezvous)
{
    EACH_SIZE(size, 2 * MIB) {
        inbox_t inbox = deliver(me, 5, size + 1, UCP_AM_SEND_FLAG_RNDV);
        CHECK(me->rank == 1 || inbox.attributes & UCP_AM_RECV_ATTR_FLAG_RNDV);
    }
}

CASE(am_longest_header)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(me->worker, &attr));
    CHECK(attr.max_am_header >= 256 && attr.max_am_header <= 16384); /* MPICH aborts on more. */
    EACH_SIZE(size, MIB)
        deliver(me, attr.max_am_header, size, 0);
}

CASE(am_copied_header)
{
    EACH_SIZE(size, MIB)
        deliver(me, 100, size, UCP_AM_SEND_FLAG_COPY_HEADER);
}

CASE(am_reply_endpoint)
{
    EACH_SIZE(size, MIB) {
        inbox_t reply = {.header_length = 9, .length = 17};
        if (me->rank == 1)
            set_handler(me->worker, REPLY_ID, look, &reply, 0);
        inbox_t inbox = deliver(me, 8, size, UCP_AM_SEND_FLAG_REPLY);
        if (me->rank == 0) {
            CHECK(inbox.reply_ep != NULL);
            OK(send_message(me, inbox.reply_ep, REPLY_ID, 9, 17, 0));
        }
        UNTIL(me->rank == 0 || reply.calls);
    }
}

/* The receiver has made no endpoint of its own. */
CASE(am_reply_to_a_stranger, .apart = true, .unconnected = true)
{
    inbox_t inbox = {.header_length = 4, .length = 4};
    set_handler(me->worker, ID, look, &inbox, 0);
    if (me->rank == 0) {
        publish_address(me, 1, me->worker);
        UNTIL(inbox.calls);
        OK(send_message(me, inbox.reply_ep, ID, 4, 4, 0));
        return;
    }
    EP = connect_to_published(me, 0, me->worker, (ucp_ep_params_t){0});
    OK(send_message(me, EP, ID, 4, 4, UCP_AM_SEND_FLAG_REPLY));
    UNTIL(inbox.calls);
}

/* Kept payloads stay whole while more traffic than any ring holds goes by. */
CASE(am_kept_data)
{
    static const size_t sizes[] = {1, 40, 999, 5000, 70000};
    void *kept[200];
    inbox_t inbox = {.answer = UCS_INPROGRESS};
    if (me->rank == 0)
        set_handler(me->worker, ID, look, &inbox, UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA);
    for (int index = 0; index < (int)COUNT(kept); index++) {
        inbox.length = sizes[index % COUNT(sizes)];
        barrier(me);
        if (me->rank == 1) {
            OK(send_message(me, EP, ID, 0, inbox.length, UCP_AM_SEND_FLAG_EAGER));
            continue;
        }
        UNTIL(inbox.calls > index);
        CHECK(inbox.attributes & UCP_AM_RECV_ATTR_FLAG_DATA);
        kept[index] = inbox.data;
    }
    for (size_t index = 0; me->rank == 0 && index < COUNT(kept); index++) {
        VERIFY(kept[index], sizes[index % COUNT(sizes)], sizes[index % COUNT(sizes)]);
        ucp_am_data_release(me->worker, kept[index]);
    }
}

CASE(am_rendezvous_fetched_later)
{
    EACH_SIZE(size, 8 * MIB) {
        inbox_t inbox = {.length = size + 1, .answer = UCS_INPROGRESS};
        if (me->rank == 0)
            set_handler(me->worker, ID, look, &inbox, 0);
        barrier(me);
        if (me->rank == 1) {
            OK(send_message(me, EP, ID, 0, inbox.length, UCP_AM_SEND_FLAG_RNDV));
            continue;
        }
        UNTIL(inbox.calls);
        outcome_t outcome;
        ucp_request_param_t param = on_length(&outcome);
        unsigned char *room = blank(inbox.length);
        OK(await_callback(me, ucp_am_recv_data_nbx(me->worker, inbox.data, room, inbox.length, &param), &outcome));
        EQUAL(outcome.length, inbox.length);
        VERIFY(room, inbox.length, inbox.length);
        release(room);
    }
}

/* A rendezvous that is not fetched ends the send with the handler's status. */
CASE(am_rendezvous_dropped)
{
    static const ucs_status_t answers[] = {UCS_OK, UCS_ERR_REJECTED, UCS_INPROGRESS};
    for (size_t index = 0; index < COUNT(answers); index++) {
        inbox_t inbox = {.length = capped(100000), .answer = answers[index]};
        if (me->rank == 0)
            set_handler(me->worker, ID, look, &inbox, 0);
        barrier(me);
        if (me->rank == 1)
            STATUS(send_message(me, EP, ID, 0, inbox.length, UCP_AM_SEND_FLAG_RNDV),
                   inbox.answer == UCS_INPROGRESS ? UCS_OK : inbox.answer);
        UNTIL(me->rank == 1 || inbox.calls);
        if (me->rank == 0 && inbox.answer == UCS_INPROGRESS)
            ucp_am_data_release(me->worker, inbox.data);
    }
}

CASE(am_without_a_handler)
{
    inbox_t inbox = {0};
    if (me->rank == 0) {
        set_handler(me->worker, ID + 1, look, &inbox, 0);
        set_handler(me->worker, ID + 1, NULL, NULL, 0);
    }
    barrier(me);
    if (me->rank == 1) {
        OK(send_message(me, EP, ID + 1, 0, 0, 0));
        OK(send_message(me, EP, 999, 3, 30, 0));
    }
    deliver(me, 1, 1, 0);
    EQUAL(inbox.calls, 0);
}

CASE(am_alignment, .ranks = 1, .bare = true)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, .am_alignment = 128};
    me->context = new_context(UCP_FEATURE_AM);
    OK(ucp_worker_create(me->context, &params, &me->worker));
    ucp_ep_h ep = connect_worker(me, 0, me->worker, (ucp_ep_params_t){0});
    EACH_SIZE(size, 256 * KIB) {
        inbox_t inbox = {.header_length = 7, .length = size + 1, .alignment = 128};
        set_handler(me->worker, ID, look, &inbox, UCP_AM_FLAG_PERSISTENT_DATA);
        OK(send_message(me, ep, ID, 7, size + 1, UCP_AM_SEND_FLAG_EAGER));
        UNTIL(inbox.calls);
    }
    DONE(ucp_ep_close_nbx(ep, &plain));
    ucp_worker_destroy(me->worker);
    ucp_cleanup(me->context);
}

typedef struct {
    uint64_t count, values[2000];
} echo_t;

static ucs_status_t echo(void *arg, const void *header, size_t header_length, void *data UNUSED,
                         size_t length UNUSED, const ucp_am_recv_param_t *param)
{
    echo_t *seen = arg;
    uint64_t *value = &seen->values[seen->count];
    memcpy(value, header, header_length);
    EQUAL(*value, seen->count++);
    if (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) {
        void *request = ucp_am_send_nbx(param->reply_ep, REPLY_ID, value, 8, NULL, 0, &plain);
        CHECK(!UCS_PTR_IS_ERR(request));
        if (request)
            ucp_request_free(request);
    }
    return UCS_OK;
}

/* Short messages keep their order, also those that a handler sends. */
CASE(am_sends_from_a_handler)
{
    echo_t seen = {0};
    ucp_request_param_t param = with_flags(UCP_AM_SEND_FLAG_REPLY);
    set_handler(me->worker, me->rank == 0 ? ID : REPLY_ID, echo, &seen, 0);
    barrier(me);
    for (uint64_t index = 0; me->rank == 1 && index < COUNT(seen.values); index++)
        DONE(ucp_am_send_nbx(EP, ID, &index, 8, NULL, 0, &param));
    UNTIL(seen.count == COUNT(seen.values));
    barrier(me);
}

/* Calls the library in ways that take in what the sender has sent meanwhile, or that end the connection. */
static ucs_status_t dawdle(void *arg, const void *header, size_t header_length, void *data, size_t length,
                           const ucp_am_recv_param_t *param)
{
    static const char filler[4000];
    inbox_t *inbox = arg;
    if (inbox->calls++ == 0) {
        for (int index = 0; index < 2000; index++) {
            void *request = ucp_tag_send_nbx(inbox->reply_ep, filler, sizeof(filler), 1, &plain);
            CHECK(!UCS_PTR_IS_ERR(request));
            if (request)
                ucp_request_free(request);
            if (index % 100 == 0)
                usleep(1000);
        }
        ucp_request_param_t force = with_flags(UCP_EP_CLOSE_FLAG_FORCE);
        inbox->request = ucp_ep_close_nbx(inbox->reply_ep, &force);
    }
    VERIFY(header, header_length, header_length);
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV))
        VERIFY(data, length, length);
    return UCS_OK;
}

CASE(am_data_lasts_as_long_as_its_handler, .apart = true, .peer_errors = true, .stricter = true)
{
    static inbox_t inbox;
    exchange(me);
    inbox.reply_ep = EP;
    set_handler(me->worker, ID, dawdle, &inbox, 0);
    barrier(me);
    if (me->rank == 0) {
        UNTIL(inbox.calls);
        EP = NULL;
        DONE(inbox.request);
    }
    for (size_t count = 0; me->rank == 1 && !me->failures[0]; count++, progress(me))
        if (count < 3000)
            send_message(me, EP, ID, 8, 1000 + count % 7 * 64, UCP_AM_SEND_FLAG_EAGER);
    if (me->rank == 1)
        OK(force_close(me, &EP));
}

static ucs_status_t ask_for_persistence(void *arg, const void *header UNUSED, size_t header_length UNUSED,
                                        void *data UNUSED, size_t length UNUSED, const ucp_am_recv_param_t *param UNUSED)
{
    inbox_t *inbox = arg;
    set_handler(inbox->me->worker, ID, look, inbox, UCP_AM_FLAG_PERSISTENT_DATA);
    return UCS_OK;
}

/* The last message is taken in together with the one whose handler asks. The first has the worker expect more. */
CASE(am_persistence_asked_for_by_a_handler, .apart = true)
{
    inbox_t first = {0}, inbox = {.me = me, .header_length = 8, .length = 200, .answer = UCS_INPROGRESS};
    exchange(me);
    set_handler(me->worker, ID + 1, look, &first, 0);
    set_handler(me->worker, ID, ask_for_persistence, &inbox, 0);
    barrier(me);
    if (me->rank == 1) {
        OK(send_message(me, EP, ID + 1, 0, 0, 0));
        for (int count = 0; count < 2; count++)
            OK(send_message(me, EP, ID, 8, 200, UCP_AM_SEND_FLAG_EAGER));
        return;
    }
    usleep(20000);
    UNTIL(inbox.calls);
    CHECK(inbox.attributes & UCP_AM_RECV_ATTR_FLAG_DATA);
    ucp_am_data_release(me->worker, inbox.data);
}
