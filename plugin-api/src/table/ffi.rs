//! What tables are made of: values with a C layout, and calls that never unwind.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, slice};

use abi_stable::StableAbi;

use crate::{Error, Result, Status};

/// What a call answers when the code behind it has panicked.
pub const PANICKED: Status = Status::IO_ERROR;

/// A slice, lent for the length of a call.
#[derive(StableAbi)]
#[repr(C)]
pub struct Span<T> {
    start: *const T,
    length: usize,
}

pub type Bytes = Span<u8>;

impl<T> Span<T> {
    #[inline]
    pub const fn new(items: &[T]) -> Self {
        Self { start: items.as_ptr(), length: items.len() }
    }

    /// # Safety
    /// The slice that the span was made from lives for `'a`.
    #[inline]
    pub unsafe fn get<'a>(&self) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.start, self.length) }
    }
}

impl Bytes {
    pub const fn of(text: &str) -> Self {
        Self::new(text.as_bytes())
    }

    /// # Safety
    /// As for `get`.
    pub unsafe fn text(&self) -> String {
        // SAFETY: the caller's promise.
        String::from_utf8_lossy(unsafe { self.get() }).into_owned()
    }
}

/// A value that only the side that made it can look into, or free.
#[derive(StableAbi)]
#[repr(C)]
pub struct Object {
    pointer: *mut c_void,
    release: Option<unsafe extern "C" fn(*mut c_void)>,
    panicked: AtomicBool,
}

impl Object {
    pub fn own<T>(value: T) -> Self {
        unsafe extern "C" fn release<T>(pointer: *mut c_void) {
            // SAFETY: `own` boxed a `T`, and only the object's `drop` calls this.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(unsafe { Box::from_raw(pointer.cast::<T>()) })));
        }
        let pointer = Box::into_raw(Box::new(value)).cast();
        Self { pointer, release: Some(release::<T>), panicked: AtomicBool::new(false) }
    }

    #[inline]
    pub const fn lend<T>(value: *const T) -> Self {
        Self { pointer: value.cast_mut().cast(), release: None, panicked: AtomicBool::new(false) }
    }

    #[inline]
    pub fn pointer<T>(&self) -> *mut T {
        self.pointer.cast()
    }

    /// Whether any call on the object has panicked.
    #[inline]
    pub fn has_panicked(&self) -> bool {
        self.panicked.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn guard<R>(&self, fallback: R, call: impl FnOnce() -> R) -> R {
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| {
            self.panicked.store(true, Ordering::Relaxed);
            fallback
        })
    }
}

impl Drop for Object {
    #[inline]
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: `own` paired the two.
            unsafe { release(self.pointer) }
        }
    }
}

/// A closure, lent for the length of a call. It carries results of any size back, with no shared allocator.
#[derive(StableAbi)]
#[repr(C)]
pub struct Callback<T> {
    closure: Object,
    call: unsafe extern "C" fn(&Object, T),
}

impl<T> Callback<T> {
    #[inline]
    pub fn new<F: FnMut(T)>(closure: &mut F) -> Self {
        unsafe extern "C" fn call<T, F: FnMut(T)>(closure: &Object, argument: T) {
            // SAFETY: `new` lent an `F`, which `Callback::call`'s caller knows to be alive.
            closure.guard((), || unsafe { (*closure.pointer::<F>())(argument) });
        }
        Self { closure: Object::lend(ptr::from_mut(closure)), call: call::<T, F> }
    }

    pub fn has_panicked(&self) -> bool {
        self.closure.has_panicked()
    }

    /// # Safety
    /// The call to which the callback was passed has not returned.
    #[inline]
    pub unsafe fn call(&self, argument: T) {
        // SAFETY: the caller's promise.
        unsafe { (self.call)(&self.closure, argument) }
    }
}

/// Where a failing call says why.
pub type Explain = Callback<Bytes>;

impl Explain {
    /// The callee's half of [`explained`].
    ///
    /// # Safety
    /// As for `call`.
    pub unsafe fn status(&self, result: Result<()>) -> Status {
        let Err(error) = result else { return Status::OK };
        // SAFETY: the caller's promise.
        unsafe { self.call(Bytes::of(&error.message)) };
        if error.status.is_error() { error.status } else { Status::IO_ERROR }
    }
}

/// Makes a call that may fail, and puts its status and its explanation together again.
pub fn explained(call: impl FnOnce(Explain) -> Status) -> Result<()> {
    let mut message = None;
    // SAFETY: the text is lent for the length of the callback.
    let status = call(Callback::new(&mut |text: Bytes| message = Some(unsafe { text.text() })));
    status
        .check()
        .map_err(|status| Error::new(status, message.unwrap_or_else(|| "the plugin panicked".into())))
}

/// Declares a `repr(C)` table of functions, and `LOCAL`, the one that calls this side's implementation.
///
/// Each function first takes the [`Object`] that holds a `$target`, and its body sees that as `$this`. After
/// a panic it returns the value that follows `else`.
///
/// Bodies run as `unsafe`. Their callers are the proxies in this module, which pass the object that the
/// table was paired with, borrow it as the trait's method would, and keep what they lend alive for the call.
macro_rules! table {
    (
        $(#[$about:meta])*
        struct $table:ident for $target:ty {
            $(fn $method:ident(& $this:ident $(: $mutable:tt)? $(, $argument:ident: $type:ty)*)
                $(-> $result:ty, else $fallback:expr,)? $body:block)*
        }
    ) => {
        $(#[$about])*
        #[derive(abi_stable::StableAbi)]
        #[repr(C)]
        pub struct $table {
            $(pub $method: unsafe extern "C" fn(&Object $(, $type)*) $(-> $result)?,)*
        }

        impl $table {
            pub const LOCAL: Self = Self {
                $($method: {
                    unsafe extern "C" fn $method(object: &Object $(, $argument: $type)*) $(-> $result)? {
                        // SAFETY: what the proxies promise; see `table!`.
                        object.guard($crate::table::ffi::table!(@or_unit $($fallback)?), || unsafe {
                            let $this = &$($mutable)? **object.pointer::<$target>();
                            $body
                        })
                    }
                    $method
                },)*
            };
        }
    };
    (@or_unit) => { () };
    (@or_unit $fallback:expr) => { $fallback };
}

pub(super) use table;
