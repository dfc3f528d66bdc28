//! Settings.

use std::ffi::c_char;
use std::path::Path;

use libc::FILE;
use ucx_abi::*;
use ucx_core::config::{Config, Style};
use ucx_plugin_api::fail;
use ucx_plugin_api::settings::{Auto, Size, Syntax};

use super::present;
use crate::ffi::{guard, print, report, text};

/// Sizes that have no effect here. Programs still count on the C original's refusal of a bad one.
const INERT_SIZES: [&str; 5] =
    ["SEG_SIZE", "RKEY_PTR_SEG_SIZE", "BCOPY_THRESH", "TM_THRESH", "TM_MAX_BB_SIZE"];

/// Reads the settings from the `ucx.conf` files and the environment. With `env_prefix`, `PREFIX_UCX_X`
/// overrides `UCX_X`; `filename` overrides the other files. Both may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_read(
    env_prefix: *const c_char,
    filename: *const c_char,
    config: *mut *mut ucp_config_t,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(config, "place for the settings")?;
        let [prefix, file] =
            [env_prefix, filename].map(|given| text(given).filter(|given| !given.is_empty()));
        let read = Config::load_with(prefix.as_deref(), file.as_deref().map(Path::new))?;
        config.write(Box::into_raw(Box::new(read)).cast());
        Ok(())
    })
}

/// Frees settings. Contexts that were made from them keep their own copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_release(config: *mut ucp_config_t) {
    if !config.is_null() {
        // SAFETY: the API's contract.
        drop(unsafe { Box::from_raw(config.cast::<Config>()) });
    }
}

/// Changes one setting, named without its `UCX_`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_modify(
    config: *mut ucp_config_t,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the API's contract.
    report(|| match unsafe { (config.cast::<Config>().as_mut(), text(name), text(value)) } {
        (_, Some(name), Some(value))
            if INERT_SIZES.contains(&&*name) && Auto::<Size>::parse(value.trim()).is_none() =>
        {
            fail!(INVALID_PARAM, "UCX_{name} must be {}, not {value:?}", Auto::<Size>::describe())
        }
        (Some(config), Some(name), Some(value)) => config.set(&name, &value),
        _ => fail!(INVALID_PARAM, "ucp_config_modify needs settings, a name and a value"),
    })
}

/// Writes the settings as the lines of a `ucx.conf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_config_print(
    config: *const ucp_config_t,
    stream: *mut FILE,
    title: *const c_char,
    flags: ucs_config_print_flags_t,
) {
    // SAFETY: the API's contract.
    guard((), || unsafe {
        if let Some(title) = text(title).filter(|_| flags & UCS_CONFIG_PRINT_HEADER != 0) {
            print(stream, format_args!("\n#\n# {title}\n#\n\n"));
        }
        if let Some(config) =
            config.cast::<Config>().as_ref().filter(|_| flags & UCS_CONFIG_PRINT_CONFIG != 0)
        {
            let help = flags & UCS_CONFIG_PRINT_DOC != 0;
            let comment_out_defaults = flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT != 0;
            print(stream, config.listing(Style { help, comment_out_defaults, origins: false }));
        }
    });
}
