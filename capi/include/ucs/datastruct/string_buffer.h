/* SPDX-License-Identifier: BSD-3-Clause */
/* A type that callbacks name. The library never gives them one. */
#ifndef UCS_DATASTRUCT_STRING_BUFFER_H
#define UCS_DATASTRUCT_STRING_BUFFER_H

typedef struct ucs_string_buffer ucs_string_buffer_t;

#endif
