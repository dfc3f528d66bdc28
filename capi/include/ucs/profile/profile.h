/* SPDX-License-Identifier: BSD-3-Clause */
/* Profiling marks that are compiled out. */
#ifndef UCS_PROFILE_PROFILE_H
#define UCS_PROFILE_PROFILE_H

#include <ucs/sys/compiler_def.h>

#define UCS_PROFILE_CALL(function, ...) function(__VA_ARGS__)
#define UCS_PROFILE_CALL_VOID UCS_PROFILE_CALL
#define UCS_PROFILE_FUNC(result, name, argument_names, ...) result name(__VA_ARGS__)
#define UCS_PROFILE_FUNC_VOID(name, argument_names, ...) void name(__VA_ARGS__)

#endif
