/* Prints the constructors and destructors that run, whichever of three generations fails. */
#include <stdio.h>
#include <ucs/datastruct/list.h>
#include <ucs/type/class.h>

typedef struct { ucs_list_link_t link; int number; } first_t;
typedef struct { first_t super; } second_t;
typedef struct { second_t super; } third_t;

static ucs_status_t build(int generation, int failing)
{
    printf(" +%d", generation);
    return generation == failing ? UCS_ERR_BUSY : UCS_OK;
}

UCS_CLASS_INIT_FUNC(first_t, int failing)
{
    (void)_myclass, (void)_init_count;
    self->number = failing;
    return build(1, failing);
}

UCS_CLASS_INIT_FUNC(second_t, int failing)
{
    UCS_CLASS_CALL_SUPER_INIT(first_t, failing);
    return build(2, failing);
}

UCS_CLASS_INIT_FUNC(third_t, int failing)
{
    UCS_CLASS_CALL_SUPER_INIT(second_t, failing);
    return build(3, failing);
}

UCS_CLASS_CLEANUP_FUNC(first_t) { printf(" -1 of %d", self->number); }
UCS_CLASS_CLEANUP_FUNC(second_t) { printf(" -2 of %d", self->super.number); }
UCS_CLASS_CLEANUP_FUNC(third_t) { printf(" -3 of %d", self->super.super.number); }
UCS_CLASS_DEFINE(first_t, void)
UCS_CLASS_DEFINE(second_t, first_t)
UCS_CLASS_DEFINE(third_t, second_t)
UCS_CLASS_DEFINE_DELETE_FUNC(third_t, first_t)

int main(void)
{
    UCS_LIST_HEAD(made);
    first_t *object, *following;

    for (int failing = 1; failing <= 7; failing++) {
        printf(": %d\n", UCS_CLASS_NEW(third_t, &object, failing));
        if (object && failing % 2)
            ucs_list_add_head(&made, &object->link);
        else if (object)
            ucs_list_add_tail(&made, &object->link);
    }
    ucs_list_for_each(object, &made, link)
        printf("%d ", object->number);
    printf("%d %lu\n", ucs_list_tail(&made, first_t, link)->number, ucs_list_length(&made));
    UCS_CLASS_DELETE_FUNC_NAME(third_t)(ucs_list_extract_head(&made, first_t, link));
    ucs_list_for_each_safe(object, following, &made, link) {
        ucs_list_del(&object->link);
        UCS_CLASS_DELETE(third_t, object);
    }
    printf(" %d\n", ucs_list_is_empty(&made));
}
