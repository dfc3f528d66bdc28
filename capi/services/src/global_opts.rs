//! The settings of the whole process, as C programs reach them.

use std::ffi::c_char;
use std::sync::atomic::{AtomicU32, Ordering};

use ucx_abi::*;
use ucx_core::config::{Config, Inert};
use ucx_core::logging;
use ucx_plugin_api::log::{self, Level};

use crate::ffi::{report, text};
use crate::log::own_component;

#[repr(C)]
pub struct GlobalOpts {
    log_component: ucs_log_component_config_t,
    /// The logging macros of the C original read this far, and zeros turn their extras off.
    unused: [usize; 8],
}

/// The level that the logging macros test. It lets all through until the first line has read the settings.
#[unsafe(no_mangle)]
pub static mut ucs_global_opts: GlobalOpts =
    GlobalOpts { log_component: own_component(UCS_LOG_LEVEL_TRACE_POLL), unused: [0; 8] };

pub(crate) fn log_component() -> *const ucs_log_component_config_t {
    (&raw const ucs_global_opts).cast()
}

/// The level of the core's log, which the macros go by from now on.
pub(crate) fn log_level() -> ucs_log_level_t {
    let level = match log::threshold() {
        // The core has one level for all kinds of trace.
        trace if trace == Level::Trace as u8 => UCS_LOG_LEVEL_TRACE_POLL,
        level => level.into(),
    };
    // SAFETY: the level comes first in a static, and only this line writes it.
    unsafe { AtomicU32::from_ptr((&raw mut ucs_global_opts).cast()) }.store(level, Ordering::Relaxed);
    level
}

/// Sets `LOG_LEVEL` or `LOG_FILE` for the whole process. A setting that has no effect here is accepted, and
/// any other gives `UCS_ERR_NO_ELEM`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_global_opts_set_value(name: *const c_char, value: *const c_char) -> Status {
    // SAFETY: the API's contract.
    let (Some(name), Some(value)) = (unsafe { (text(name), text(value)) }) else {
        return Status::INVALID_PARAM;
    };
    match &*name {
        "LOG_LEVEL" | "LOG_FILE" => report(|| {
            let config = Config::load()?.with(&name, &value)?;
            if name == "LOG_LEVEL" {
                logging::pin_level(config.log_level);
            }
            logging::init(&config);
            log_level();
            Ok(())
        }),
        _ if Inert::find(&name).is_some() => Status::OK,
        _ => Status::NO_ELEM,
    }
}
