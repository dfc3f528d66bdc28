/* Counts under each kind of lock from two threads. */
#include <stdio.h>
#include <ucs/type/spinlock.h>

static ucs_spinlock_t plain;
static ucs_recursive_spinlock_t recursive;
static volatile long counts[2];

static void *count(void *unused)
{
    for (int i = 0; i < 20000; i++) {
        ucs_spin_lock(&plain);
        counts[0]++;
        ucs_spin_unlock(&plain);
        ucs_recursive_spin_lock(&recursive);
        ucs_recursive_spin_lock(&recursive);
        ucs_recursive_spin_unlock(&recursive);
        counts[1]++;
        ucs_recursive_spin_unlock(&recursive);
    }
    return unused;
}

static void *try_both(void *unused)
{
    printf("another thread gets %d %d\n", ucs_spin_try_lock(&plain), ucs_recursive_spin_trylock(&recursive));
    return unused;
}

int main(void)
{
    pthread_t other;

    ucs_spinlock_init(&plain, 0);
    ucs_recursive_spinlock_init(&recursive, UCS_SPINLOCK_FLAG_SHARED);
    pthread_create(&other, NULL, count, NULL);
    count(NULL);
    pthread_join(other, NULL);
    printf("%ld %ld\n", counts[0], counts[1]);

    printf("owner %d\n", ucs_recursive_spin_is_owner(&recursive, pthread_self()));
    printf("this thread gets %d %d\n", ucs_spin_try_lock(&plain), ucs_recursive_spin_trylock(&recursive));
    printf("owner %d\n", ucs_recursive_spin_is_owner(&recursive, pthread_self()));
    pthread_create(&other, NULL, try_both, NULL);
    pthread_join(other, NULL);
    ucs_spin_unlock(&plain);
    ucs_recursive_spin_unlock(&recursive);
    ucs_spinlock_destroy(&plain);
    ucs_recursive_spinlock_destroy(&recursive);
}
