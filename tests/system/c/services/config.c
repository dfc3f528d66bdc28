/* A library with settings of its own, as UCC has them. Prints what the parser makes of them. */
#include <stdlib.h>
#include <string.h>
#include <ucs/config/parser.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/preprocessor.h>

typedef struct {
    ucs_log_component_config_t log;
    unsigned depth;
    char *path;
} common_t;

typedef struct {
    common_t common, inner;
    int number, flag, maybe, either, mode, colour;
    unsigned count;
    unsigned long big, limit;
    size_t size;
    uint64_t colours;
    ucs_config_names_array_t names;
    UCS_CONFIG_ARRAY_FIELD(size_t, items) sizes;
    ucs_config_allow_list_t allowed;
} settings_t;

static const char *colours[] = {"red", "Green", "blue", NULL};
static UCS_CONFIG_DEFINE_ARRAY(size, sizeof(size_t), UCS_CONFIG_TYPE_MEMUNITS)

static ucs_config_field_t common[] = {
    {"LOG_LEVEL", "warn", "Help", offsetof(common_t, log), UCS_CONFIG_TYPE_LOG_COMP},
    {"DEPTH", "1", "Two lines\nof help", offsetof(common_t, depth), UCS_CONFIG_TYPE_UINT},
    {"PATH", "", "Help", offsetof(common_t, path), UCS_CONFIG_TYPE_STRING},
    {0}};

#define AT(field) "Help", offsetof(settings_t, field)
static ucs_config_field_t fields[] = {
    {"", "DEPTH=2;PATH=/x", AT(common), UCS_CONFIG_TYPE_TABLE(common)},
    {"IN_", "", AT(inner), UCS_CONFIG_TYPE_TABLE(common)},
    {"NUMBER", "-1", AT(number), UCS_CONFIG_TYPE_INT},
    {"OLD_NUMBER", NULL, AT(number), UCS_CONFIG_TYPE_INT},
    {"FLAG", "n", AT(flag), UCS_CONFIG_TYPE_BOOL},
    {"MAYBE", "try", AT(maybe), UCS_CONFIG_TYPE_TERNARY},
    {"EITHER", "auto", AT(either), UCS_CONFIG_TYPE_TERNARY_AUTO},
    {"MODE", "auto", AT(mode), UCS_CONFIG_TYPE_ON_OFF_AUTO},
    {"COLOUR", "red", AT(colour), UCS_CONFIG_TYPE_ENUM(colours)},
    {"COUNT", "inf", AT(count), UCS_CONFIG_TYPE_UINT},
    {"BIG", "5", AT(big), UCS_CONFIG_TYPE_ULONG},
    {"LIMIT", "auto", AT(limit), UCS_CONFIG_TYPE_ULUNITS},
    {"SIZE", "8k", AT(size), UCS_CONFIG_TYPE_MEMUNITS},
    {"COLOURS", "", AT(colours), UCS_CONFIG_TYPE_BITMAP(colours)},
    {"NAMES", "a,b", AT(names), UCS_CONFIG_TYPE_STRING_ARRAY},
    {"SIZES", "1k,inf", AT(sizes), UCS_CONFIG_TYPE_ARRAY(size)},
    {"ALLOWED", "all", AT(allowed), UCS_CONFIG_TYPE_ALLOW_LIST},
    {0}};

static UCS_LIST_HEAD(tables);
UCS_CONFIG_REGISTER_TABLE(fields, "Guest", "TL_", settings_t, &tables)

static void show(const char *title, const settings_t *settings)
{
    ucs_config_parser_print_opts(stdout, title, settings, fields, "TL_", "UCC_",
                                 UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER, NULL);
    printf("%d %d %d %d %d %d %u %lu %lu %zu %d %u %u %d %u\n", settings->number, settings->flag, settings->maybe,
           settings->either, settings->mode, settings->colour, settings->count, settings->big, settings->limit,
           settings->size, (int)settings->colours, settings->names.count, settings->sizes.count,
           settings->allowed.mode, settings->allowed.array.count);
}

/* Gives every setting every text, in an order from a seed, and shows what it then holds. */
static void try_everything(settings_t *settings)
{
    const char *texts[] = {"0", "1", "7", "-1", "010", "0x10", "4294967296", "y", "No", "on", "off", "try", "inf", "INF",
                           "GREEN", "red,blue", "red,blue,", "red,pink", "", "all", "all,a", "^a,b", "^all", "4m",
                           "1k,2kb", "1k,x", "debug", "nonsense"};
    size_t count = sizeof texts / sizeof *texts, first = 0;
    char room[128];

    srand(16);
    for (ucs_config_field_t *field = fields + 2; field->name; field++, first = rand()) {
        for (size_t i = first; i < first + count; i++) {
            const char *text = texts[i % count];
            int status = ucs_config_parser_set_value(settings, fields, NULL, field->name, text);
            memset(room, 0, sizeof room);
            field->parser.write(room, sizeof room, (char *)settings + field->offset, field->parser.arg);
            printf("%s='%s': %d '%s'\n", field->name, text, status, room);
        }
    }
}

int main(void)
{
    ucs_config_global_list_entry_t *entry = ucs_list_head(&tables, ucs_config_global_list_entry_t, list);
    const char *changes[][3] = {{NULL, "IN_DEPTH", "8"}, {"TL_", "TL_PATH", "/both"}, {NULL, "*LEVEL", "req"},
                                {NULL, "NAMES", "x,y,z"}, {"TL_", "FLAG", "y"}, {NULL, "ABSENT", "1"}};
    settings_t settings = {0}, copy = {0};
    char room[8];

    printf("fill: %d\n", ucs_config_parser_fill_opts(&settings, entry, "APP_UCC_", 0));
    printf("%lu table, flags %d\n", ucs_list_length(&tables), entry->flags);
    show("As read", &settings);
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++)
        printf("set: %d\n", ucs_config_parser_set_value(&settings, fields, changes[i][0], changes[i][1], changes[i][2]));
    printf("get: %d ", ucs_config_parser_get_value(&settings, fields, "IN_DEPTH", room, sizeof room));
    printf("%s %d\n", room, ucs_config_parser_get_value(&settings, fields, "ABSENT", room, sizeof room));

    printf("copy: %d\n", ucs_config_clone_table(&settings, &copy, fields));
    try_everything(&settings);
    ucs_config_parser_release_opts(&settings, fields);
    show("The copy", &copy);
    ucs_config_parser_release_opts(&copy, fields);

    setenv("UCC_TL_SIZES", "1k,much", 1);
    printf("fill: %d\n", ucs_config_parser_fill_opts(&settings, entry, "UCC_", 0));
    printf("fill: %d\n", ucs_config_parser_fill_opts(&settings, entry, "UCC_", 1));
    show("With a bad variable", &settings);
    ucs_config_parser_release_opts(&settings, fields);
}
