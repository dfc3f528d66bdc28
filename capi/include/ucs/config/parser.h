/* SPDX-License-Identifier: BSD-3-Clause */
/* The parser of another library's settings. */
#ifndef UCS_CONFIG_PARSER_H
#define UCS_CONFIG_PARSER_H

#include <limits.h>
#include <stdio.h>
#include <ucs/config/types.h>
#include <ucs/datastruct/list.h>
#include <ucs/datastruct/string_buffer.h>
#include <ucs/debug/log_def.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* Generated from capi/abi/src/ucs/parser.rs */

/** A type of value. Each function gets `arg`, and those that return an `int` return 0 for failure. */
typedef struct ucs_config_parser {
    /** Stores a value where there is none. */
    int (*read)(const char *spelled, void *value, const void *arg);
    /** Spells it. NULL in a table, and only there. */
    int (*write)(char *room, size_t size, const void *value, const void *arg);
    ucs_status_t (*clone)(const void *value, void *copy, const void *arg);
    void (*release)(void *value, const void *arg);
    /** Describes the syntax. */
    void (*help)(char *room, size_t size, const void *arg);
    /** `ucs_config_doc_nop` or NULL. */
    void (*doc)(ucs_string_buffer_t *text, const void *arg);
    const void *arg;
} ucs_config_parser_t;

/** The `arg` of an array. */
typedef struct ucs_config_array {
    size_t elem_size;
    ucs_config_parser_t parser;
} ucs_config_array_t;

/**
 * A row of a table, which ends with a row whose name is NULL. If the type is a table, the name is a prefix
 * for that one's settings, and the default is a list such as `A=1;B=2`.
 */
typedef struct ucs_config_field {
    const char *name;
    /** NULL makes the row another name for the setting at its offset. */
    const char *dfl_value;
    const char *doc;
    /** Of the value, in the caller's struct. */
    size_t offset;
    ucs_config_parser_t parser;
} ucs_config_field_t;

typedef enum {
    /** The table has been read. */
    UCS_CONFIG_TABLE_FLAG_LOADED = 1 << 0,
} ucs_config_table_flags_t;

/** A table, with what is needed to read it. */
typedef struct ucs_config_global_list_entry {
    const char *name;
    /** Stands between the library's prefix and the name of a setting. May be NULL. */
    const char *prefix;
    ucs_config_field_t *table;
    /** Of the caller's struct. */
    size_t size;
    ucs_list_link_t list;
    uint8_t flags;
} ucs_config_global_list_entry_t;

/* End of the generated part. */

/* Generated from capi/services/src/config/ */

/** Reads a list with commas, of any length. */
int ucs_config_sscanf_array(const char *spelled, void *value, const void *items);

/** Writes a list with commas. */
int ucs_config_sprintf_array(char *room, size_t size, const void *value, const void *items);

/** Copies an array and its items. */
ucs_status_t ucs_config_clone_array(const void *value, void *copy, const void *items);

/** Frees an array and its items. */
void ucs_config_release_array(void *value, const void *items);

/** Describes the syntax of an array. */
void ucs_config_help_array(char *room, size_t size, const void *items);

/** Reads `a,b`, `^a,b` or `all`. */
int ucs_config_sscanf_allow_list(const char *spelled, void *value, const void *items);

/** Writes `a,b`, `^a,b` or `all`. */
int ucs_config_sprintf_allow_list(char *room, size_t size, const void *value, const void *items);

/** Copies an allow list. */
ucs_status_t ucs_config_clone_allow_list(const void *value, void *copy, const void *items);

/** Frees an allow list. */
void ucs_config_release_allow_list(void *value, const void *items);

/** Describes the syntax of an allow list. */
void ucs_config_help_allow_list(char *room, size_t size, const void *items);

/**
 * Fills a table's struct from its defaults, the `ucx.conf` files and the environment. With the prefix `A_B_`,
 * `A_B_X` overrides `B_X`. After an error there is nothing to release.
 */
