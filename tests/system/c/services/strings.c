/* Prints what the string helpers make of usual and odd input. */
#include <stdio.h>
#include <ucs/sys/string.h>

int main(void)
{
    const char *sizes[] = {"0", "8k", "8KB", "3m", "1T", "1025", "5b", "INF", "auto", "-1", "8KBytes", "", "k", "8Q",
                           "8 ounces"};
    const char *colours[] = {"red", "Green", NULL};
    char room[32], line[] = "a:b,,c:d:e:f:g", *piece[9];

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        size_t size = 7;
        int status = ucs_str_to_memunits(sizes[i], &size);
        printf("'%s': %d %s\n", sizes[i], status, ucs_memunits_to_str(size, room, sizeof room));
    }
    puts(ucs_memunits_range_str(0, UCS_MEMUNITS_INF, room, sizeof room));
    puts(ucs_memunits_range_str(4096, 4096, room, sizeof room));
    puts(ucs_memunits_to_str(123456, room, 4));
    puts(ucs_strncpy_safe(room, "abcdef", 4));
    ucs_snprintf_safe(room, 12, "%s %d %.1f %d %d", "x", 1, 2.5, 3, 44444);
    puts(room);
    printf("%zd %zd %zd\n", ucs_string_find_in_list("green", colours, 0), ucs_string_find_in_list("green", colours, 1),
           ucs_string_find_in_list("red", colours, 1));

    /* The second call has more places than there are registers. */
    char *rest = ucs_string_split(line, ":,", 2, &piece[0], &piece[1]);
    puts(rest);
    rest = ucs_string_split(rest, ":,", 7, &piece[2], &piece[3], &piece[4], &piece[5], &piece[6], &piece[7], &piece[8]);
    for (int i = 0; i < 9; i++)
        printf("[%s]", piece[i] ? piece[i] : "none");
    printf(" %d\n", rest == NULL);
}
