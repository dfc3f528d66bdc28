/* SPDX-License-Identifier: BSD-3-Clause */
/* Atomic operations on this process's memory. Each is a full barrier. */
#ifndef UCS_ARCH_ATOMIC_H
#define UCS_ARCH_ATOMIC_H

#include <stdint.h>

/** Those that return a word return what it was before. `bool_cswap` returns whether it stored. */
#define UCS_ATOMICS_(bits, word) \
    static inline word ucs_atomic_fadd##bits(volatile word *at, word value) \
    { \
        return __sync_fetch_and_add(at, value); \
    } \
    static inline void ucs_atomic_add##bits(volatile word *at, word value) \
    { \
        __sync_fetch_and_add(at, value); \
    } \
    static inline void ucs_atomic_sub##bits(volatile word *at, word value) \
    { \
        __sync_fetch_and_sub(at, value); \
    } \
    static inline word ucs_atomic_cswap##bits(volatile word *at, word expected, word value) \
    { \
        return __sync_val_compare_and_swap(at, expected, value); \
    } \
    static inline int ucs_atomic_bool_cswap##bits(volatile word *at, word expected, word value) \
    { \
        return __sync_bool_compare_and_swap(at, expected, value); \
    }

UCS_ATOMICS_(8, uint8_t)
UCS_ATOMICS_(16, uint16_t)
UCS_ATOMICS_(32, uint32_t)
UCS_ATOMICS_(64, uint64_t)

#endif
