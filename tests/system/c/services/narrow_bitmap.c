/* Keeps a bitmap as UCC 1.3 does: in 32 bits, before another setting. */
#include <string.h>
#include <ucs/config/parser.h>

int main(void)
{
    static const char *names[] = {"accum", "log", NULL};
    struct {
        unsigned before, bitmap;
        const char *after;
    } values = {1, 0, "kept"};
    char room[16];

    return !ucs_config_sscanf_bitmap("log", &values.bitmap, names) ||
           !ucs_config_sprintf_bitmap(room, sizeof room, &values.bitmap, names) || values.bitmap != 2 ||
           strcmp(room, "log") || strcmp(values.after, "kept");
}
