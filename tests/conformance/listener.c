/* Connections by socket address. Rank 0 listens. */
#include <arpa/inet.h>
#include <netdb.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

#define LISTENER_CASE(name, ...) CASE(name, .apart = true, .unconnected = true, __VA_ARGS__)

static void keep_request(ucp_conn_request_h request, void *kept)
{
    *(ucp_conn_request_h *)kept = request;
}

static void keep_endpoint(ucp_ep_h ep, void *kept)
{
    *(ucp_ep_h *)kept = ep;
}

static unsigned port_of(const struct sockaddr_storage *address)
{
    return ntohs(((const struct sockaddr_in *)address)->sin_port); /* IPv6 has it in the same place */
}

static ucs_sock_addr_t borrowed(const struct sockaddr_storage *address)
{
    socklen_t length = address->ss_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    return (ucs_sock_addr_t){(const struct sockaddr *)address, length};
}

struct sockaddr_storage any_port(void)
{
    struct sockaddr_storage address;
    struct addrinfo *found;
    CHECK(getaddrinfo(options.host, "0", &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) == 0);
    memcpy(&address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return address;
}

ucp_listener_params_t asking(ucp_conn_request_h *request)
{
    return (ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                   .conn_handler = {keep_request, request}};
}

ucp_listener_h listen_for(rank_t *me, ucp_listener_params_t params, struct sockaddr_storage *address)
{
    ucp_listener_h listener = NULL;
    if (me->rank != 0) {
        hear(me, 0, address, sizeof(*address));
        return NULL;
    }
    *address = any_port();
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
    params.sockaddr = borrowed(address);
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    OK(ucp_listener_create(me->worker, &params, &listener));
    OK(ucp_listener_query(listener, &attr));
    CHECK(port_of(&attr.sockaddr) != 0);
    *address = attr.sockaddr;
    for (int rank = 1; rank < me->ranks; rank++)
        tell(me, rank, address, sizeof(*address));
    return listener;
}

ucp_ep_h dial(ucp_worker_h worker, const struct sockaddr_storage *address, ucp_ep_params_t params)
{
    ucp_ep_h ep;
    params.field_mask |= UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
    params.flags |= UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = borrowed(address);
    OK(ucp_ep_create(worker, &params, &ep));
    return ep;
}

ucp_ep_h accept_request(rank_t *me, ucp_conn_request_h *request)
{
    ucp_ep_h ep;
    ucp_ep_params_t params = counting_failures(&me->failures[1]);
    UNTIL(*request);
    params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = *request;
    *request = NULL;
    OK(ucp_ep_create(me->worker, &params, &ep));
    return ep;
}

/* Connects the two ranks. The connection outlives its listener. */
static void connect_by_listener(rank_t *me)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    EP = me->rank == 0 ? accept_request(me, &request) : dial(me->worker, &address, counting_failures(&me->failures[0]));
    if (listener)
        ucp_listener_destroy(listener);
}

static void exchange_by_stream(rank_t *me, ucp_ep_h ep)
{
    size_t length;
    int heard;
    ucp_request_param_t all = with_flags(UCP_STREAM_RECV_FLAG_WAITALL);
    void *send = ucp_stream_send_nbx(ep, &me->rank, sizeof(me->rank), &plain);
    DONE(ucp_stream_recv_nbx(ep, &heard, sizeof(heard), &length, &all));
    DONE(send);
    EQUAL(heard, me->partner);
}

LISTENER_CASE(listener_carries_everything, .peer_errors = true)
{
    connect_by_listener(me);
    exchange_by_stream(me, EP);
    EACH_SIZE(size, 8 * MIB) {
        if (me->rank == (int)(size % 2))
            send_pattern(me, EP, size, size);
        else
            receive_pattern(me, size, size);
    }
    window_t window = open_window(me, 100000, false, 0);
    if (me->rank == 1) {
        unsigned char *data = filled(100000, 1);
        DONE(ucp_put_nbx(EP, data, 100000, window.address, window.rkey, &plain));
        DONE(ucp_ep_flush_nbx(EP, &plain));
        release(data);
    }
    barrier(me);
    if (me->rank == 0)
        VERIFY(window.local, 100000, 1);
    close_window(me, &window);
}

