/* Counts the seconds for which it has run, over all its starts. */
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    const char *path = "/var/lib/tally/seconds";
    long seconds = 0;
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%ld", &seconds) != 1)
            seconds = 0;
        fclose(file);
    }
    while ((file = fopen(path, "w"))) {
        fprintf(file, "%ld\n", seconds++);
        fclose(file);
        sleep(1);
    }
    perror(path);
    return 1;
}
