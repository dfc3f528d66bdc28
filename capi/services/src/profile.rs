//! Marks that other libraries put into the process's one profile.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_uint};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicI16, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use ucx_abi::*;
use ucx_core::config::Config;
use ucx_core::profile;
use ucx_plugin_api::fail;

use crate::ffi::{guard, report, text};

/// Copies, as the library of a mark may be unloaded before the profile is written. A mark keeps its index
/// plus one.
static NAMES: RwLock<Vec<&'static str>> = RwLock::new(Vec::new());
/// Any thread may end a request.
static REQUESTS: Mutex<BTreeMap<u64, (&'static str, Instant)>> = Mutex::new(BTreeMap::new());

thread_local!(static SCOPES: RefCell<Vec<Instant>> = const { RefCell::new(Vec::new()) });

/// Starts the process's profile, unless `mode` is 0 or it has started. The arguments stand for
/// `UCX_PROFILE_MODE`, `UCX_PROFILE_FILE` and `UCX_PROFILE_LOG_SIZE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_profile_init(
    mode: c_uint,
    file: *const c_char,
    log_size: usize,
    context: *mut *mut ucs_profile_context_t,
) -> Status {
    report(|| {
        // SAFETY: the API's contract.
        let (Some(context), file) = (unsafe { (context.as_mut(), text(file)) }) else {
            fail!(INVALID_PARAM, "ucs_profile_init needs a place for the context");
        };
        *context = ptr::null_mut();
        if mode != 0 {
            let mode = if mode & 1 << UCS_PROFILE_MODE_LOG != 0 { "log" } else { "accum" };
            let mut config = Config::default().with("PROFILE_MODE", mode)?;
            config.set("PROFILE_LOG_SIZE", &log_size.to_string())?;
            if let Some(file) = file.filter(|file| !file.is_empty()) {
                config.set("PROFILE_FILE", &file)?;
            }
            profile::init(&config);
            *context = NonNull::dangling().as_ptr();
        }
        Ok(())
    })
}

/// Ends the use of a context. The profile is written when the process exits.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_profile_cleanup(_context: *mut ucs_profile_context_t) {}

/// The name that a mark gave first, or `None` if there are too many.
fn name_of(mark: &AtomicI16, given: impl FnOnce() -> String) -> Option<&'static str> {
    if let Ok(number @ 1..) = usize::try_from(mark.load(Ordering::Acquire)) {
        return NAMES.read().get(number - 1).copied();
    }
    let mut names = NAMES.write();
    let number = i16::try_from(names.len() + 1).ok()?;
    // The file has lines, and tabs between their fields.
    names.push(given().replace(char::is_control, " ").leak());
    mark.store(number, Ordering::Release);
    names.last().copied()
}

/// Records that the program has passed a mark. `request` tells requests apart.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_profile_record(
    context: *mut ucs_profile_context_t,
    kind: ucs_profile_type_t,
    name: *const c_char,
    _value: u32,
    request: u64,
    _file: *const c_char,
    _line: c_int,
    _function: *const c_char,
    mark: *mut ucs_profile_loc_id_t,
) {
    // SAFETY: the API's contract: the mark is a static.
    let (mark, given) = unsafe { (AtomicI16::from_ptr(mark), || text(name).unwrap_or_default().into()) };
    if context.is_null() {
        return mark.store(UCS_PROFILE_LOC_ID_DISABLED, Ordering::Relaxed);
    }
    guard(None, || {
        let (name, now) = (name_of(mark, given)?, Instant::now());
        match kind {
            UCS_PROFILE_TYPE_SCOPE_BEGIN => SCOPES.try_with(|scopes| scopes.borrow_mut().push(now)).ok()?,
            UCS_PROFILE_TYPE_SCOPE_END => {
                profile::record(name, SCOPES.try_with(|scopes| scopes.borrow_mut().pop()).ok()??)
            }
            UCS_PROFILE_TYPE_REQUEST_NEW => _ = REQUESTS.lock().insert(request, (name, now)),
            UCS_PROFILE_TYPE_REQUEST_FREE => {
                let (name, began) = REQUESTS.lock().remove(&request)?;
                profile::record(name, began);
            }
            _ => profile::record(name, now),
        }
        Some(())
    });
}
