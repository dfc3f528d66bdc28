//! The parser of other libraries' settings. A table names the functions of each setting's type, which are
//! ours or the library's own.

mod lists;
mod scalars;
mod table;
mod value;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use libc::FILE;
use ucx_abi::*;
use ucx_plugin_api::{Result, fail};

use self::table::{Setting, Table};
use crate::ffi::{copy_text, guard, print, report, text};

/// The bytes of a string; none for a null pointer.
unsafe fn bytes<'a>(string: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's pointer is null or a string.
    unsafe { string.as_ref().map_or(&[], |first| CStr::from_ptr(first).to_bytes()) }
}

/// Before 1.17 a row had no `doc`, and before 1.15 a row stood in place of the entry. Something other than
/// a function of ours is then found there.
unsafe fn has_our_layout(entry: &ucs_config_global_list_entry_t) -> bool {
    // SAFETY: `table` points to a row, or else to a help text amid other constants.
    let first = (!entry.table.is_null()).then(|| unsafe { entry.table.read_unaligned() });
    let doc = first.filter(|first| !first.name.is_null()).and_then(|first| first.parser.doc);
    doc.is_none_or(|doc| ptr::fn_addr_eq(doc, ucs_config_doc_nop as extern "C" fn(_, _)))
}

fn read_environment(table: &Table, prefix: &str, ignore_errors: bool) -> Result<()> {
    let general = prefix.trim_end_matches('_').rfind('_').map(|end| &prefix[end + 1..]);
    for prefix in general.into_iter().chain([prefix]) {
        for setting in table.settings() {
            match setting.variable(prefix).map(|(name, value)| setting.set(&name, value.as_bytes())) {
                Some(Err(error)) if ignore_errors => complain!(Warn, "{error}; it is ignored"),
                Some(Err(error)) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Fills a table's struct from its defaults, the `ucx.conf` files and the environment. With the prefix `A_B_`,
/// `A_B_X` overrides `B_X`. After an error there is nothing to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_fill_opts(
    values: *mut c_void,
    entry: *mut ucs_config_global_list_entry_t,
    env_prefix: *const c_char,
    ignore_errors: c_int,
) -> Status {
    // SAFETY: the API's contract, and the defaults come first.
    report(|| unsafe {
        let (Some(given), Some(prefix), false) = (entry.as_ref(), text(env_prefix), values.is_null()) else {
            fail!(INVALID_PARAM, "ucs_config_parser_fill_opts needs a struct, a table and a prefix");
        };
        if !has_our_layout(given) {
            fail!(UNSUPPORTED, "the library that reads {prefix}* must be built against UCX 1.17 or later");
        }
        let table = Table::new(given.table, values, given.prefix);
        table.fill_defaults()?;
        read_environment(&table, &prefix, ignore_errors != 0).inspect_err(|_| table.release())?;
        (*entry).flags |= UCS_CONFIG_TABLE_FLAG_LOADED as u8;
        Ok(())
    })
}

/// Changes each setting whose name fits a glob. `prefix`, which may be NULL, counts as the start of the names.
/// Returns `UCS_ERR_NO_ELEM` if there is none. A setting keeps its value if the new one is not valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_set_value(
    values: *mut c_void,
    fields: *mut ucs_config_field_t,
    prefix: *const c_char,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    let mut found = true;
    let status = report(|| {
        if values.is_null() || name.is_null() || value.is_null() {
            fail!(INVALID_PARAM, "ucs_config_parser_set_value needs a struct, a name and a value");
        }
        // SAFETY: the API's contract.
        found = unsafe { Table::new(fields, values, prefix).set(bytes(name), bytes(value)) }?;
        Ok(())
    });
    if found { status } else { Status::NO_ELEM }
}

/// Spells the value of a setting, or returns `UCS_ERR_NO_ELEM`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_get_value(
    values: *mut c_void,
    fields: *mut ucs_config_field_t,
    name: *const c_char,
    room: *mut c_char,
    size: usize,
) -> Status {
    // SAFETY: the API's contract.
    unsafe {
        let Some(name) = text(name).filter(|_| !values.is_null() && (!room.is_null() || size == 0)) else {
            return Status::INVALID_PARAM;
        };
        let table = Table::new(fields, values, ptr::null());
        let Some(setting) = table.settings().find(|setting| setting.names("").contains(&name.to_string()))
        else {
            return Status::NO_ELEM;
        };
        copy_text(setting.value.spell(), room, size);
    }
    Status::OK
}

/// Copies the settings into a struct that holds none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_clone_opts(
    values: *const c_void,
    copy: *mut c_void,
    fields: *mut ucs_config_field_t,
) -> Status {
    // SAFETY: the API's contract.
    unsafe { Table::new(fields, values, ptr::null()).copy_to(&Table::new(fields, copy, ptr::null())) }
}

