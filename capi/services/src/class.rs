//! What the macros of `class.h` call.

use std::ffi::{c_int, c_void};
use std::{iter, ptr};

use ucx_abi::*;

use crate::ffi::Constant;

/// The root of all classes.
#[unsafe(no_mangle)]
pub static void_class: Constant<ucs_class_t> = Constant(ucs_class {
    name: c"void".as_ptr(),
    size: 0,
    superclass: ptr::null_mut(),
    init: None,
    cleanup: None,
});

/// Runs the destructors of an object, from its own class to the root. Unless `constructed` is -1, only that
/// many classes take part, counted from the root.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_class_call_cleanup_chain(
    of: *mut ucs_class_t,
    object: *mut c_void,
    constructed: c_int,
) {
    // SAFETY: classes are statics, and each destructor takes an object of its subclasses.
    unsafe {
        let lineage = iter::successors(of.as_ref(), |class| class.superclass.as_ref());
        let unbuilt =
            usize::try_from(constructed).map_or(0, |built| lineage.clone().count().saturating_sub(built));
        lineage.skip(unbuilt).filter_map(|class| class.cleanup).for_each(|destroy| destroy(object));
    }
}

/// Allocates room for an object, or returns NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_class_malloc(of: *mut ucs_class_t) -> *mut c_void {
    // SAFETY: the API's contract.
    unsafe { of.as_ref().map_or(ptr::null_mut(), |class| libc::malloc(class.size)) }
}

/// Frees that room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_class_free(object: *mut c_void) {
    // SAFETY: the API's contract.
    unsafe { libc::free(object) }
}

/// Logs an error if a constructor has failed and still gave an object.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_class_check_new_func_result(status: Status, object: *mut c_void) {
    if status != Status::OK && !object.is_null() {
        complain!(Error, "a constructor gave the object {object:p} although it failed: {status}");
    }
}
