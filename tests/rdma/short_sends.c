/*
 * Short sends between two workers of one process end at once, take no request, and need no later call by the sender.
 * A request would show: the sender's pool is kept empty, and growing it calls request_init.
 */
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

/* Too few to run out of credit, or to fill a datagram lane's first congestion window. */
enum { ROUNDS = 8, MAX_HELD = 4096, UNUSED_TAG = 1 };
enum ending { FLUSH, CLOSE, DESTROY };

static const ucp_request_param_t plain;
static ucp_worker_h sender, receiver;
static ucp_ep_h endpoint;
static int requests_made;

static void count_request(void *request)
{
    (void)request;
    requests_made++;
}

static void await(ucs_status_ptr_t request, ucp_worker_h other)
{
    REQUIRE(!UCS_PTR_IS_ERR(request));
    if (!request) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(receiver);
        if (other) ucp_worker_progress(other);
    }
    REQUIRE(ucp_request_check_status(request) == UCS_OK);
    ucp_request_free(request);
}

/* Leaves the sender alone. */
static void expect(uint64_t expected)
{
    uint64_t value;
    await(ucp_tag_recv_nbx(receiver, &value, sizeof value, 0, ~0ul, &plain), NULL);
    REQUIRE(value == expected);
}

static void send_at_once(uint64_t value)
{
    REQUIRE(ucp_tag_send_nbx(endpoint, &value, sizeof value, 0, &plain) == NULL);
}

static void check(ucp_context_h sending, ucp_address_t *address, enum ending ending)
{
    requests_made = 0;
    REQUIRE(ucp_worker_create(sending, &(ucp_worker_params_t){0}, &sender) == UCS_OK);
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    REQUIRE(ucp_ep_create(sender, &peer, &endpoint) == UCS_OK);
    ucs_status_ptr_t first = ucp_tag_recv_nbx(receiver, NULL, 0, 0, ~0ul, &plain);
    await(ucp_tag_send_sync_nbx(endpoint, NULL, 0, 0, &plain), sender);
    await(first, NULL);

    static void *held[MAX_HELD];
    int count = 0;
    while (count < requests_made && count < MAX_HELD)
        held[count++] = ucp_tag_recv_nbx(sender, NULL, 0, UNUSED_TAG, ~0ul, &plain);
    for (int round = 0; round < ROUNDS; round++) {
        ucp_worker_progress(sender);
        send_at_once(round);
        expect(round);
    }
    REQUIRE(requests_made == count);
    REQUIRE(count < MAX_HELD);
    held[count++] = ucp_tag_recv_nbx(sender, NULL, 0, UNUSED_TAG, ~0ul, &plain);
    REQUIRE(requests_made >= count);
    while (count--) {
        ucp_request_cancel(sender, held[count]);
        ucp_request_free(held[count]);
    }

    ucp_worker_progress(sender);
    send_at_once(1);
    send_at_once(2);
    if (ending == FLUSH) await(ucp_ep_flush_nbx(endpoint, &plain), sender);
    if (ending == CLOSE) await(ucp_ep_close_nbx(endpoint, &plain), sender);
    ucp_worker_destroy(sender);
    expect(1);
    expect(2);
}

int main(void)
{
    ucp_context_h sending, receiving;
    ucp_params_t features = {
        .field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG, .request_init = count_request,
    };
    REQUIRE(ucp_init(&features, NULL, &receiving) == UCS_OK);
    features.field_mask |= UCP_PARAM_FIELD_REQUEST_INIT;
    REQUIRE(ucp_init(&features, NULL, &sending) == UCS_OK);

    ucp_address_t *address;
    size_t length;
    REQUIRE(ucp_worker_create(receiving, &(ucp_worker_params_t){0}, &receiver) == UCS_OK);
    REQUIRE(ucp_worker_get_address(receiver, &address, &length) == UCS_OK);
    for (enum ending ending = FLUSH; ending <= DESTROY; ending++) check(sending, address, ending);
    ucp_worker_release_address(receiver, address);
    ucp_worker_destroy(receiver);
    ucp_cleanup(sending);
    ucp_cleanup(receiving);
    puts("no send took a request");
}
