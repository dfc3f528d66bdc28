//! Marks that other libraries put into the profile.

use std::ffi::{c_short, c_uint};

opaque!(ucs_profile_context);

pub type ucs_profile_context_t = ucs_profile_context;

/// What a mark keeps between calls.
pub type ucs_profile_loc_id_t = c_short;
/// Its first value.
pub const UCS_PROFILE_LOC_ID_UNKNOWN: c_short = -1;
/// The mark need not call again.
pub const UCS_PROFILE_LOC_ID_DISABLED: c_short = 0;

enums! {
    /// The numbers of the bits of a mode.
    enum ucs_profile_modes: c_uint {
        /// Totals for each name.
        UCS_PROFILE_MODE_ACCUM = 0,
        /// The latest records too.
        UCS_PROFILE_MODE_LOG = 1,
        UCS_PROFILE_MODE_LAST = 2,
    }

    /// Samples and events take no time. A scope is named at its end, and a request at its start.
    typedef ucs_profile_type_t: c_uint {
        UCS_PROFILE_TYPE_SAMPLE = 0,
        UCS_PROFILE_TYPE_SCOPE_BEGIN = 1,
        UCS_PROFILE_TYPE_SCOPE_END = 2,
        UCS_PROFILE_TYPE_REQUEST_NEW = 3,
        UCS_PROFILE_TYPE_REQUEST_EVENT = 4,
        UCS_PROFILE_TYPE_REQUEST_FREE = 5,
        UCS_PROFILE_TYPE_LAST = 6,
    }
}