ucs_status_t ucs_config_parser_fill_opts(void *values, ucs_config_global_list_entry_t *entry,
                                         const char *env_prefix, int ignore_errors);

/**
 * Changes each setting whose name fits a glob. `prefix`, which may be NULL, counts as the start of the names.
 * Returns `UCS_ERR_NO_ELEM` if there is none. A setting keeps its value if the new one is not valid.
 */
ucs_status_t ucs_config_parser_set_value(void *values, ucs_config_field_t *fields, const char *prefix,
                                         const char *name, const char *value);

/** Spells the value of a setting, or returns `UCS_ERR_NO_ELEM`. */
ucs_status_t ucs_config_parser_get_value(void *values, ucs_config_field_t *fields, const char *name,
                                         char *room, size_t size);

/** Copies the settings into a struct that holds none. */
ucs_status_t ucs_config_parser_clone_opts(const void *values, void *copy, ucs_config_field_t *fields);

/** Frees what the settings hold, but not their struct. */
void ucs_config_parser_release_opts(void *values, ucs_config_field_t *fields);

/**
 * Writes the settings as `NAME=value` lines. `filter` is not read, as programs that were built against 1.18
 * do not pass it.
 */
void ucs_config_parser_print_opts(FILE *stream, const char *title, const void *values,
                                  ucs_config_field_t *fields, const char *table_prefix,
                                  const char *env_prefix, ucs_config_print_flags_t flags, const char *filter);

/** Changes settings of a table from a list such as `A=1;B=2`. */
int ucs_config_sscanf_table(const char *spelled, void *values, const void *fields);

/** Copies a table's settings. */
ucs_status_t ucs_config_clone_table(const void *values, void *copy, const void *fields);

/** Frees what a table's settings hold. */
void ucs_config_release_table(void *values, const void *fields);

/** Describes the syntax of a table. */
void ucs_config_help_table(char *room, size_t size, const void *fields);

/** Adds nothing to a setting's help. */
void ucs_config_doc_nop(ucs_string_buffer_t *text, const void *arg);

/** Stores a copy of the string, which `free` takes. */
int ucs_config_sscanf_string(const char *spelled, void *value, const void *arg);

/** Writes a string. */
int ucs_config_sprintf_string(char *room, size_t size, const void *value, const void *arg);

/** Copies a string. */
ucs_status_t ucs_config_clone_string(const void *value, void *copy, const void *arg);

/** Frees a string. */
void ucs_config_release_string(void *value, const void *arg);

/** Releases a value that holds nothing. */
void ucs_config_release_nop(void *value, const void *arg);

/** Reads an `int`, in any base that C knows. */
int ucs_config_sscanf_int(const char *spelled, void *value, const void *arg);

/** Writes an `int`. */
int ucs_config_sprintf_int(char *room, size_t size, const void *value, const void *arg);

/** Copies an `int`. */
ucs_status_t ucs_config_clone_int(const void *value, void *copy, const void *arg);

/** Reads an `unsigned`, or `inf`. */
int ucs_config_sscanf_uint(const char *spelled, void *value, const void *arg);

/** Writes an `unsigned`, the largest as `inf`. */
int ucs_config_sprintf_uint(char *room, size_t size, const void *value, const void *arg);

/** Copies an `unsigned`. */
ucs_status_t ucs_config_clone_uint(const void *value, void *copy, const void *arg);

/** Reads an `unsigned long`. */
int ucs_config_sscanf_ulong(const char *spelled, void *value, const void *arg);

/** Writes an `unsigned long`. */
int ucs_config_sprintf_ulong(char *room, size_t size, const void *value, const void *arg);

/** Copies an `unsigned long`. */
ucs_status_t ucs_config_clone_ulong(const void *value, void *copy, const void *arg);

