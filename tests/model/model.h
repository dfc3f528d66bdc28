/* Random legal programs, held against a model of ucp.h. They need only the public API, so they run on any
 * implementation.
 *
 * A program has some ranks, each with one worker and one or two actors, which are threads. Like-numbered actors talk
 * in rounds. For each round and direction both sides draw the same script, so each knows what must come. */
#ifndef MODEL_H
#define MODEL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

enum { RANKS = 3, ACTORS = 2, STEPS = 40, SLOTS = 3, WORDS = 2, GUARD = 0xa5 };

typedef struct {
    size_t max_size;
    bool common; /* asks only what the C original keeps */
} options_t;
extern options_t options;

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
#define CHECK(condition) ((condition) ? (void)0 : fail("%s:%d: not true: %s", __FILE__, __LINE__, #condition))
#define OK(call) expect(#call, call, UCS_OK)
void expect(const char *what, ucs_status_t status, ucs_status_t wanted);

/* script.c */
typedef enum {
    TAG,     /* matched in order, by a tag from a small set */
    VISIT,   /* a tagged message on an endpoint that is made for it, and closed */
    ACTIVE,
    STREAM,
    PUT,
    GET,
    ATOMIC,
    FENCE,
    FLUSH,   /* the script goes on once it has ended */
    REPORT,  /* a message on which the target checks its window, and answers */
} kind_t;

typedef struct {
    kind_t kind;
    size_t length, offset; /* the offset is in the window or in the stream */
    uint64_t seed;         /* of its bytes, or an atomic's operand */
    unsigned variant;      /* a tag, or an atomic's opcode */
    /* What a get or an atomic must fetch, or what the window holds at a report. */
    unsigned char *wanted;
} step_t;

typedef struct {
    step_t steps[STEPS];
    int count;
    size_t streamed; /* in all rounds so far */
    unsigned char *window;
} script_t;

uint64_t draw(uint64_t *state);
#define ONE_IN(state, count) (draw(state) % (count) == 0)
size_t draw_size(uint64_t *state);
size_t window_length(void);
void fill(unsigned char *data, size_t length, uint64_t seed, size_t offset);
bool holds(const unsigned char *data, size_t length, uint64_t seed, size_t offset);
/* Replaces the steps, and takes the model of the window and the stream to the end of the new ones. */
void draw_script(script_t *script, uint64_t seed);

/* request.c: an operation under way, with the buffer that it uses. */
typedef struct {
    void *request;
    ucs_status_t status;
    atomic_bool has_ended;
    bool is_started, is_checked;
    bool is_abandoned; /* a send whose request has been freed */
    bool is_short;     /* a receive with too little room */
    unsigned char *data;
    ucp_dt_iov_t parts[3];
    ucp_tag_recv_info_t info;
    ucp_request_param_t param;
    void *start;
    size_t count;
} task_t;

/* Gives the task a buffer, which may be a list. `start` and `count` name it. */
void prepare(task_t *task, size_t length, bool is_list);
void watch_send(task_t *task);
void watch_tag(task_t *task);
void watch_length(task_t *task);
void started(task_t *task, ucs_status_ptr_t request);
bool has_ended(task_t *task);
void forget(task_t *task);

/* What one actor sends to one peer, and gets from it. */
typedef struct {
    int peer, actor;
    uint64_t random;
    ucp_ep_h ep;
    ucp_rkey_h key;
    uint64_t remote;
    unsigned char *window;

    script_t out;
    int next;
    task_t sends[STEPS], sequels[STEPS]; /* a sequel is a visit's close, or the answer to a report */
    ucp_ep_h visits[STEPS];

    script_t in;
    task_t receives[STEPS], answers[STEPS], reading;
    size_t read;
    int cancelling;
    atomic_int next_active;
    struct {
        _Atomic(void *) data;
        uint64_t attributes;
    } kept[STEPS];
} link_t;

/* main.c */
extern int rank;
extern ucp_worker_h worker;
const ucp_address_t *address_of(int peer);
/* The last byte is the step's variant or number. */
enum { IN_ORDER, VISITING, REPORTING, ANSWERING, MEETING };
ucp_tag_t tag_of(int sender, int actor, int purpose, unsigned last);

/* Each does one thing if it can, and returns whether it did. */
bool advance_sender(link_t *link);
bool is_sender_done(const link_t *link);
bool advance_receiver(link_t *link);
bool is_receiver_done(const link_t *link);
ucs_status_t on_active(void *link, const void *header, size_t header_length, void *data, size_t length,
                       const ucp_am_recv_param_t *param);

#endif
