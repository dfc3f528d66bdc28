/* Profiles nested functions and a request, in the mode and to the file that its arguments name. */
#include <stdlib.h>
#include <ucs/profile/profile_on.h>

static ucs_profile_context_t *context;

UCS_PROFILE_CTX_FUNC_ALWAYS(context, int, twice, (number), int number)
{
    return 2 * number;
}

UCS_PROFILE_CTX_FUNC_VOID_ALWAYS(context, outer, (sum), int *sum)
{
    UCS_PROFILE_CTX_RECORD_ALWAYS(context, UCS_PROFILE_TYPE_REQUEST_NEW, "request", 0, (uintptr_t)sum);
    *sum += twice(1) + twice(2);
    UCS_PROFILE_CTX_RECORD_ALWAYS(context, UCS_PROFILE_TYPE_REQUEST_FREE, "", 0, (uintptr_t)sum);
}

int main(int argc, char **argv)
{
    int sum = 0;

    if (argc != 3 || ucs_profile_init(atoi(argv[1]), argv[2], 1 << 20, &context) != UCS_OK)
        return 1;
    for (int i = 0; i < 3; i++)
        outer(&sum);
    ucs_profile_cleanup(context);
    return sum != 18;
}
