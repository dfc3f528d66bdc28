//! Internals of the C original that libucc binds when it is loaded. Open MPI 5 links libucc whether or not
//! it uses it. The first of them that libucc calls fails, and it reports that it cannot start.

use std::ffi::{c_int, c_void};
use std::ptr;

use ucx_abi::Status;

not_built! {
    /// Not built: returns `UCS_ERR_UNSUPPORTED`.
    [
        ucs_config_clone_allow_list, ucs_config_clone_array, ucs_config_clone_int, ucs_config_clone_log_comp,
        ucs_config_clone_string, ucs_config_clone_table, ucs_config_clone_uint, ucs_config_clone_ulong,
        ucs_config_parser_fill_opts, ucs_config_parser_set_value, ucs_mpool_hugetlb_malloc, ucs_mpool_init,
        ucs_profile_init,
    ] -> Status { Status::UNSUPPORTED }

    /// Not built: returns 0, for failure.
    [
        ucs_config_sprintf_allow_list, ucs_config_sprintf_array, ucs_config_sprintf_bitmap,
        ucs_config_sprintf_bool, ucs_config_sprintf_enum, ucs_config_sprintf_memunits,
        ucs_config_sprintf_string, ucs_config_sprintf_uint, ucs_config_sprintf_ulong,
        ucs_config_sprintf_ulunits, ucs_config_sscanf_allow_list, ucs_config_sscanf_array,
        ucs_config_sscanf_bitmap, ucs_config_sscanf_bool, ucs_config_sscanf_enum, ucs_config_sscanf_memunits,
        ucs_config_sscanf_string, ucs_config_sscanf_table, ucs_config_sscanf_uint, ucs_config_sscanf_ulong,
        ucs_config_sscanf_ulunits,
    ] -> c_int { 0 }

    /// Not built: returns NULL.
    [ucs_mpool_get] -> *mut c_void { ptr::null_mut() }

    /// Not built: does nothing.
    [
        ucs_config_doc_nop, ucs_config_help_allow_list, ucs_config_help_array, ucs_config_help_bitmap,
        ucs_config_help_enum, ucs_config_help_generic, ucs_config_help_table, ucs_config_parser_print_opts,
        ucs_config_parser_release_opts, ucs_config_release_allow_list, ucs_config_release_array,
        ucs_config_release_nop, ucs_config_release_string, ucs_config_release_table, ucs_mpool_cleanup,
        ucs_mpool_hugetlb_free, ucs_mpool_params_reset, ucs_mpool_put, ucs_profile_cleanup,
    ] -> () {}
}

/// Not built: zeros, which only the settings parser would read.
#[unsafe(no_mangle)]
pub static ucs_config_array_string: [usize; 8] = [0; 8];

/// Not built: zeros; the root of libucc's classes, which it knows by its address.
#[unsafe(no_mangle)]
pub static void_class: [usize; 5] = [0; 5];
