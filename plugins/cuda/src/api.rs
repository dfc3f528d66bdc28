//! The driver library, with its errors and its current context.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use ucx_gpu::Library;
use ucx_plugin_api::{Error, Result, Status, fail};

use crate::sys::{self, Calls, Code};

const OLDEST_VERSION: c_int = 11000;

pub type Api = &'static Calls;

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
}
pub(crate) use call;

/// Loading the library does not start it.
pub fn load() -> Result<Api> {
    static CALLS: OnceLock<Result<Calls>> = OnceLock::new();
    let load = || {
        let calls = Calls::load(&Library::open("libcuda.so.1", "NVIDIA's driver is not installed")?)?;
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(calls, cuDriverGetVersion(&mut version)) }?;
        if version < OLDEST_VERSION {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            fail!(NO_DEVICE, "the driver is for CUDA {major}.{minor}; install one for CUDA 11.0 or later");
        }
        Ok(calls)
    };
    CALLS.get_or_init(load).as_ref().map_err(Error::clone)
}

/// What the driver knows of an address.
#[derive(Default)]
pub struct Attributes {
    pub memory_type: c_uint,
    pub is_managed: c_uint,
    pub is_synchronous: c_uint,
    pub ordinal: c_int,
    /// Zero for stream-ordered and virtual-memory allocations, which belong to a device.
    pub context: u64,
    pub id: u64,
    pub base: u64,
    pub length: u64,
}

/// Makes a context current for as long as it lives. Our calls are then also no part of a graph that the
/// application may be capturing.
pub struct Scope {
    api: Api,
    capture_mode: c_uint,
}

impl Calls {
    pub fn check(&self, function: &str, code: Code) -> Result<()> {
        if code == sys::SUCCESS {
            return Ok(());
        }
        let mut text = ptr::null();
        // SAFETY: it leaves the pointer null, or points it to a constant string.
        let text = unsafe {
            (self.cuGetErrorString)(code, &mut text);
            text.as_ref().map_or("unknown error".into(), |text| CStr::from_ptr(text).to_string_lossy())
        };
        let status = if code == sys::ERROR_OUT_OF_MEMORY { Status::NO_MEMORY } else { Status::IO_ERROR };
        Err(Error::new(status, format!("{function}: {text} ({code})")))
    }

    /// For ordinary memory this is the faster question.
    pub fn knows(&self, address: u64) -> bool {
        let mut memory_type: c_uint = 0;
        let place = (&raw mut memory_type).cast();
        // SAFETY: the place has the size of the attribute.
        unsafe { (self.cuPointerGetAttributes)(1, &sys::POINTER_ATTRIBUTE_MEMORY_TYPE, &place, address) };
        memory_type != 0
    }

    /// `None` for ordinary memory, and until the application has started the driver.
    pub fn attributes(&self, address: u64) -> Option<Attributes> {
        const WANTED: [c_int; 8] = [
            sys::POINTER_ATTRIBUTE_MEMORY_TYPE,
            sys::POINTER_ATTRIBUTE_IS_MANAGED,
            sys::POINTER_ATTRIBUTE_SYNC_MEMOPS,
            sys::POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            sys::POINTER_ATTRIBUTE_CONTEXT,
            sys::POINTER_ATTRIBUTE_BUFFER_ID,
            sys::POINTER_ATTRIBUTE_RANGE_START_ADDR,
            sys::POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut found = Attributes::default();
        let places: [*mut c_void; 8] = [
            (&raw mut found.memory_type).cast(),
            (&raw mut found.is_managed).cast(),
            (&raw mut found.is_synchronous).cast(),
            (&raw mut found.ordinal).cast(),
            (&raw mut found.context).cast(),
            (&raw mut found.id).cast(),
            (&raw mut found.base).cast(),
            (&raw mut found.length).cast(),
        ];
        // SAFETY: each place has the size of its attribute.
        let code = unsafe { (self.cuPointerGetAttributes)(8, WANTED.as_ptr(), places.as_ptr(), address) };
        (code == sys::SUCCESS && found.memory_type != 0).then_some(found)
    }

    /// Whether the allocation that had this id is still at the address.
    pub fn still_holds(&self, address: u64, id: u64) -> bool {
        self.attributes(address).is_some_and(|found| found.id == id)
    }

    /// The context that the calling thread uses.
    pub fn current_context(&self) -> Option<u64> {
        let mut context = 0;
        // SAFETY: it writes one handle.
        unsafe { (self.cuCtxGetCurrent)(&mut context) };
        (context != 0).then_some(context)
    }

    pub fn current_device(&self) -> Option<c_int> {
        let mut device = 0;
        // SAFETY: it writes one integer.
        (unsafe { (self.cuCtxGetDevice)(&mut device) } == sys::SUCCESS).then_some(device)
    }

    pub fn enter(&'static self, context: u64) -> Result<Scope> {
        let mut capture_mode = sys::STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: contexts come from the driver, and are used only while memory of theirs exists.
        unsafe {
            call!(self, cuCtxPushCurrent_v2(context))?;
            (self.cuThreadExchangeStreamCaptureMode)(&mut capture_mode);
        }
        Ok(Scope { api: self, capture_mode })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // SAFETY: each writes one value.
        unsafe {
            (self.api.cuThreadExchangeStreamCaptureMode)(&mut self.capture_mode);
            (self.api.cuCtxPopCurrent_v2)(&mut 0);
        }
    }
}
