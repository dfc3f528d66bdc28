//! `hipMemcpy` within a device, and `hipMemset`, return when they are queued on the null stream. HIP's flag against that
//! needs to be on both sides of a copy, and the library sees only one. So it waits for the stream.

use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;

use ucx_gpu::{Library, await_default_stream, functions};

const SUCCESS: c_int = 0;
const ERROR_NOT_READY: c_int = 600;
const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;
const STREAM_CAPTURE_STATUS_NONE: c_uint = 0;

functions! {
    pub struct Hip -> c_int {
        required {
            hipPointerGetAttribute(*mut c_int, c_uint, u64);
            hipGetDevice(*mut c_int);
            hipSetDevice(c_int);
            hipStreamIsCapturing(u64, *mut c_uint);
            hipStreamQuery(u64);
            hipGetLastError();
        }
        optional {}
    }
}

impl Hip {
    /// `None` for a program that had not loaded HIP when it first passed device memory.
    pub fn loaded() -> Option<&'static Self> {
        static HIP: OnceLock<Option<Hip>> = OnceLock::new();
        let names = ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"];
        HIP.get_or_init(|| Self::load(&names.into_iter().find_map(Library::if_loaded)?).ok()).as_ref()
    }

    /// Waits for the null stream of the device that has this memory.
    pub fn await_default_stream(&self, address: u64) {
        let (mut device, mut current, mut capture) = (0, 0, !0);
        // SAFETY: each writes at most one integer. The thread gets its device back.
        unsafe {
            if self.clear((self.hipPointerGetAttribute)(
                &mut device,
                POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                address,
            )) == SUCCESS
                && self.clear((self.hipGetDevice)(&mut current)) == SUCCESS
                && self.clear((self.hipSetDevice)(device)) == SUCCESS
            {
                await_default_stream(|| {
                    self.clear((self.hipStreamIsCapturing)(0, &mut capture)) == SUCCESS
                        && capture == STREAM_CAPTURE_STATUS_NONE
                        && self.clear((self.hipStreamQuery)(0)) == ERROR_NOT_READY
                });
                (self.hipSetDevice)(current);
            }
        }
    }

    /// Keeps a call's error from the program's `hipGetLastError`.
    fn clear(&self, code: c_int) -> c_int {
        if code != SUCCESS {
            // SAFETY: it takes nothing.
            unsafe { (self.hipGetLastError)() };
        }
        code
    }
}