/// Frees what the settings hold, but not their struct.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_release_opts(
    values: *mut c_void,
    fields: *mut ucs_config_field_t,
) {
    // SAFETY: the API's contract.
    unsafe { Table::new(fields, values, ptr::null()) }.release();
}

fn listed(setting: &Setting, prefix: &str, flags: ucs_config_print_flags_t) -> String {
    let names = setting.names(prefix);
    let is_muted = flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT != 0 && setting.variable(prefix).is_none();
    let line = format!("{}{}={}\n", if is_muted { "# " } else { "" }, names[0], setting.value.spell());
    if flags & UCS_CONFIG_PRINT_DOC == 0 {
        return line;
    }
    let help: String = setting.help.lines().map(|line| format!("# {line}\n")).collect();
    let general =
        if names.len() > 1 { format!("# inherits:  {}\n", names[1..].join(", ")) } else { String::new() };
    format!("#\n{help}#\n# syntax:    {}\n{general}#\n{line}\n", setting.value.syntax())
}

/// Writes the settings as `NAME=value` lines. `filter` is not read, as programs that were built against 1.18
/// do not pass it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_print_opts(
    stream: *mut FILE,
    title: *const c_char,
    values: *const c_void,
    fields: *mut ucs_config_field_t,
    table_prefix: *const c_char,
    env_prefix: *const c_char,
    flags: ucs_config_print_flags_t,
    _filter: *const c_char,
) {
    // SAFETY: the API's contract.
    guard((), || unsafe {
        if let Some(title) = text(title).filter(|_| flags & UCS_CONFIG_PRINT_HEADER != 0) {
            print(stream, format_args!("#\n# {title}\n#\n\n"));
        }
        if flags & UCS_CONFIG_PRINT_CONFIG != 0 && !values.is_null() {
            let (table, prefix) =
                (Table::new(fields, values, table_prefix), text(env_prefix).unwrap_or_default());
            let shown = table
                .settings()
                .filter(|setting| !setting.is_alias() || flags & UCS_CONFIG_PRINT_HIDDEN != 0);
            shown.for_each(|setting| print(stream, listed(setting, &prefix, flags)));
        }
    });
}

/// Changes settings of a table from a list such as `A=1;B=2`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_table(
    spelled: *const c_char,
    values: *mut c_void,
    fields: *const c_void,
) -> c_int {
    // SAFETY: the API's contract.
    let (list, table) =
        unsafe { (text(spelled).unwrap_or_default(), Table::new(fields.cast(), values, ptr::null())) };
    let apply = |item: &str| match item.split_once('=') {
        Some((name, value)) if table.set(name.as_bytes(), value.as_bytes())? => Ok(()),
        _ => fail!(INVALID_PARAM, "{item:?} in {list:?} is not NAME=value for a setting of the table"),
    };
    (report(|| list.split(';').filter(|item| !item.is_empty()).try_for_each(apply)) == Status::OK).into()
}

/// Copies a table's settings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_table(
    values: *const c_void,
    copy: *mut c_void,
    fields: *const c_void,
) -> Status {
    // SAFETY: the API's contract.
    unsafe { ucs_config_parser_clone_opts(values, copy, fields.cast_mut().cast()) }
}

/// Frees what a table's settings hold.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_table(values: *mut c_void, fields: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { ucs_config_parser_release_opts(values, fields.cast_mut().cast()) }
}

/// Describes the syntax of a table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_table(room: *mut c_char, size: usize, _fields: *const c_void) {
    // SAFETY: the API's contract.
    unsafe { copy_text("NAME=value, with semicolons between several", room, size) }
}

/// Adds nothing to a setting's help.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_config_doc_nop(_text: *mut ucs_string_buffer_t, _arg: *const c_void) {}
