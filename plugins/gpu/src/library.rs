//! A vendor's library, opened at run time so that plugins build and install without it.

use std::error::Error as _;
use std::mem::ManuallyDrop;

use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
use ucx_plugin_api::{Error, Result, Status};

/// It is never unloaded, so its functions stay valid.
pub struct Library {
    name: &'static str,
    library: ManuallyDrop<unix::Library>,
}

impl Library {
    /// `remedy` follows the reason why the library does not load.
    pub fn open(name: &'static str, remedy: &str) -> Result<Self> {
        // SAFETY: it is the vendor's library, from the places where the dynamic linker looks.
        let library = unsafe { unix::Library::open(Some(name), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Error::new(Status::NO_DEVICE, format!("{cause}; {remedy}"))
        })?;
        Ok(Self { name, library: ManuallyDrop::new(library) })
    }

    /// The library, if the process has it already.
    pub fn if_loaded(name: &'static str) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing runs.
        let library = unsafe { unix::Library::open(Some(name), RTLD_NOW | libc::RTLD_NOLOAD) }.ok()?;
        Some(Self { name, library: ManuallyDrop::new(library) })
    }

    /// # Safety
    /// `F` is the function's type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's contract.
        let found = unsafe { self.library.get::<F>(name) }.map(|symbol| *symbol);
        found
            .map_err(|_| Error::new(Status::NO_DEVICE, format!("{} is too old: it has no {name}", self.name)))
    }
}

/// Declares a struct of a library's C functions, and its `load`. The optional ones are `None` if absent.
///
/// ```
/// ucx_gpu::functions! {
///     pub struct Calls -> i32 {
///         required { abs(i32); }
///         optional { no_such_function(); }
///     }
/// }
/// let calls = Calls::load(&ucx_gpu::Library::open("libc.so.6", "install it")?)?;
/// assert_eq!((unsafe { (calls.abs)(-3) }, calls.no_such_function.is_none()), (3, true));
/// # Ok::<(), ucx_plugin_api::Error>(())
/// ```
#[macro_export]
macro_rules! functions {
    (
        $visibility:vis struct $table:ident -> $result:ty {
            required { $($required:ident($($argument:ty),*);)* }
            optional { $($optional:ident($($parameter:ty),*);)* }
        }
    ) => {
        #[allow(non_snake_case)]
        $visibility struct $table {
            $(pub $required: unsafe extern "C" fn($($argument),*) -> $result,)*
            $(pub $optional: Option<unsafe extern "C" fn($($parameter),*) -> $result>,)*
        }

        impl $table {
            pub fn load(library: &$crate::Library) -> ::ucx_plugin_api::Result<Self> {
                // SAFETY: the declarations are those of the vendor's header.
                unsafe {
                    Ok(Self {
                        $($required: library.function(stringify!($required))?,)*
                        $($optional: library.function(stringify!($optional)).ok(),)*
                    })
                }
            }
        }
    };
}
