/*
 * Usage: control ACTION [HOST [CARD [BYTES]]], with MLX5_DOUBLE set. It acts on all hosts and cards unless it is given one.
 *
 *   counts    prints a line for each card: its host, its name, and NAME=VALUE for each counter
 *   zero      starts the counters afresh
 *   cut       takes the port down, now or once it has carried so many more bytes
 *   stall     has the link drop everything, with no event
 *   mend      undoes either
 *   fatal     has the card stop for good: nothing completes, and an event is all that tells
 *   break     puts its connections into the error state, each with an event
 */
#include "fabric.h"

struct fabric *fabric;

static bool act(const char *action, struct card *card, uint64_t bytes)
{
    if (!strcmp(action, "counts")) {
        printf("%d mlx5_%d is_down=%d", card->host, card->number, card->link != UP);
#define X(name) printf(" " #name "=%lu", card->counted.name);
        COUNTERS(X)
        puts("");
    } else if (!strcmp(action, "zero")) {
        memset(&card->counted, 0, sizeof card->counted);
    } else if (!strcmp(action, "cut") && bytes) {
        card->cut_at = card->counted.bytes + bytes;
    } else if (!strcmp(action, "break")) {
        EACH(qp) if (at->owner && at->kind == RC && card_of(at) == card) fail_qp(at, IBV_EVENT_QP_FATAL);
    } else {
        static const char *const states[] = {[UP] = "mend", [STALLED] = "stall", [CUT] = "cut", [FATAL] = "fatal"};
        enum link link = UP;
        while (strcmp(action, states[link]))
            if (link++ == FATAL) return false;
        set_link(card, link);
    }
    return true;
}

int main(int count, char **words)
{
    const char *path = getenv("MLX5_DOUBLE");
    if (count < 2 || !path || !map_fabric(open(path, O_RDWR))) return fputs("no action, or no fabric\n", stderr), 2;
    int number = -1, done = 0;
    if (count > 3 && sscanf(words[3], "mlx5_%d", &number) != 1) return fputs("that is no card's name\n", stderr), 2;
    lock_fabric();
    EACH(card) if ((count < 3 || at->host == atoi(words[2])) && (number < 0 || at->number == number))
        done += act(words[1], at, count > 4 ? strtoull(words[4], NULL, 0) : 0);
    unlock_fabric();
    return done ? 0 : (fputs("no such action or card\n", stderr), 2);
}
