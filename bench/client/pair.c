#include "pair.h"

#include <sys/resource.h>

#define IDLE_ENDPOINTS 1000

ucp_context_h context;
ucp_worker_h worker;
ucp_ep_h peer;
unsigned char *source, *target;

static bool sleeps, touches;
static struct operation operation;
static volatile uint64_t checksum;

static void serve(void)
{
    for (int i = 0; i < 1000; i++) ucp_worker_progress(worker);
}

void await_count(const long *count, long wanted)
{
    while (*count < wanted) step(worker, sleeps);
}

void await(ucs_status_ptr_t request) { await_on(worker, sleeps, request); }

/* As a program does that computes what it sends and uses what it gets. */
static ucs_status_ptr_t produce(void)
{
    for (size_t at = 0; touches && at < size; at += 64) ((volatile unsigned char *)source)[at] = expected(side, at);
    return operation.send();
}

static void consume(ucs_status_ptr_t posted)
{
    uint64_t sum = 0;
    operation.collect(posted);
    for (size_t at = 0; touches && at < size; at += 64) sum += target[at];
    checksum = sum;
}

static void signal_side(int to)
{
    await(side == to ? ucp_tag_recv_nbx(worker, NULL, 0, 2, ~0ull, &defaults) : ucp_tag_send_nbx(peer, NULL, 0, 2, &defaults));
}

/* Each pattern does one round, and returns how many operations that counts as. */
static int ping_pong(void)
{
    if (side == 0) await(produce());
    consume(operation.post());
    if (side == 1) await(produce());
    return 2;
}

static int exchange(void)
{
    ucs_status_ptr_t posted = operation.post();
    await(produce());
    consume(posted);
    return 1;
}

static int flood(void)
{
    ucs_status_ptr_t requests[DEPTH];
    for (int i = 0; i < DEPTH; i++) requests[i] = side == 0 ? produce() : operation.post();
    for (int i = 0; i < DEPTH; i++) (side == 0 ? await : consume)(requests[i]);
    signal_side(0);
    return DEPTH;
}

/* Every message is there before its receive. */
static int unexpected(void)
{
    ucs_status_ptr_t requests[DEPTH];
    for (int i = 0; side == 0 && i < DEPTH; i++) requests[i] = produce();
    signal_side(1);
    for (int i = 0; i < DEPTH; i++) side == 0 ? await(requests[i]) : consume(operation.post());
    signal_side(0);
    return DEPTH;
}

/* As many short messages as the case's size, each with its own tag, and received newest first. */
static int backlog(void)
{
    for (ucp_tag_t tag = 0; side == 0 && tag < size; tag++) await(ucp_tag_send_nbx(peer, source + tag, 1, tag + 3, &defaults));
    signal_side(1);
    for (ucp_tag_t tag = size; side == 1 && tag-- > 0;) await(ucp_tag_recv_nbx(worker, target + tag, 1, tag + 3, ~0ull, &defaults));
    signal_side(0);
    return size;
}

static int accesses(int depth)
{
    ucs_status_ptr_t requests[DEPTH];
    for (int i = 0; i < depth; i++) requests[i] = produce();
    for (int i = 0; i < depth; i++) await(requests[i]);
    if (has("put")) await(ucp_ep_flush_nbx(peer, &defaults));
    return depth;
}

static int one_access(void) { return side == 0 ? accesses(1) : 0; }
static int many_accesses(void) { return side == 0 ? accesses(DEPTH) : 0; }

static void connect_sides(void)
{
    uint64_t features = UCP_FEATURE_TAG | (has("am") ? UCP_FEATURE_AM : 0) | (has("stream") ? UCP_FEATURE_STREAM : 0) |
                        (has("put") || has("get") ? UCP_FEATURE_RMA : 0) | (has("fadd") ? UCP_FEATURE_AMO64 : 0) |
                        (sleeps ? UCP_FEATURE_WAKEUP : 0);
    ucp_address_t *address;
    size_t length;
    context = open_context(features);
    worker = open_worker(context), meanwhile = serve;
    CALL(ucp_worker_get_address(worker, &address, &length));
    const void *theirs = trade(address, length);
    /* Each of these has carried a message, and is then left alone. */
    for (int idle = 0; has("idle") && idle < IDLE_ENDPOINTS; idle++) {
        peer = open_endpoint(worker, theirs);
        signal_side(0), signal_side(1);
    }
    peer = open_endpoint(worker, theirs);
    ucp_worker_release_address(worker, address);
    /* Both send before either has heard of the other, as in a program that starts with a barrier. */
    if (has("crossed")) {
        meanwhile = NULL, trade("", 1), meanwhile = serve;
        ucs_status_ptr_t sent = ucp_tag_send_nbx(peer, NULL, 0, 2, &defaults);
        await(ucp_tag_recv_nbx(worker, NULL, 0, 2, ~0ull, &defaults));
        await(sent);
    }
}

int main(int argc, char **argv)
{
    struct rlimit descriptors;
    read_case(argc, argv);
    sleeps = has("wakeup"), touches = has("touched");
    MUST(getrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    descriptors.rlim_cur = descriptors.rlim_max;
    MUST(setrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    split_in_two();
    source = payload(side, has("unaligned") ? 3 : 0), target = payload(side, has("unaligned") ? 37 : 0);
    connect_sides();
    operation = choose_operation();

    int (*round)(void) = operation.is_one_sided ? (has("flood") ? many_accesses : one_access)
                         : has("flood")         ? flood
                         : has("exchange")      ? exchange
                         : has("backlog")       ? backlog
                         : has("unexpected")    ? unexpected
                                                : ping_pong;
    double figure = measure(round, agree_in_two);

    /* One more round, into a cleared buffer, so that an earlier round's bytes cannot pass for its own. */
    memset(target, 0, size);
    trade("", 1);
    round();
    trade("", 1);
    if (side == !(has("get") || has("fadd"))) check_payload(!side, target);

    release_operation();
    await(ucp_worker_flush_nbx(worker, &defaults));
    trade("", 1);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return conclude_in_two(figure);
}
