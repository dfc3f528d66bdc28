//! What every entry point needs at the border with C.

pub use ucx_services::ffi::*;

/// `field!(params, BIT, name)` is `Some` of that field if `field_mask` has `BIT`. Nothing else of the
/// struct is touched, as the caller's may be shorter than ours. Needs an `unsafe` block.
#[macro_export]
macro_rules! field {
    ($pointer:expr, $bit:expr, $field:ident) => {
        if (*$pointer).field_mask & $bit != 0 { Some((*$pointer).$field) } else { None }
    };
}

/// `answer!(attr, BIT, name = value)` computes and stores the value if `field_mask` has `BIT`. Needs an
/// `unsafe` block.
#[macro_export]
macro_rules! answer {
    ($pointer:expr, $bit:expr, $($field:ident = $value:expr),+) => {
        if (*$pointer).field_mask & $bit != 0 {
            $((*$pointer).$field = $value;)+
        }
    };
}
