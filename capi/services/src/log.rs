//! The stack of log handlers, through which the library's own lines pass too.

use std::ffi::{CStr, c_char, c_uint};
use std::io::{self, Write};

use parking_lot::Mutex;
use ucx_abi::*;
use ucx_core::logging;
use ucx_plugin_api::log::Level;

use crate::ffi::guard;
use crate::global_opts;
use crate::variadic::{READABLE, Values, formatted, literal};

/// The last one gets a line first. Unset while there is only the default handler.
static HANDLERS: Mutex<Option<Vec<ucs_log_func_t>>> = Mutex::new(None);

pub(crate) const fn own_component(log_level: ucs_log_level_t) -> ucs_log_component_config_t {
    let mut name = [0; 16];
    (name[0], name[1], name[2]) = (b'U' as c_char, b'C' as c_char, b'X' as c_char);
    ucs_log_component_config_t { log_level, name, file_filter: c"*".as_ptr() }
}

/// A copy, so that a handler may log, push and pop.
fn handlers() -> Vec<ucs_log_func_t> {
    HANDLERS.lock().clone().unwrap_or_else(|| vec![Some(ucs_log_default_handler)])
}

fn change_handlers(change: impl FnOnce(&mut Vec<ucs_log_func_t>)) {
    change(HANDLERS.lock().get_or_insert_with(|| vec![Some(ucs_log_default_handler)]));
    logging::divert(|level, line| {
        let log_level = global_opts::log_level().max(level as ucs_log_level_t);
        let component = own_component(log_level);
        let source = Source { file: c"libucp".as_ptr(), line: 0, function: c"".as_ptr() };
        // SAFETY: the format takes no values.
        unsafe {
            source.offer(level as ucs_log_level_t, &component, literal(line).as_ptr(), Values::default())
        };
    });
}

struct Source {
    file: *const c_char,
    line: c_uint,
    function: *const c_char,
}

impl Source {
    /// # Safety
    /// The pointers are valid, and the format matches the values.
    unsafe fn offer(
        &self,
        level: ucs_log_level_t,
        component: *const ucs_log_component_config_t,
        format: *const c_char,
        values: Values,
    ) {
        let [file, function, format] = [self.file, self.function, format]
            .map(|given| if given.is_null() { c"".as_ptr() } else { given });
        for handler in handlers().into_iter().rev().flatten() {
            let mut values = values;
            // SAFETY: the caller's promise, and that of whoever pushed the handler.
            let verdict =
                unsafe { handler(file, self.line, function, level, component, format, values.as_list()) };
            if verdict == UCS_LOG_FUNC_RC_STOP {
                break;
            }
        }
    }

    /// # Safety
    /// The pointers are null or valid, and the format matches the values.
    unsafe fn dispatch(
        &self,
        level: ucs_log_level_t,
        mut component: *const ucs_log_component_config_t,
        format: *const c_char,
        values: Values,
    ) {
        logging::ensure();
        let own_level = global_opts::log_level();
        // The macros let a line through before the level has been read.
        if component == global_opts::log_component() && level > own_level && level != UCS_LOG_LEVEL_PRINT {
            return;
        }
        let unnamed = own_component(level);
        if component.is_null() {
            component = &unnamed;
        }
        // SAFETY: the caller's promise.
        unsafe {
            let text = (!READABLE).then(|| literal(&values.format(format)));
            self.offer(level, component, text.as_deref().map_or(format, CStr::as_ptr), values);
        }
    }
}

variadic! {
    /// Gives the handlers a line that is formatted as by `printf`. The caller has checked the level.
    /// `component` may be NULL.
    fn ucs_log_dispatch(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        component: *mut ucs_log_component_config_t,
        format: *const c_char,
        ...
    ) {
        // SAFETY: the API's contract.
        |values| guard((), || unsafe { Source { file, line, function }.dispatch(level, component, format, values) })
    }
}

/// Writes a line to the log, if its component's level allows. This handler is at the bottom of the stack.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_log_default_handler(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: ucs_log_level_t,
    component: *const ucs_log_component_config_t,
    format: *const c_char,
    values: va_list,
) -> ucs_log_func_rc_t {
    let severity = match level {
        UCS_LOG_LEVEL_FATAL => Level::Fatal,
        UCS_LOG_LEVEL_ERROR => Level::Error,
        UCS_LOG_LEVEL_WARN => Level::Warn,
        UCS_LOG_LEVEL_DIAG => Level::Diag,
        UCS_LOG_LEVEL_INFO | UCS_LOG_LEVEL_PRINT => Level::Info,
        UCS_LOG_LEVEL_DEBUG => Level::Debug,
        _ => Level::Trace,
    };
    // SAFETY: the API's contract.
    let (component, line) = unsafe { (component.as_ref(), formatted(format, values)) };
    if level == UCS_LOG_LEVEL_PRINT || component.is_none_or(|component| level <= component.log_level) {
        // A name may fill its array.
        let name = component.iter().flat_map(|component| component.name.map(|byte| byte.to_ne_bytes()[0]));
        let name: Vec<u8> = name.take_while(|&byte| byte != 0).collect();
        let is_guest = !name.is_empty() && name != b"UCX";
        let name = if is_guest { format!("{}: ", name.escape_ascii()) } else { String::new() };
        let write = if is_guest { logging::write_for_program } else { logging::write };
        guard((), || write(severity, &(name + line.trim_end_matches('\n'))));
    }
    UCS_LOG_FUNC_RC_CONTINUE
}

/// Puts a handler on top of the stack, where it gets each line first.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_push_handler(handler: ucs_log_func_t) {
    change_handlers(|handlers| handlers.push(handler));
}

/// Takes the top handler off the stack, even if it is the default one.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_pop_handler() {
    change_handlers(|handlers| _ = handlers.pop());
}

/// Counts the handlers, with the default one.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_num_handlers() -> c_uint {
    handlers().len() as c_uint
}

/// Writes out what the log still holds.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_flush() {
    // The other destinations have no buffer.
    let _ = io::stdout().flush();
}

/// Tells how much room a caller should take for the text of a line. The log itself has no limit.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_get_buffer_size() -> usize {
    1024
}

pub(crate) fn last_words(words: &str) {
    let line = format!("[{}:{}] {words}\n", logging::host_name(), std::process::id());
    let _ = io::stderr().write_all(line.as_bytes());
}

variadic! {
    /// Writes a line straight to standard error, past the handlers, for a caller that is about to abort.
    fn ucs_log_fatal_error(format: *const c_char, ...) {
        // SAFETY: the API's contract.
        |values| last_words(&unsafe { values.format(format) })
    }
}
