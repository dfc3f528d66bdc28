/* Calls the parser as libraries built against 1.13 and 1.16 do, with the rows of their time. */
#include <stddef.h>

int ucs_config_parser_fill_opts(), ucs_config_sscanf_int(), ucs_config_sprintf_int(), ucs_config_clone_int();
void ucs_config_release_nop(), ucs_config_help_generic();

static const char help[] = "A number. This text is read as a row, as are the constants that follow a shorter one, "
                           "so it is as long as one.";
static const void *rows[3][10] = {{"A", "1", help, NULL, ucs_config_sscanf_int, ucs_config_sprintf_int,
                                   ucs_config_clone_int, ucs_config_release_nop, ucs_config_help_generic, "integer"}};

int main(void)
{
    const void *entry[7] = {"Guest", NULL, rows};
    int value, unsupported = 0;

    unsupported += (signed char)ucs_config_parser_fill_opts(&value, entry, "UCC_", 0) == -22;
    unsupported += (signed char)ucs_config_parser_fill_opts(&value, rows, "UCC_", NULL, 0) == -22;
    return unsupported != 2;
}
