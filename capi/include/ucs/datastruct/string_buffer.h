/* SPDX-License-Identifier: BSD-3-Clause */
/* A type that callbacks name. The library never gives them one. */
#ifndef UCS_DATASTRUCT_STRING_BUFFER_H
#define UCS_DATASTRUCT_STRING_BUFFER_H

/* Programs count on getting these through the headers that include this one. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <ucs/sys/math.h>
#include <ucs/type/status.h>

typedef struct ucs_string_buffer ucs_string_buffer_t;

#endif
