/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes to the address space. The library hooks nothing; a program that does can pass on what it sees. */
#ifndef UCM_API_UCM_H
#define UCM_API_UCM_H

#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucm.rs */

/** Changes to the address space, as bits of a set. */
typedef enum ucm_event_type {
    UCM_EVENT_NONE = 0,
    UCM_EVENT_MMAP = 1 << 0,
    UCM_EVENT_MUNMAP = 1 << 1,
    UCM_EVENT_MREMAP = 1 << 2,
    UCM_EVENT_SHMAT = 1 << 3,
    UCM_EVENT_SHMDT = 1 << 4,
    UCM_EVENT_SBRK = 1 << 5,
    UCM_EVENT_MADVISE = 1 << 6,
    UCM_EVENT_BRK = 1 << 7,
    /** Pages appeared, by whatever call. */
    UCM_EVENT_VM_MAPPED = 1 << 16,
    /** Pages are about to go, by whatever call. */
    UCM_EVENT_VM_UNMAPPED = 1 << 17,
    UCM_EVENT_MEM_TYPE_ALLOC = 1 << 20,
    UCM_EVENT_MEM_TYPE_FREE = 1 << 21,
    UCM_EVENT_FLAG_NO_INSTALL = 1 << 24,
    UCM_EVENT_FLAG_EXISTING_ALLOC = 1 << 25,
} ucm_event_type_t;

/* End of the generated part. */

/* Generated from capi/src/ucm.rs */

/**
 * Promises that the program reports these events itself. With `UCM_EVENT_VM_UNMAPPED` it calls
 * `ucm_vm_munmap` before any page goes, which lets the library keep registrations for reuse.
 */
void ucm_set_external_event(int events);

/**
 * Returns `UCS_OK`, as no missed event can harm a transfer. Without reports, a registration is reused only
 * while something else proves it valid. Open MPI takes any other answer for a risk to its data.
 */
ucs_status_t ucm_test_events(int events);

/** The same as `ucm_test_events`. */
ucs_status_t ucm_test_external_events(int events);

/** Reports that these pages are about to be unmapped. It may be called from inside an allocator. */
void ucm_vm_munmap(void *address, size_t length);

/* End of the generated part. */

END_C_DECLS

#endif