/** Reads an `unsigned long`, `inf` or `auto`. */
int ucs_config_sscanf_ulunits(const char *spelled, void *value, const void *arg);

/** Writes an `unsigned long`, `inf` or `auto`. */
int ucs_config_sprintf_ulunits(char *room, size_t size, const void *value, const void *arg);

/** Reads a size such as `8K`, `inf` or `auto`. */
int ucs_config_sscanf_memunits(const char *spelled, void *value, const void *arg);

/** Writes a size in the largest unit that divides it. */
int ucs_config_sprintf_memunits(char *room, size_t size, const void *value, const void *arg);

/** Reads `y` or `n` into an `int`. */
int ucs_config_sscanf_bool(const char *spelled, void *value, const void *arg);

/** Writes `y` or `n`. */
int ucs_config_sprintf_bool(char *room, size_t size, const void *value, const void *arg);

/** Reads `y`, `n` or `try`. */
int ucs_config_sscanf_ternary(const char *spelled, void *value, const void *arg);

/** Reads `y`, `n`, `try` or `auto`. */
int ucs_config_sscanf_ternary_auto(const char *spelled, void *value, const void *arg);

/** Writes `y`, `n`, `try` or `auto`. */
int ucs_config_sprintf_ternary_auto(char *room, size_t size, const void *value, const void *arg);

/** Reads `on`, `off` or `auto`. */
int ucs_config_sscanf_on_off_auto(const char *spelled, void *value, const void *arg);

/** Writes `on`, `off` or `auto`. */
int ucs_config_sprintf_on_off_auto(char *room, size_t size, const void *value, const void *arg);

/** Reads one of the names, in any case, as its index. */
int ucs_config_sscanf_enum(const char *spelled, void *value, const void *names);

/** Writes the name at an index. */
int ucs_config_sprintf_enum(char *room, size_t size, const void *value, const void *names);

/** Lists the names of an enum. */
void ucs_config_help_enum(char *room, size_t size, const void *names);

/** Reads a list of the names as bits of a `uint64_t`. */
int ucs_config_sscanf_bitmap(const char *spelled, void *value, const void *names);

/** Writes the names of the bits that are set. */
int ucs_config_sprintf_bitmap(char *room, size_t size, const void *value, const void *names);

/** Lists the names of a bitmap. */
void ucs_config_help_bitmap(char *room, size_t size, const void *names);

/** Describes a syntax with the given string. */
void ucs_config_help_generic(char *room, size_t size, const void *syntax);

/** Copies the log settings of a component. */
ucs_status_t ucs_config_clone_log_comp(const void *value, void *copy, const void *arg);

/* End of the generated part. */

extern ucs_config_array_t ucs_config_array_string;

END_C_DECLS

