/* SPDX-License-Identifier: BSD-3-Clause */
/* Strings, and sizes as settings spell them. */
#ifndef UCS_SYS_STRING_H
#define UCS_SYS_STRING_H

#include <string.h>
#include <sys/types.h>
#include <ucs/datastruct/string_buffer.h>
#include <ucs/sys/math.h>
#include <ucs/type/status.h>

#define UCS_NUMERIC_INF_STR "inf"
#define UCS_VALUE_AUTO_STR "auto"

/** What those two words are read as. */
#define UCS_MEMUNITS_INF SIZE_MAX
#define UCS_MEMUNITS_AUTO (SIZE_MAX - 1)
#define UCS_ULUNITS_INF (~0UL)
#define UCS_ULUNITS_AUTO (~1UL)

BEGIN_C_DECLS

/* Generated from capi/services/src/text.rs */

/** Copies as much of `source` as fits in `size` bytes with a NUL after it. */
char *ucs_strncpy_safe(char *room, const char *source, size_t size);

/** Writes a size such as `8K`. */
char *ucs_memunits_to_str(size_t value, char *room, size_t size);

/** Writes a range of sizes such as `8K..inf`. */
const char *ucs_memunits_range_str(size_t first, size_t last, char *room, size_t size);

/** Reads a size such as `8K`, `inf` or `auto` into a `size_t`. */
ucs_status_t ucs_str_to_memunits(const char *spelled, void *value);

/** Returns the index of `wanted` in a list that ends in NULL, or -1. */
ssize_t ucs_string_find_in_list(const char *wanted, const char **list, int case_sensitive);

/** Writes as `snprintf` does. */
UCS_F_PRINTF(3, 4)
void ucs_snprintf_safe(char *room, size_t size, const char *format, ...);

/**
 * Cuts up to `count` pieces off `string`, at any of the delimiters, and returns the rest or NULL. For each
 * piece a `char **` follows, which gets NULL if the string has run out.
 */
char *ucs_string_split(char *string, const char *delimiters, int count, ...);

/* End of the generated part. */

END_C_DECLS

#endif