LISTENER_CASE(listener_accept_handler, .peer_errors = true)
{
    struct sockaddr_storage address;
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                                    .accept_handler = {keep_endpoint, &EP}};
    ucp_listener_h listener = listen_for(me, params, &address);
    if (me->rank == 1)
        EP = dial(me->worker, &address, (ucp_ep_params_t){0});
    UNTIL(EP);
    exchange_by_stream(me, EP);
    if (listener)
        ucp_listener_destroy(listener);
}

LISTENER_CASE(listener_socket_addresses, .peer_errors = true)
{
    ucp_ep_attr_t own = {.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR}, other;
    connect_by_listener(me);
    exchange_by_stream(me, EP);
    OK(ucp_ep_query(EP, &own));
    tell(me, me->partner, &own, sizeof(own));
    hear(me, me->partner, &other, sizeof(other));
    CHECK(port_of(&own.local_sockaddr) != 0);
    EQUAL(port_of(&own.local_sockaddr), port_of(&other.remote_sockaddr));
}

LISTENER_CASE(listener_rejects_a_named_client)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    if (me->rank == 0) {
        ucp_conn_request_attr_t attr = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                      UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
        UNTIL(request);
        OK(ucp_conn_request_query(request, &attr));
        EQUAL(attr.client_id, 0xfeedface12345678);
        EQUAL(attr.client_address.ss_family, address.ss_family);
        OK(ucp_listener_reject(listener, request));
        barrier(me);
        ucp_listener_destroy(listener);
        return;
    }
    ucp_worker_params_t named = {.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID, .client_id = 0xfeedface12345678};
    ucp_worker_destroy(me->worker);
    OK(ucp_worker_create(me->context, &named, &me->worker));
    ucp_ep_params_t params = counting_failures(&me->failures[0]);
    params.flags = UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
    EP = dial(me->worker, &address, params);
    STATUS(await(me, ucp_tag_send_sync_nbx(EP, "x", 1, 1, &plain)), UCS_ERR_REJECTED);
    UNTIL(me->failures[0]);
    OK(force_close(me, &EP));
    barrier(me);
}

LISTENER_CASE(listener_that_is_gone)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    if (listener)
        ucp_listener_destroy(listener);
    barrier(me);
    if (me->rank == 1) {
        EP = dial(me->worker, &address, counting_failures(&me->failures[0]));
        CHECK(await(me, ucp_tag_send_sync_nbx(EP, "x", 1, 1, &plain)) < 0);
        UNTIL(me->failures[0]);
        OK(force_close(me, &EP));
    }
}

/* What a client sent before it closed arrives, and then the server learns that it has left. */
LISTENER_CASE(listener_client_leaves)
{
    connect_by_listener(me);
    if (me->rank == 1) {
        send_pattern(me, EP, 500, 1);
        DONE(ucp_ep_close_nbx(EP, &plain));
        EP = NULL;
        return;
    }
    receive_pattern(me, 500, 1);
    UNTIL(me->failures[1]);
    OK(force_close(me, &EP));
    EQUAL(me->failures[1], 1);
}

/* The worker that listens makes no further call, as when it only hands clients to others. */
static void accept_a_dying_client(rank_t *me, bool on_another_worker, bool dies_first)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    char token;
    if (me->rank == 1) {
        dial(me->worker, &address, counting_failures(&me->failures[0]));
        hear(me, 0, &token, 1);
        pass_turn(me);
        idle_until_turn(me);
        raise(SIGKILL);
    }
    UNTIL(request);
    pass_turn(me);
    idle_until_turn(me);
    if (dies_first) {
        pass_turn(me);
        CHECK(read(me->sockets[1], &token, 1) <= 0);
        usleep(100000); /* its other descriptors may close a little later */
    }
    ucp_worker_h listening = me->worker;
    if (on_another_worker)
        me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
    ucp_ep_params_t params = counting_failures(&me->failures[1]);
    params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    if (ucp_ep_create(me->worker, &params, &EP) == UCS_OK) {
        if (!dies_first)
            pass_turn(me);
        UNTIL(me->failures[1]);
        OK(force_close(me, &EP));
    }
    ucp_listener_destroy(listener);
    if (on_another_worker)
        ucp_worker_destroy(listening);
}

