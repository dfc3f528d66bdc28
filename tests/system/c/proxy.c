/* proxy PORT ADDRESS: passes one TCP connection on to the same port of an IPv4 address, as a container's published
 * port does. It takes no second one. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct sockaddr_in place = {.sin_family = AF_INET};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (argc != 3)
        return 2;
    place.sin_port = htons(atoi(argv[1]));
    if (bind(listener, (struct sockaddr *)&place, sizeof(place)) || listen(listener, 1))
        return perror("listen"), 1;
    dprintf(STDOUT_FILENO, "ready\n");

    struct pollfd ends[] = {{accept(listener, NULL, NULL), POLLIN, 0}, {socket(AF_INET, SOCK_STREAM, 0), POLLIN, 0}};
    close(listener);
    if (!inet_pton(AF_INET, argv[2], &place.sin_addr) || connect(ends[1].fd, (struct sockaddr *)&place, sizeof(place)))
        return perror("connect"), 1;
    while (poll(ends, 2, -1) > 0) {
        static char bytes[1 << 16];
        int from = !ends[0].revents;
        ssize_t length = read(ends[from].fd, bytes, sizeof(bytes));
        if (length <= 0 || send(ends[!from].fd, bytes, length, MSG_NOSIGNAL) != length)
            break;
    }
    return 0;
}
