/* Peers that say nothing: slow ones, strangers, and those behind a link that is cut. Each case waits for the
 * keepalive to run out, so set UCX_KEEPALIVE_TIMEOUT=1s. */
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "suite.h"

#define SILENCE_CASE(name, ...) CASE(name, .features = WAKING, .apart = true, .by_name = true, __VA_ARGS__)
/* Longer than that timeout, and than the checks that follow it. */
#define PAUSE_SECONDS 4

static int listen_at(struct sockaddr_storage *address)
{
    socklen_t length = sizeof(*address);
    int fd = socket(address->ss_family, SOCK_STREAM, 0);
    CHECK(bind(fd, (struct sockaddr *)address, length) == 0 && listen(fd, 16) == 0);
    CHECK(getsockname(fd, (struct sockaddr *)address, &length) == 0);
    return fd;
}

static ucs_status_t send_and_sleep(rank_t *me)
{
    return sleep_on(me->worker, -1, ucp_tag_send_sync_nbx(EP, "x", 1, 1, &plain));
}

/* Sleeps, if there is nothing to do, until two more checks have passed since something was logged. */
static void outwait_the_warning(rank_t *me, FILE *log)
{
    int fd;
    OK(ucp_worker_get_efd(me->worker, &fd));
    for (time_t silent_at = time(NULL); time(NULL) < silent_at + 3; poll(&(struct pollfd){fd, POLLIN, 0}, 1, 200)) {
        arm(me->worker);
        if (lseek(fileno(log), 0, SEEK_END) == 0)
            silent_at = time(NULL);
    }
}

/* Nothing tells such a stranger from a stopped peer, so the wait goes on, but not in silence. */
static void expect_a_warning_and_patience(rank_t *me)
{
    char said[1000] = "";
    FILE *log = tmpfile();
    int usual = dup(STDERR_FILENO);
    CHECK(dup2(fileno(log), STDERR_FILENO) >= 0);
    void *request = ucp_tag_send_nbx(EP, "confidential", 12, 1, &plain);
    outwait_the_warning(me, log);
    STATUS(ucp_request_check_status(request), UCS_INPROGRESS);
    CHECK(dup2(usual, STDERR_FILENO) >= 0 && pread(fileno(log), said, sizeof(said) - 1, 0) > 0);
    CHECK(strstr(said, "it is stopped, or is not this library") && strchr(said, '\n')[1] == '\0');
    OK(force_close(me, &EP));
    STATUS(await(me, request), UCS_ERR_CANCELED);
}

/* Another program has taken the port of a worker that is gone. It learns nothing of the address or the message. */
SILENCE_CASE(silence_of_a_stranger_at_a_workers_address, .unconnected = true)
{
    if (me->rank == 1) {
        struct sockaddr_storage port = {.ss_family = AF_UNIX};
        ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
        char address[1024], heard[1024];
        OK(ucp_worker_query(me->worker, &own));
        memcpy(address, own.address, own.address_length);
        ucp_worker_release_address(me->worker, own.address);
        publish_address(me, 0, me->worker);
        for (int fd = 0, listening; fd < 64 && port.ss_family == AF_UNIX; fd++)
            if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof(int)}) == 0 && listening)
                CHECK(getsockname(fd, (struct sockaddr *)&port, &(socklen_t){sizeof(port)}) == 0);
        ucp_worker_destroy(me->worker);
        int listener = listen_at(&port);
        me->worker = new_worker(me->context, UCS_THREAD_MODE_SINGLE);
        barrier(me);
        ssize_t length = recv(accept(listener, NULL, NULL), heard, sizeof(heard), MSG_WAITALL);
        CHECK(length > 0 && !memmem(heard, length, "confidential", 12));
        for (size_t at = 0; at + 8 <= own.address_length; at++)
            CHECK(!memmem(heard, length, address + at, 8));
        return idle_until_turn(me);
    }
    EP = connect_to_published(me, 1, me->worker, (ucp_ep_params_t){0});
    barrier(me);
    expect_a_warning_and_patience(me);
    pass_turn(me);
}

SILENCE_CASE(silence_of_a_stranger_at_a_listeners_address, .ranks = 1, .unconnected = true)
{
    struct sockaddr_storage address = any_port();
    listen_at(&address);
    EP = dial(me->worker, &address, counting_failures(&me->failures[0]));
    expect_a_warning_and_patience(me);
}

/* The partner gets the turn once every thread here has stopped. */
static void stop_for_a_while(rank_t *me)
{
    pid_t stopped = getpid(), waker = fork();
    if (waker == 0) {
        kill(stopped, SIGSTOP);
        usleep(100000);
        pass_turn(me);
        sleep(PAUSE_SECONDS);
        _exit(kill(stopped, SIGCONT));
    }
    CHECK(waitpid(waker, NULL, 0) == waker);
}

/* From outside it looks just like the stranger. */
SILENCE_CASE(silence_of_a_peer_at_first_contact, .unconnected = true)
{
    char data;
    if (me->rank == 1) {
        publish_address(me, 0, me->worker);
        stop_for_a_while(me);
        DONE(ucp_tag_recv_nbx(me->worker, &data, 1, 1, EXACT, &plain));
        return;
    }
    EP = connect_to_published(me, 1, me->worker, (ucp_ep_params_t){0});
    idle_until_turn(me);
    OK(send_and_sleep(me));
}

SILENCE_CASE(silence_of_a_server_that_takes_its_time, .unconnected = true, .peer_errors = true)
{
    char data;
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    if (me->rank == 1) {
        EP = dial(me->worker, &address, counting_failures(&me->failures[0]));
        OK(send_and_sleep(me));
        return;
    }
    sleep(PAUSE_SECONDS);
    EP = accept_request(me, &request);
    DONE(ucp_tag_recv_nbx(me->worker, &data, 1, 1, EXACT, &plain));
    ucp_listener_destroy(listener);
}

/* Rank 0 says when to cut the link, and waits for a line. It then has data in flight, and rank 1 has none. */
SILENCE_CASE(silence_of_a_cut_link, .peer_errors = true)
{
    exchange(me);
    barrier(me);
    if (me->rank == 0) {
        puts("cut now");
        CHECK(getchar() == '\n');
        CHECK(send_and_sleep(me) < 0);
    }
    while (ucp_worker_progress(me->worker) || !me->failures[me->partner])
        if (!me->failures[me->partner])
            OK(ucp_worker_wait(me->worker));
    OK(force_close(me, &EP));
}

/* The timer that watched over the request must not keep the worker awake afterwards. */
SILENCE_CASE(silence_of_a_client_that_is_connected, .unconnected = true, .peer_errors = true)
{
    int fd;
    struct sockaddr_storage address;
    ucp_conn_request_h request = NULL;
    ucp_listener_h listener = listen_for(me, asking(&request), &address);
    EP = me->rank == 0 ? accept_request(me, &request) : dial(me->worker, &address, counting_failures(&me->failures[0]));
    exchange(me);
    if (listener)
        ucp_listener_destroy(listener);
    barrier(me);
    OK(ucp_worker_get_efd(me->worker, &fd));
    for (int quiet_seconds = 0; quiet_seconds < 2;) {
        arm(me->worker);
        quiet_seconds = poll(&(struct pollfd){fd, POLLIN, 0}, 1, 1000) == 0 ? quiet_seconds + 1 : 0;
    }
}
