/* Cases for two hosts whose network a test has laid out. Each side's --host is the server's address as that side
 * knows it, and the port is fixed, so that a proxy can stand between them. */
#include <dirent.h>
#include <netinet/in.h>
#include <time.h>
#include <unistd.h>

#include "suite.h"

#define NETWORK_CASE(name, ...) CASE(name, .apart = true, .unconnected = true, .by_name = true, __VA_ARGS__)
#define PORT 7000

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static struct sockaddr_storage server_address(void)
{
    struct sockaddr_storage address = any_port();
    ((struct sockaddr_in *)&address)->sin_port = htons(PORT); /* IPv6 has it in the same place */
    return address;
}

static ucp_listener_h start_listening(rank_t *me, ucp_conn_request_h *request)
{
    struct sockaddr_storage address = server_address();
    ucp_listener_params_t params = asking(request);
    ucp_listener_h listener = NULL;
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
    params.sockaddr = (ucs_sock_addr_t){(struct sockaddr *)&address, sizeof(address)};
    if (me->rank == 0)
        OK(ucp_listener_create(me->worker, &params, &listener));
    barrier(me);
    return listener;
}

/* The client starts, so that the path is of its choosing, and goes on until it has as many devices as DEVICES says.
 * It then names them. */
static void exchange_and_report(rank_t *me)
{
    ucp_transport_entry_t entries[4];
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS};
    for (bool is_enough = false; !is_enough;) {
        for (size_t size = 8; size <= 8 * MIB; size *= 1024) {
            for (int sender = 1; sender >= 0; sender--) {
                if (me->rank == sender)
                    send_pattern(me, EP, size, size);
                else
                    receive_pattern(me, size, size);
            }
        }
        attr.transports = (ucp_transports_t){entries, COUNT(entries), sizeof(entries[0])};
        OK(ucp_ep_query(EP, &attr));
        is_enough = (int)attr.transports.num_entries >= atoi(getenv("DEVICES") ?: "1");
        if (me->rank == 1)
            tell(me, 0, &is_enough, sizeof(is_enough));
        else
            hear(me, 1, &is_enough, sizeof(is_enough));
    }
    for (unsigned index = 0; me->rank == 1 && index < attr.transports.num_entries; index++)
        printf("device %s\n", entries[index].device_name);
}

NETWORK_CASE(network_by_address)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(me->worker, &own));
    CHECK(own.address_length <= 1024); /* all that libfabric takes */
    ucp_worker_release_address(me->worker, own.address);
    EP = connect_worker(me, me->partner, me->worker, (ucp_ep_params_t){0});
    exchange_and_report(me);
}

NETWORK_CASE(network_by_listener, .peer_errors = true)
{
    struct sockaddr_storage address = server_address();
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = start_listening(me, &request);
    EP = listener ? accept_request(me, &request) : dial(me->worker, &address, counting_failures(&me->failures[0]));
    if (listener)
        ucp_listener_destroy(listener);
    exchange_and_report(me);
}

/* Neither side makes a call after the send has been started, until the receiver has its message. */
NETWORK_CASE(network_first_message_leaves_by_itself)
{
    EP = connect_worker(me, me->partner, me->worker, (ucp_ep_params_t){0});
    if (me->rank == 0) {
        receive_pattern(me, 100, 1);
        return pass_turn(me);
    }
    unsigned char *data = filled(100, 1);
    void *request = ucp_tag_send_nbx(EP, data, 100, 1, &plain);
    idle_until_turn(me);
    DONE(request);
    release(data);
}

/* The server computes until every short send of the crowd has ended. */
NETWORK_CASE(network_crowd_dials_a_busy_worker)
{
    enum { CROWD = 100 };
    if (me->rank == 0) {
        for (int index = 0; index < CROWD; index++)
            publish_address(me, 1, me->worker);
        idle_until_turn(me);
        for (int index = 0; index < CROWD; index++)
            receive_pattern(me, 8, index);
        return;
    }
    void *requests[CROWD];
    unsigned char *data[CROWD];
    for (int index = 0; index < CROWD; index++) {
        ucp_ep_h ep = connect_to_published(me, 0, me->worker, counting_failures(&me->failures[0]));
        requests[index] = ucp_tag_send_nbx(ep, data[index] = filled(8, index), 8, index, &plain);
    }
    for (int index = 0; index < CROWD; index++) {
        DONE(requests[index]);
        release(data[index]);
    }
    EQUAL(me->failures[0], 0);
    pass_turn(me);
}

static void expect_no_answer(rank_t *me, ucs_status_t wanted)
{
    STATUS(await(me, ucp_tag_send_sync_nbx(EP, "x", 1, 1, &plain)), wanted);
    OK(force_close(me, &EP));
}

NETWORK_CASE(network_unreachable_worker)
{
    if (me->rank == 0)
        return publish_address(me, 1, me->worker);
    EP = connect_to_published(me, 0, me->worker, counting_failures(&me->failures[0]));
    expect_no_answer(me, UCS_ERR_NOT_CONNECTED);
}

NETWORK_CASE(network_unreachable_listener, .ranks = 1)
{
    struct sockaddr_storage address = server_address();
    EP = dial(me->worker, &address, counting_failures(&me->failures[0]));
    /* Dask tries again after this status, and gives up after a time-out. */
    expect_no_answer(me, UCS_ERR_UNREACHABLE);
}

static int descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

NETWORK_CASE(network_worker_takes_few_descriptors, .ranks = 1)
{
    int before = descriptors();
    ucp_worker_h second = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
    CHECK(descriptors() - before <= 4);
    ucp_worker_destroy(second);
}

/* The peer reads nothing of what is on its way. It would be waited for ten seconds if any send depended on that. */
static void give_up_on_a_busy_peer(rank_t *me, bool closes, int messages)
{
    static char data[4 * KIB];
    EP = connect_worker(me, me->partner, me->worker, counting_failures(&me->failures[me->partner]));
    exchange(me);
    barrier(me);
    if (me->rank == 0) {
        idle_until_turn(me);
        OK(force_close(me, &EP));
        return;
    }
    while (messages--) {
        void *request = ucp_tag_send_nbx(EP, data, sizeof(data), 9, &plain);
        if (UCS_PTR_IS_PTR(request))
            ucp_request_free(request);
    }
    linger(me);
    double began = now();
    if (closes)
        OK(force_close(me, &EP));
    ucp_worker_destroy(me->worker);
    CHECK(now() - began < 5);
    EP = NULL;
    me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
    pass_turn(me);
}

NETWORK_CASE(network_destroy_after_a_forced_close)
{
    give_up_on_a_busy_peer(me, true, 100);
}

NETWORK_CASE(network_destroy_with_sends_outstanding)
{
    give_up_on_a_busy_peer(me, false, 20000);
}
