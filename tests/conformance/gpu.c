/* What only matters with --memory. Rank 1 sends. */
#include "suite.h"

/* Each buffer is freed before the next is made, so addresses come again with other memory behind them. */
CASE(gpu_reallocated_buffers)
{
    for (int round = 0; round < 12; round++)
        (me->rank == 1 ? send_pattern(me, EP, capped(MIB << round / 4), round)
                       : receive_pattern(me, capped(MIB << round / 4), round));
}

/* The runtime comes when the library has long been sure of host memory, and so does another library before it. */
CASE(gpu_runtime_loaded_late, .unconnected = true, .apart = true)
{
    const memory_t *kind = memory;
    memory = &host_memory;
    EP = connect_worker(me, me->partner, me->worker, (ucp_ep_params_t){0});
    for (int round = 0; round < 2; round++) {
        for (uint64_t index = 0, value = 0; index < 10000; index++)
            DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, &value, 8, 1, &plain)
                               : ucp_tag_recv_nbx(me->worker, &value, 8, 1, EXACT, &plain));
        if (round == 0)
            vendor_function("libresolv.so.2", "inet_net_pton");
    }
    memory = kind;
    exchange(me);
}

CASE(gpu_reused_buffer)
{
    size_t size = capped(300 * KIB);
    unsigned char *data = blank(size + 20);
    for (int round = 0; round < 20; round++) {
        if (me->rank == 1)
            fill(data + round, size, round);
        DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, data + round, size, 1, &plain)
                           : ucp_tag_recv_nbx(me->worker, data + round, size, 1, EXACT, &plain));
        VERIFY(data + round, size, round);
    }
    release(data);
}

/* More short messages than a batch holds, with host memory between them, expected and not. */
CASE(gpu_burst_keeps_its_order)
{
    enum { MESSAGES = 300, EACH = 24 };
    unsigned char *data = me->rank == 1 ? filled(MESSAGES * EACH, 1) : blank(MESSAGES * EACH), plain_copy[MESSAGES * EACH];
    void *requests[MESSAGES];
    fill(plain_copy, sizeof(plain_copy), 1);
    exchange(me);
    for (size_t index = 0, at = 0; index < MESSAGES; index++, at += EACH) {
        if (index == (me->rank == 1 ? 0 : MESSAGES / 2)) {
            barrier(me);
            linger(me);
        }
        requests[index] = me->rank == 1 ? ucp_tag_send_nbx(EP, (index % 7 ? data : plain_copy) + at, EACH, 1, &plain)
                                        : ucp_tag_recv_nbx(me->worker, data + at, EACH, 1, EXACT, &plain);
    }
    for (size_t index = 0; index < MESSAGES; index++)
        DONE(requests[index]);
    VERIFY(data, MESSAGES * EACH, 1);
    release(data);
}

CASE(gpu_stated_memory_type)
{
    EACH_SIZE(size, MIB) {
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                     .memory_type = size % 2 ? memory->type : UCS_MEMORY_TYPE_UNKNOWN};
        unsigned char *data = me->rank == 1 ? filled(size, size) : blank(size);
        DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, data, size, 1, &param)
                           : ucp_tag_recv_nbx(me->worker, data, size, 1, EXACT, &param));
        VERIFY(data, size, size);
        release(data);
    }
}

CASE(gpu_queries_tell_the_type, .ranks = 1)
{
    ucp_context_attr_t context = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    OK(ucp_context_query(me->context, &context));
    CHECK(context.memory_types & UCS_BIT(memory->type));
    for (int allocated = 0; allocated < 2; allocated++) {
        window_t window = open_window(me, 5000, allocated, 0);
        ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE};
        OK(ucp_mem_query(window.memh, &attr));
        /* ROCm cannot tell a program's managed memory from its pinned memory. */
        EQUAL(attr.mem_type, memory->type == UCS_MEMORY_TYPE_ROCM_MANAGED && !allocated ? UCS_MEMORY_TYPE_HOST : memory->type);
        close_window(me, &window);
    }
}

/* Open MPI takes UCX on a host without RDMA if it finds this name. */
CASE(gpu_context_lists_its_transport, .ranks = 1)
{
    char *text, wanted[32];
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    ucp_context_print_info(me->context, stream);
    fclose(stream);
    snprintf(wanted, sizeof(wanted), " %.4s_", memory->name);
    CHECK(memory == &host_memory || strstr(text, wanted));
    free(text);
}

