/*
 * Gives each card its place. A card is written as a list such as host=1,node=0,switch=3,roce=1. What is left out is zero:
 *
 *   host, network     where it is. A host's cards are mlx5_0, mlx5_1 and so on, in the order given
 *   node, switch      its NUMA node, 0 or 1, and its PCIe switch. Switch N also has a GPU, at 0000:BB:00.0 with BB = 8 N + 0x14
 *   roce, xdr         RoCE in place of InfiniBand, and 800 Gb/s in place of 100
 *   class             the traffic class that the administrator has given the port
 *
 * Each host's sysfs is a folder beside the fabric's file.
 */
#include "fabric.h"

#include <stdarg.h>
#include <sys/stat.h>

/* The text is never freed. */
__attribute__((format(printf, 1, 2))) static char *text(const char *format, ...)
{
    char *made;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&made, format, arguments) < 0) abort();
    va_end(arguments);
    return made;
}

static char *with_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') *slash = 0, mkdir(path, 0700);
    return path;
}

static void put(const char *folder, const char *name, const char *value)
{
    FILE *file = fopen(with_parents(text("%s/%s", folder, name)), "w");
    if (!file || fprintf(file, "%s\n", value) < 0 || fclose(file)) perror(name);
}

static void link_to(const char *target, char *name)
{
    if (symlink(target, with_parents(name)) < 0 && errno != EEXIST) perror(name);
}

/* A function behind a port of the card's switch. Returns its folder. */
static char *add_function(const char *root, const struct card *card, int port, int bus, int function)
{
    int first = 8 * card->pci_switch + 0x11, complex = card->node;
    char *address = text("0000:%02x:00.%d", bus, function);
    char *folder = text("%s/devices/pci0000:%02x/0000:%02x:%02x.0/0000:%02x:00.0/0000:%02x:%02x.0/%s", root, complex,
                        complex, card->pci_switch, first, first + 1, port, address);
    put(folder, "numa_node", text("%d", card->node));
    put(folder, "local_cpulist", text("%d-%d", card->node * CORES_OF_A_NODE, (card->node + 1) * CORES_OF_A_NODE - 1));
    link_to(folder, text("%s/bus/pci/devices/%s", root, address));
    return folder;
}

static bool add_to_sysfs(const char *root, struct card *card)
{
    char *node = text("%s/devices/system/node/node%d", root, card->node);
    put(node, "cpulist", text("%d-%d", card->node * CORES_OF_A_NODE, (card->node + 1) * CORES_OF_A_NODE - 1));
    put(node, "distance", card->node ? "21 10" : "10 21");
    add_function(root, card, 1, 8 * card->pci_switch + 0x14, 0);
    char *function = add_function(root, card, 0, 8 * card->pci_switch + 0x13, card->number % 8);
    char *folder = text("%s/infiniband/mlx5_%d", function, card->number);
    put(folder, "ports/1/rate", card->is_xdr ? "800 Gb/sec (4X XDR)" : "100 Gb/sec (4X EDR)");
    if (card->traffic_class) put(folder, "tc/1/traffic_class", text("Global tclass=%d", card->traffic_class));
    for (int index = 0; index < GID_TABLE; index++)
        if (gid_of(card, index).global.interface_id)
            put(folder, text("ports/1/gid_attrs/types/%d", index), index % 2 ? "RoCE v2" : "IB/RoCE v1");
    link_to("../..", text("%s/device", folder));
    char *name = text("%s/class/infiniband/mlx5_%d", root, card->number);
    link_to(folder, name);
    return snprintf(card->sysfs, sizeof card->sysfs, "%s", name) < (int)sizeof card->sysfs;
}

bool add_card(const char *file, char *description)
{
    struct card card = {0};
    char *const names[] = {"host", "network", "node", "switch", "roce", "xdr", "class", NULL};
    int *const fields[] = {&card.host,    &card.network, &card.node,          &card.pci_switch,
                           &card.is_roce, &card.is_xdr,  &card.traffic_class};
    for (char *value; *description;) {
        int found = getsubopt(&description, names, &value);
        if (found < 0 || !value) return fputs("a card is written wrongly\n", stderr), false;
        *fields[found] = atoi(value);
    }
    card.lid = !card.is_roce;
    EACH(card) {
        card.number += at->host == card.host;
        card.lid += card.lid && at->network == card.network;
    }
    if (fabric->card_count == MAX_CARDS || !add_to_sysfs(text("%s-host%d", file, card.host), &card))
        return fputs("there are too many cards, or the file's name is too long\n", stderr), false;
    fabric->cards[fabric->card_count++] = card;
    return true;
}
