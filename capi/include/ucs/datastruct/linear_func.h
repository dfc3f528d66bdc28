/* SPDX-License-Identifier: BSD-3-Clause */
/* Costs that grow with a size or a count. */
#ifndef UCS_DATASTRUCT_LINEAR_FUNC_H
#define UCS_DATASTRUCT_LINEAR_FUNC_H

#include <ucs/sys/compiler_def.h>

/* Generated from capi/abi/src/ucs/linear_func.rs */

/** The function `c + m * x`. */
typedef struct {
    double c;
    double m;
} ucs_linear_func_t;

/* End of the generated part. */

#endif
