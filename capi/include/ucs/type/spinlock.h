/* SPDX-License-Identifier: BSD-3-Clause */
/* Locks that wait without sleeping. */
#ifndef UCS_TYPE_SPINLOCK_H
#define UCS_TYPE_SPINLOCK_H

#include <errno.h>
#include <pthread.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/spinlock.rs */

/** How a lock is set up. */
enum ucs_spinlock_flags {
    /** It lies in memory that several processes map. */
    UCS_SPINLOCK_FLAG_SHARED = 1 << 0,
};

typedef struct ucs_spinlock {
    /** A `pthread_spinlock_t`, which strict C does not declare. */
    int lock;
} ucs_spinlock_t;

/** A lock that its holder can take again. */
typedef struct ucs_recursive_spinlock {
    ucs_spinlock_t super;
    int count;
    pthread_t owner;
} ucs_recursive_spinlock_t;

/* End of the generated part. */

/* Generated from capi/services/src/spinlock.rs */

/** Sets up a lock. Each works between processes too, so the flags change nothing. */
ucs_status_t ucs_spinlock_init(ucs_spinlock_t *lock, int flags);

/** Ends a lock that nobody holds. */
void ucs_spinlock_destroy(ucs_spinlock_t *lock);

/** Waits for the lock, and takes it. */
void ucs_spin_lock(ucs_spinlock_t *lock);

/** Takes the lock if it is free, and returns whether it was. */
int ucs_spin_try_lock(ucs_spinlock_t *lock);

/** Gives the lock back. */
void ucs_spin_unlock(ucs_spinlock_t *lock);

/** Sets up a recursive lock. */
ucs_status_t ucs_recursive_spinlock_init(ucs_recursive_spinlock_t *lock, int flags);

/** Ends a recursive lock that nobody holds. */
void ucs_recursive_spinlock_destroy(ucs_recursive_spinlock_t *lock);

/** Returns whether `thread` holds the lock. */
int ucs_recursive_spin_is_owner(const ucs_recursive_spinlock_t *lock, pthread_t thread);

/** Takes the lock if it is free or this thread's, and returns whether it was. */
int ucs_recursive_spin_trylock(ucs_recursive_spinlock_t *lock);

/** Waits until the lock is free or this thread's, and takes it. */
void ucs_recursive_spin_lock(ucs_recursive_spinlock_t *lock);

/** Undoes one taking of the lock. */
void ucs_recursive_spin_unlock(ucs_recursive_spinlock_t *lock);

/* End of the generated part. */

END_C_DECLS

#endif
