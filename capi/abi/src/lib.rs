//! The types and constants of the C API, under their C names. The headers are generated from them.
//!
//! Every enum is a plain integer, so no value that a caller passes is undefined behaviour. A caller built
//! against another release may pass a shorter or longer struct: reach fields through raw pointers, and
//! only those that its mask names.
//!
//! `#[doc(alias)]` gives the C tag of a `typedef`. Tags are part of C++ symbol names, so a type has one
//! only where programs know it by one.

#![allow(non_camel_case_types)]

/// Declares C enums. The integer type is that of the field or argument which carries the values.
macro_rules! enums {
    ($(
        $(#[$meta:meta])*
        $_enum_or_typedef:ident $name:ident: $integer:ty {
            $($(#[$value_meta:meta])* $constant:ident = $value:expr,)*
        }
    )*) => {$(
        $(#[$meta])*
        pub type $name = $integer;
        $($(#[$value_meta])* pub const $constant: $name = $value;)*
    )*};
}

/// Declares structs whose contents only the library knows.
macro_rules! opaque {
    ($($name:ident),* $(,)?) => {$(
        #[doc(hidden)]
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

/// Declares modules whose items all stand in the parent, as C has one name space.
macro_rules! flatten {
    ($($module:ident),*) => {$(
        mod $module;
        pub use $module::*;
    )*};
}

flatten!(ucm, ucp, ucs, uct);