CASE(gpu_pieces_of_both_kinds)
{
    EACH_SIZE(size, 2 * MIB) {
        unsigned char *whole = host_filled(3 * size, size);
        ucp_dt_iov_t pieces[3];
        for (int index = 0; index < 3; index++) {
            pieces[index] = (ucp_dt_iov_t){index % 2 == me->rank ? host_blank(size) : blank(size), size};
            copy(pieces[index].buffer, whole + index * size, me->rank == 1 ? size : 0);
        }
        memset(whole, 0, 3 * size);
        ucp_request_param_t param = with_datatype(ucp_dt_make_iov());
        DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, pieces, 3, 1, &param)
                           : ucp_tag_recv_nbx(me->worker, pieces, 3, 1, EXACT, &param));
        for (int index = 0; index < 3; index++) {
            copy(whole + index * size, pieces[index].buffer, size);
            release(pieces[index].buffer);
        }
        VERIFY(whole, 3 * size, size);
        release(whole);
    }
}

CASE(gpu_atomic_operands)
{
    window_t window = open_window(me, 8, false, 0);
    if (me->rank == 1) {
        const uint64_t first = 0xeeeeeeeeeeeeeeee;
        uint64_t words[2] = {first, 77};
        unsigned char *operands = blank(sizeof(words));
        ucp_request_param_t param = with_datatype(ucp_dt_make_contig(8));
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        param.reply_buffer = operands + 8;
        copy(operands, words, sizeof(words));
        for (int round = 0; round < 2; round++) {
            DONE(ucp_atomic_op_nbx(EP, UCP_ATOMIC_OP_CSWAP, operands, 1, window.address, window.rkey, &param));
            copy(words, operands, sizeof(words));
            EQUAL(words[1], round ? 77 : first);
        }
        release(operands);
    }
    close_window(me, &window);
}

/* A program polls a word so, while a peer's device may put to it: writing the old value back would undo that put. */
CASE(gpu_atomics_that_change_nothing)
{
    window_t window = open_window(me, 8, false, 0);
    const ucp_atomic_op_t ops[] = {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_OR, UCP_ATOMIC_OP_CSWAP};
    for (size_t index = 0; me->rank == 1 && index < COUNT(ops); index++) {
        uint64_t operand = 0, old = 77;
        ucp_request_param_t param = with_datatype(ucp_dt_make_contig(8));
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        param.reply_buffer = &old;
        DONE(ucp_atomic_op_nbx(EP, ops[index], &operand, 1, window.address, window.rkey, &param));
        EQUAL(old, 0xeeeeeeeeeeeeeeee);
    }
    close_window(me, &window);
}

/* A reset takes along whatever the library had made in the device's context. */
CASE(gpu_reset_between_messages, .apart = true)
{
    for (int round = 0; round < 2; round++) {
        exchange(me);
        barrier(me);
        if (memory->reset)
            memory->reset();
        barrier(me);
    }
}

/* The sender's copy brings the message, and the receiver's wipes its buffer. Each queues behind a long one. */
CASE(gpu_transfers_follow_synchronous_copies)
{
    const size_t sizes[] = {64, MIB}, long_one = 16 * MIB;
    void (*copy_and_go_on)(void *, const void *, size_t) = memory->copy_and_go_on ?: memory->copy;
    unsigned char *work = blank(2 * long_one);
    for (int round = 0; round < 6; round++) {
        size_t size = capped(sizes[round % 2]);
        unsigned char *data = blank(size), *source = me->rank == 1 ? filled(size, round) : blank(size);
        barrier(me);
        copy_and_go_on(work, work + long_one, long_one);
        copy_and_go_on(data, source, size);
        DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, data, size, 1, &plain)
                           : ucp_tag_recv_nbx(me->worker, data, size, 1, EXACT, &plain));
        VERIFY(data, size, round);
        release(data), release(source);
    }
    release(work);
}

CASE(gpu_other_memory_behind_the_same_addresses)
{
    const size_t length = 6 * MIB;
    unsigned char *data = memory->allocate(length);
    for (int round = 0; round < 6; round++) {
        if (memory->remap)
            memory->remap(data + round % 3 * 2 * MIB, 2 * MIB);
        if (me->rank == 1)
            fill(data, length, round);
        DONE(me->rank == 1 ? ucp_tag_send_nbx(EP, data, length, 1, &plain)
                           : ucp_tag_recv_nbx(me->worker, data, length, 1, EXACT, &plain));
        VERIFY(data, length, round);
    }
    memory->free(data, length);
}
