/* SPDX-License-Identifier: BSD-3-Clause */
/* Small macros that the other headers, and programs written against them, rely on. */
#ifndef UCS_SYS_COMPILER_DEF_H
#define UCS_SYS_COMPILER_DEF_H

#include <stddef.h>
#include <stdint.h>
#include <ucs/sys/preprocessor.h>

#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

#define UCS_S_PACKED __attribute__((__packed__))
#define UCS_V_ALIGNED(bytes) __attribute__((__aligned__(bytes)))
#define UCS_V_UNUSED __attribute__((__unused__))
#define UCS_F_MAYBE_UNUSED UCS_V_UNUSED
#define UCS_F_ALWAYS_INLINE __inline__ __attribute__((__always_inline__))
#define UCS_F_NOINLINE __attribute__((__noinline__))
#define UCS_F_NORETURN __attribute__((__noreturn__))
#define UCS_F_CTOR __attribute__((__constructor__))
#define UCS_F_DTOR __attribute__((__destructor__))
#define UCS_F_PRINTF(format_at, values_at) __attribute__((__format__(__printf__, format_at, values_at)))

/** The block that follows runs when its file is loaded, or unloaded. */
#define UCS_STATIC_INIT UCS_F_CTOR static void UCS_PP_APPEND_UNIQUE_ID(ucs_on_load_)(void)
#define UCS_STATIC_CLEANUP UCS_F_DTOR static void UCS_PP_APPEND_UNIQUE_ID(ucs_on_unload_)(void)

#define UCS_EMPTY_STATEMENT {}

/** A statement, with or without a semicolon, that compiles only if the constant `condition` holds. */
#define UCS_STATIC_ASSERT(condition) \
    { \
        enum { ucs_static_assertion_holds = sizeof(char[(condition) ? 1 : -1]) }; \
    }

#define UCS_BIT(index) (1UL << (index))
/** Bit `index` of `bits`, as 0 or 1. */
#define UCS_BIT_GET(bits, index) ((int)((uint64_t)(bits) >> (index) & 1))
/** The lowest `count` bits, up to all 64. */
#define UCS_MASK(count) ((count) < 64 ? UCS_BIT((count) % 64) - 1 : ~0UL)

#define UCS_PTR_BYTE_OFFSET(pointer, bytes) ((void *)((uintptr_t)(pointer) + (uintptr_t)(bytes)))
#define UCS_PTR_BYTE_DIFF(from, to) ((ptrdiff_t)((uintptr_t)(to) - (uintptr_t)(from)))

#define ucs_typeof __typeof__
#define ucs_static_array_size(array) (sizeof(array) / sizeof(*(array)))
#define ucs_offsetof(type, member) offsetof(type, member)
#define ucs_container_of(pointer, type, member) ((type *)((uintptr_t)(pointer) - offsetof(type, member)))
/** The `type` whose member `super` is at `pointer`. */
#define ucs_derived_of(pointer, type) ucs_container_of(pointer, type, super)

#define ucs_likely(condition) __builtin_expect(!!(condition), 1)
#define ucs_unlikely(condition) __builtin_expect(!!(condition), 0)

#endif