/* A `ucs_config_parser_t` from the last words of its functions' names. */
#define UCS_CONFIG_PARSER_(read, write, clone, release, help, arg) \
    {ucs_config_sscanf_##read, write, ucs_config_clone_##clone, ucs_config_release_##release, \
     ucs_config_help_##help, ucs_config_doc_nop, arg}
#define UCS_CONFIG_PLAIN_(read, write, clone, syntax) \
    {ucs_config_sscanf_##read, ucs_config_sprintf_##write, ucs_config_clone_##clone, ucs_config_release_nop, \
     ucs_config_help_generic, ucs_config_doc_nop, syntax}

/** The types of settings. The functions above say what each one stores. */
#define UCS_CONFIG_TYPE_INT UCS_CONFIG_PLAIN_(int, int, int, "a whole number")
#define UCS_CONFIG_TYPE_UINT UCS_CONFIG_PLAIN_(uint, uint, uint, "a whole number from 0, or inf")
#define UCS_CONFIG_TYPE_ULONG UCS_CONFIG_PLAIN_(ulong, ulong, ulong, "a whole number from 0")
#define UCS_CONFIG_TYPE_ULUNITS \
    UCS_CONFIG_PLAIN_(ulunits, ulunits, ulong, "a whole number from 0, inf or auto")
#define UCS_CONFIG_TYPE_MEMUNITS \
    UCS_CONFIG_PLAIN_(memunits, memunits, ulong, "a size in bytes, with K, M, G or T if you like, inf or auto")
#define UCS_CONFIG_TYPE_BOOL UCS_CONFIG_PLAIN_(bool, bool, int, "y or n")
#define UCS_CONFIG_TYPE_TERNARY UCS_CONFIG_PLAIN_(ternary, ternary_auto, int, "y, n or try")
#define UCS_CONFIG_TYPE_TERNARY_AUTO UCS_CONFIG_PLAIN_(ternary_auto, ternary_auto, int, "y, n, try or auto")
#define UCS_CONFIG_TYPE_ON_OFF_AUTO UCS_CONFIG_PLAIN_(on_off_auto, on_off_auto, int, "on, off or auto")
#define UCS_CONFIG_TYPE_STRING UCS_CONFIG_PARSER_(string, ucs_config_sprintf_string, string, string, generic, "text")
#define UCS_CONFIG_TYPE_ENUM(names) UCS_CONFIG_PARSER_(enum, ucs_config_sprintf_enum, uint, nop, enum, names)
#define UCS_CONFIG_TYPE_BITMAP(names) UCS_CONFIG_PARSER_(bitmap, ucs_config_sprintf_bitmap, ulong, nop, bitmap, names)
#define UCS_CONFIG_TYPE_TABLE(fields) UCS_CONFIG_PARSER_(table, NULL, table, table, table, fields)
#define UCS_CONFIG_TYPE_LOG_COMP \
    UCS_CONFIG_PARSER_(enum, ucs_config_sprintf_enum, log_comp, nop, enum, ucs_log_level_names)
#define UCS_CONFIG_TYPE_ALLOW_LIST \
    UCS_CONFIG_PARSER_(allow_list, ucs_config_sprintf_allow_list, allow_list, allow_list, allow_list, \
                       &ucs_config_array_string)
#define UCS_CONFIG_TYPE_ARRAY(item) \
    UCS_CONFIG_PARSER_(array, ucs_config_sprintf_array, array, array, array, &ucs_config_array_##item)
#define UCS_CONFIG_TYPE_STRING_ARRAY UCS_CONFIG_TYPE_ARRAY(string)

/** Makes `item` a name that `UCS_CONFIG_TYPE_ARRAY` takes, from the size and the type of an item. */
#define UCS_CONFIG_DEFINE_ARRAY(item, size, ...) ucs_config_array_t ucs_config_array_##item = {size, __VA_ARGS__};
#define UCS_CONFIG_DECLARE_ARRAY(item) extern ucs_config_array_t ucs_config_array_##item;

/** Defines the entry of a table whose values are a `type`, and names that entry. */
#define UCS_CONFIG_DECLARE_TABLE(fields, title, prefix, type) \
    static ucs_config_global_list_entry_t fields##_config_entry = {title, prefix, fields, sizeof(type), {0, 0}, 0};
#define UCS_CONFIG_GET_TABLE(fields) (&fields##_config_entry)

/** Keeps an entry in one of the caller's lists for as long as its library is loaded. */
#define UCS_CONFIG_REGISTER_TABLE_ENTRY(entry, entries) \
    UCS_STATIC_INIT { ucs_list_add_tail(entries, &(entry)->list); } \
    UCS_STATIC_CLEANUP { ucs_list_del(&(entry)->list); }
#define UCS_CONFIG_REGISTER_TABLE(fields, title, prefix, type, entries) \
    UCS_CONFIG_DECLARE_TABLE(fields, title, prefix, type) \
    UCS_CONFIG_REGISTER_TABLE_ENTRY(UCS_CONFIG_GET_TABLE(fields), entries)

#endif
