/* SPDX-License-Identifier: BSD-3-Clause */
/* The processor. JUCX includes this file. */
#ifndef UCS_ARCH_CPU_H
#define UCS_ARCH_CPU_H

#include <ucs/sys/compiler_def.h>

#if defined(__powerpc64__)
#define UCS_SYS_CACHE_LINE_SIZE 128
#else
#define UCS_SYS_CACHE_LINE_SIZE 64
#endif

#endif