#define DYING_CLIENT_CASE(name, ...)                             \
    LISTENER_CASE(name, .loses_rank1 = true)                     \
    {                                                            \
        accept_a_dying_client(me, __VA_ARGS__);                  \
    }

DYING_CLIENT_CASE(listener_client_dies_before_it_is_accepted, false, true)
DYING_CLIENT_CASE(listener_client_dies_before_another_worker_accepts_it, true, true)
DYING_CLIENT_CASE(listener_client_dies_once_it_is_accepted, false, false)
DYING_CLIENT_CASE(listener_client_dies_once_another_worker_has_accepted_it, true, false)

LISTENER_CASE(listener_client_gives_up_and_makes_no_further_call, .stricter = true)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    char token;
    if (me->rank == 1) {
        EP = dial(me->worker, &address, counting_failures(&me->failures[0]));
        hear(me, 0, &token, 1);
        OK(force_close(me, &EP));
        pass_turn(me);
        return idle_until_turn(me);
    }
    UNTIL(request);
    pass_turn(me);
    idle_until_turn(me);
    EP = accept_request(me, &request);
    UNTIL(me->failures[1]);
    OK(force_close(me, &EP));
    ucp_listener_destroy(listener);
    pass_turn(me);
}

LISTENER_CASE(listener_hands_a_client_to_another_worker_and_goes, .peer_errors = true)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    if (me->rank == 0) {
        ucp_worker_h listening = me->worker;
        UNTIL(request);
        me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
        EP = accept_request(me, &request);
        ucp_listener_destroy(listener);
        ucp_worker_destroy(listening);
    } else {
        EP = dial(me->worker, &address, counting_failures(&me->failures[0]));
    }
    exchange(me);
}

LISTENER_CASE(listener_outlives_a_child_that_destroys_it, .peer_errors = true, .stricter = true)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    int status = 0;
    if (listener && fork() == 0) {
        ucp_listener_destroy(listener);
        _exit(0);
    }
    CHECK(!listener || (wait(&status) > 0 && status == 0));
    barrier(me);
    EP = listener ? accept_request(me, &request) : dial(me->worker, &address, counting_failures(&me->failures[0]));
    exchange_by_stream(me, EP);
    if (listener)
        ucp_listener_destroy(listener);
}

/* The server closes first, which leaves its end of the connection waiting on the port. */
LISTENER_CASE(listener_starts_again_on_its_port, .peer_errors = true, .stricter = true)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_params_t params = asking(&request);
    ucp_listener_h listener = listen_for(me, params, &address);
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
    params.sockaddr = borrowed(&address);
    for (int round = 0; round < 2; round++) {
        me->failures[me->partner] = 0;
        EP = listener ? accept_request(me, &request) : dial(me->worker, &address, counting_failures(&me->failures[0]));
        exchange_by_stream(me, EP);
        barrier(me);
        if (listener)
            ucp_listener_destroy(listener);
        else
            UNTIL(me->failures[0]);
        OK(force_close(me, &EP));
        if (listener)
            OK(ucp_listener_create(me->worker, &params, &listener));
        barrier(me);
    }
    if (listener)
        ucp_listener_destroy(listener);
}

LISTENER_CASE(listener_many_clients, .ranks = 4, .peer_errors = true)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    for (int rank = 1; rank < me->ranks; rank++) {
        if (me->rank == rank) {
            EP = dial(me->worker, &address, counting_failures(&me->failures[0]));
            receive_pattern(me, 70000, rank);
        } else if (me->rank == 0) {
            send_pattern(me, me->eps[rank] = accept_request(me, &request), 70000, rank);
        }
        barrier(me);
    }
    if (listener)
        ucp_listener_destroy(listener);
}

LISTENER_CASE(listener_bad_parameters, .ranks = 1)
{
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address), second;
    ucp_listener_params_t params = asking(&request);
    STATUS(ucp_listener_create(me->worker, &params, &second), UCS_ERR_INVALID_PARAM);
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
    params.sockaddr = borrowed(&address);
    STATUS(ucp_listener_create(me->worker, &params, &second), UCS_ERR_BUSY);
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
    params.accept_handler.cb = keep_endpoint;
    STATUS(ucp_listener_create(me->worker, &params, &second), UCS_ERR_INVALID_PARAM);
    ucp_listener_destroy(listener);
}
