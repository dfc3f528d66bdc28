//! The library and its contexts.

use std::ffi::{c_char, c_uint};
use std::fmt::Write;
use std::sync::Arc;

use foldhash::HashMap;
use libc::FILE;
use parking_lot::Mutex;
use ucx_abi::*;
use ucx_core::config::Config;
use ucx_core::raw::{self, ContextOptions, Request, RequestExtension};
use ucx_plugin_api::fail;

use super::gpu::MemoryTypes;
use super::memory::Memory;
use super::{device, present, required};
use crate::ffi::{fixed_text, guard, print, report, text};
use crate::{answer, field};

pub struct Context {
    pub core: Arc<raw::Context>,
    pub features: u64,
    pub memory_types: MemoryTypes,
    /// By handle, so that a stale or uninitialised one is an error.
    pub regions: Mutex<HashMap<usize, Box<Memory>>>,
    name: String,
    is_shared: bool,
}

/// Tells the release, which follows the level of the API.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_version(major: *mut c_uint, minor: *mut c_uint, release: *mut c_uint) {
    let parts =
        [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    for (place, part) in [major, minor, release].into_iter().zip(parts) {
        // SAFETY: the API's contract.
        unsafe { place.write(part.parse().unwrap_or_default()) };
    }
}

/// Returns the release as text, such as "1.22.0".
#[unsafe(no_mangle)]
pub extern "C" fn ucp_get_version_string() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Tells what the library can do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_lib_query(attr: *mut ucp_lib_attr_t) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(attr, "place for the attributes")?;
        answer!(attr, UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL, max_thread_level = UCS_THREAD_MODE_MULTI);
        Ok(())
    })
}

/// Makes a context. Programs call `ucp_init`, which passes the level of their headers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_init_version(
    api_major: c_uint,
    api_minor: c_uint,
    params: *const ucp_params_t,
    config: *const ucp_config_t,
    context: *mut ucp_context_h,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        present(params, "struct of parameters").and(present(context, "place for the context"))?;
        if api_major != UCP_API_MAJOR {
            fail!(
                UNSUPPORTED,
                "the program was built for UCP {api_major}.{api_minor}; this is {UCP_API_MAJOR}.{UCP_API_MINOR}"
            );
        }
        let Some(features) = field!(params, UCP_PARAM_FIELD_FEATURES, features) else {
            fail!(INVALID_PARAM, "ucp_init needs UCP_PARAM_FIELD_FEATURES");
        };
        let options = ContextOptions {
            requests: RequestExtension {
                size: field!(params, UCP_PARAM_FIELD_REQUEST_SIZE, request_size).unwrap_or(0),
                init: field!(params, UCP_PARAM_FIELD_REQUEST_INIT, request_init).flatten(),
                cleanup: field!(params, UCP_PARAM_FIELD_REQUEST_CLEANUP, request_cleanup).flatten(),
            },
            expected_endpoints: field!(params, UCP_PARAM_FIELD_ESTIMATED_NUM_EPS, estimated_num_eps)
                .unwrap_or(1),
        };
        let mut config = config.cast::<Config>().as_ref().cloned().map_or_else(Config::load, Ok)?;
        let local_id = field!(params, UCP_PARAM_FIELD_NODE_LOCAL_ID, node_local_id);
        if let Some(id) = local_id.filter(|_| config.node_local_id.is_none()) {
            config.set("NODE_LOCAL_ID", &id.to_string())?;
        }
        let core = raw::Context::new(&config, options)?;
        let name = field!(params, UCP_PARAM_FIELD_NAME, name).and_then(|name| text(name));
        let made = Context {
            name: name.map_or_else(|| format!("{core:p}"), String::from),
            is_shared: field!(params, UCP_PARAM_FIELD_MT_WORKERS_SHARED, mt_workers_shared)
                .is_some_and(|shared| shared != 0),
            regions: Mutex::default(),
            memory_types: MemoryTypes::of_level(api_minor),
            features,
            core,
        };
        context.write(Box::into_raw(Box::new(made)).cast());
        Ok(())
    })
}

/// Frees a context and unmaps its memory. Its workers must have been destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_cleanup(context: ucp_context_h) {
    if !context.is_null() {
        // SAFETY: the API's contract.
        guard((), || drop(unsafe { Box::from_raw(context.cast::<Context>()) }));
    }
}

/// Fills the fields of `attr` that its mask names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_context_query(context: ucp_context_h, attr: *mut ucp_context_attr_t) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let context: &Context = required(context, "context")?;
        present(attr, "place for the attributes")?;
        let threads = if context.is_shared { UCS_THREAD_MODE_MULTI } else { UCS_THREAD_MODE_SINGLE };
        answer!(attr, UCP_ATTR_FIELD_REQUEST_SIZE, request_size = Request::SIZE);
        answer!(attr, UCP_ATTR_FIELD_THREAD_MODE, thread_mode = threads);
        let kinds = context.core.plugins().memory_kinds().fold(0, |bits, kind| bits | 1 << kind as u8);
        answer!(attr, UCP_ATTR_FIELD_MEMORY_TYPES, memory_types = kinds);
        answer!(attr, UCP_ATTR_FIELD_NAME, name = fixed_text(&context.name));
        answer!(attr, UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE, device_counter_size = device::COUNTER_SIZE);
        Ok(())
    })
}

/// Lists the context's transports and devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_context_print_info(context: ucp_context_h, stream: *mut FILE) {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let context: &Context = required(context, "context")?;
        let mut lines = format!("#\n# UCP context {}\n#\n", context.name);
        let devices = context.core.devices().map(|device| (&*device.transport, &*device.name));
        let gpus = context.core.plugins().gpu_transports().map(|transport| (transport, "gpu"));
        for (index, (transport, name)) in devices.chain(gpus).enumerate() {
            // Open MPI reads these lines to decide whether to use UCX.
            let _ = writeln!(
                lines,
                "#      resource {index:<2} :  md {index:<2} dev {index:<2} flags -- {transport}/{name}"
            );
        }
        print(stream, lines + "#\n");
        Ok(())
    });
}
