/* SPDX-License-Identifier: BSD-3-Clause */
/* Sizes, bounds and bits. */
#ifndef UCS_SYS_MATH_H
#define UCS_SYS_MATH_H

#include <math.h>
#include <ucs/type/status.h>

#define UCS_KBYTE 1024ULL
#define UCS_MBYTE (1024 * UCS_KBYTE)
#define UCS_GBYTE (1024 * UCS_MBYTE)
#define UCS_TBYTE (1024 * UCS_GBYTE)
#define UCS_PBYTE (1024 * UCS_TBYTE)

/** The smaller, or the larger, of two values. Each is evaluated once. */
#define ucs_min(one, other) UCS_CHOOSE_(one, <, other, UCS_PP_UNIQUE_ID)
#define ucs_max(one, other) UCS_CHOOSE_(one, >, other, UCS_PP_UNIQUE_ID)
/* The variables are numbered, so that nested calls hide none of each other's. */
#define UCS_CHOOSE_(one, beats, other, id) \
    UCS_CHOOSE_AS_(UCS_PP_JOIN_(ucs_one_, id), one, beats, UCS_PP_JOIN_(ucs_other_, id), other)
#define UCS_CHOOSE_AS_(first, one, beats, second, other) \
    __extension__({ \
        __typeof__(one) first = (one); \
        __typeof__(other) second = (other); \
        first beats second ? first : second; \
    })

#define ucs_div_round_up(amount, unit) (((amount) + ((unit) - 1)) / (unit))
#define ucs_is_pow2(number) ((number) > 0 && __builtin_popcountll(number) == 1)
#define ucs_test_all_flags(flags, wanted) ((~(uint64_t)(flags) & (wanted)) == 0)

/** The index of the highest bit that is set, or 0 if none is. */
#define ucs_ilog2(number) (63 - __builtin_clzll((uint64_t)(number) | 1))

/* The index of the lowest bit that is set from `start` on, or 64 if none is. */
static __inline__ unsigned ucs_next_bit_(uint64_t bits, unsigned start)
{
    bits &= ~UCS_MASK(start);
    return bits ? (unsigned)__builtin_ctzll(bits) : 64;
}

/** A loop in which `index` names each bit that is set, from the lowest up. */
#define ucs_for_each_bit(index, bits) \
    for ((index) = ucs_next_bit_(bits, 0); (index) != 64; (index) = ucs_next_bit_(bits, (index) + 1))

#endif
