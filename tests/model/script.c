/* Draws scripts, and works out what they must give. */
#include "model.h"

uint64_t draw(uint64_t *state)
{
    uint64_t value = *state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

/* Every power of two is as likely as the next. */
size_t draw_size(uint64_t *state)
{
    size_t most = options.max_size >> draw(state) % (64 - __builtin_clzll(options.max_size));
    return most - draw(state) % (most / 2 + 1);
}

static size_t slot_length(void)
{
    return (options.max_size + 7) / 8 * 8;
}

size_t window_length(void)
{
    return 8 * WORDS + SLOTS * slot_length();
}

static unsigned char byte_at(uint64_t seed, size_t offset)
{
    return (seed + offset) * 0x9e3779b97f4a7c15 >> 56;
}

void fill(unsigned char *data, size_t length, uint64_t seed, size_t offset)
{
    for (size_t at = 0; at < length; at++)
        data[at] = byte_at(seed, offset + at);
}

bool holds(const unsigned char *data, size_t length, uint64_t seed, size_t offset)
{
    unsigned char difference = 0;
    for (size_t at = 0; at < length; at++)
        difference |= data[at] ^ byte_at(seed, offset + at);
    return difference == 0;
}

static unsigned char *copy_of(const unsigned char *data, size_t length)
{
    return memcpy(malloc(length), data, length);
}

static void apply_atomic(const step_t *step, unsigned char *place)
{
    uint32_t narrow;
    uint64_t old, operand = step->seed;
    memcpy(step->length == 4 ? (void *)&narrow : &old, place, step->length);
    old = step->length == 4 ? narrow : old;
    uint64_t results[] = {
        [UCP_ATOMIC_OP_ADD] = old + operand, [UCP_ATOMIC_OP_SWAP] = operand,   [UCP_ATOMIC_OP_CSWAP] = operand,
        [UCP_ATOMIC_OP_AND] = old & operand, [UCP_ATOMIC_OP_OR] = old | operand, [UCP_ATOMIC_OP_XOR] = old ^ operand,
    };
    narrow = results[step->variant];
    memcpy(place, step->length == 4 ? (void *)&narrow : &results[step->variant], step->length);
}

/* What has touched each slot and word since the last fence or flush. */
typedef struct {
    bool is_read[SLOTS + WORDS], is_written[SLOTS + WORDS];
} touched_t;

static void add_barrier(script_t *script, touched_t *touched, kind_t kind)
{
    script->steps[script->count++] = (step_t){.kind = kind};
    *touched = (touched_t){0};
}

/* Accesses that conflict have no order without a fence or a flush between them. */
static void add_access(script_t *script, touched_t *touched, step_t step, uint64_t *random)
{
    int place = step.kind == ATOMIC ? SLOTS + draw(random) % WORDS : draw(random) % SLOTS;
    if (touched->is_written[place] || (step.kind != GET && touched->is_read[place]))
        add_barrier(script, touched, options.common || ONE_IN(random, 4) ? FLUSH : FENCE);
    (step.kind == GET ? touched->is_read : touched->is_written)[place] = true;
    if (step.kind == ATOMIC) {
        step.length = ONE_IN(random, 2) ? 4 : 8;
        step.offset = 8 * (place - SLOTS) + (step.length == 4 ? 4 * (draw(random) % 2) : 0);
        step.variant = draw(random) % UCP_ATOMIC_OP_LAST;
    } else {
        step.offset = 8 * WORDS + place * slot_length() + draw(random) % (slot_length() - step.length + 1);
    }
    unsigned char *bytes = script->window + step.offset;
    if (step.kind == PUT)
        fill(bytes, step.length, step.seed, 0);
    else
        step.wanted = copy_of(bytes, step.length);
    if (step.kind == ATOMIC)
        apply_atomic(&step, bytes);
    script->steps[script->count++] = step;
}

void draw_script(script_t *script, uint64_t random)
{
    static const kind_t kinds[] = {TAG, TAG, TAG, TAG, VISIT, ACTIVE, ACTIVE, STREAM, STREAM, PUT,
                                   PUT, PUT, GET, GET, ATOMIC, ATOMIC, FENCE, FLUSH, REPORT};
    touched_t touched = {0};
    while (script->count > 0)
        free(script->steps[--script->count].wanted);
    for (int most = draw(&random) % (STEPS - 2); script->count < most;) {
        step_t step = {.kind = kinds[draw(&random) % (sizeof(kinds) / sizeof(*kinds))]};
        step.length = draw_size(&random), step.seed = draw(&random), step.variant = draw(&random) % 3;
        switch (step.kind) {
        case PUT:
        case GET:
        case ATOMIC:
            add_access(script, &touched, step, &random);
            continue;
        case FENCE:
            add_barrier(script, options.common ? &(touched_t){0} : &touched, FENCE);
            continue;
        case FLUSH:
            add_barrier(script, &touched, FLUSH);
            continue;
        case REPORT:
            add_barrier(script, &touched, options.common || ONE_IN(&random, 3) ? FLUSH : FENCE);
            step.wanted = copy_of(script->window, window_length());
            break;
        case STREAM:
            step.offset = script->streamed;
            script->streamed += step.length;
            break;
        default:
            step.length -= ONE_IN(&random, 2);
        }
        script->steps[script->count++] = step;
    }
    add_barrier(script, &touched, FLUSH);
}
