//! Outcomes of operations, numbered as the C API numbers them.

use std::ffi::CStr;
use std::{fmt, io};

/// The outcome of an operation. Any byte is a valid value, so it may come from a peer or a plugin.
#[derive(Clone, Copy, PartialEq, Eq, Hash, abi_stable::StableAbi)]
#[repr(transparent)]
pub struct Status(pub i8);

macro_rules! statuses {
    ($($name:ident = $value:literal, $text:literal;)*) => {
        impl Status {
            $(pub const $name: Self = Self($value);)*

            /// A short description, as `ucs_status_string` returns it.
            pub const fn description(self) -> &'static CStr {
                match self.0 {
                    $($value => $text,)*
                    _ => c"Unknown error",
                }
            }
        }
    };
}

statuses! {
    OK = 0, c"Success";
    IN_PROGRESS = 1, c"Operation in progress";
    NO_MESSAGE = -1, c"No pending message";
    NO_RESOURCE = -2, c"No resources are available to initiate the operation";
    IO_ERROR = -3, c"Input/output error";
    NO_MEMORY = -4, c"Out of memory";
    INVALID_PARAM = -5, c"Invalid parameter";
    UNREACHABLE = -6, c"Destination is unreachable";
    INVALID_ADDR = -7, c"Address not valid";
    NOT_IMPLEMENTED = -8, c"Function not implemented";
    MESSAGE_TRUNCATED = -9, c"Message truncated";
    NO_PROGRESS = -10, c"No progress";
    BUFFER_TOO_SMALL = -11, c"Provided buffer is too small";
    NO_ELEM = -12, c"No such element";
    SOME_CONNECTS_FAILED = -13, c"Failed to connect some of the requested endpoints";
    NO_DEVICE = -14, c"No such device";
    BUSY = -15, c"Device is busy";
    CANCELED = -16, c"Request canceled";
    SHMEM_SEGMENT = -17, c"Shared memory error";
    ALREADY_EXISTS = -18, c"Element already exists";
    OUT_OF_RANGE = -19, c"Index out of range";
    TIMED_OUT = -20, c"Operation timed out";
    EXCEEDS_LIMIT = -21, c"User-defined limit was reached";
    UNSUPPORTED = -22, c"Unsupported operation";
    REJECTED = -23, c"Operation rejected by remote peer";
    NOT_CONNECTED = -24, c"Endpoint is not connected";
    CONNECTION_RESET = -25, c"Connection reset by remote peer";
    ENDPOINT_TIMEOUT = -80, c"Endpoint timeout";
}

impl Status {
    #[inline]
    pub const fn is_error(self) -> bool {
        self.0 < 0
    }

    /// `Err` for an error, `Ok` for success and for an operation in progress.
    #[inline]
    pub const fn check(self) -> Result<(), Self> {
        if self.is_error() { Err(self) } else { Ok(()) }
    }
}

impl From<Result<(), Self>> for Status {
    #[inline]
    fn from(result: Result<(), Self>) -> Self {
        result.err().unwrap_or(Self::OK)
    }
}

impl From<&io::Error> for Status {
    fn from(error: &io::Error) -> Self {
        match error.raw_os_error().unwrap_or(0) {
            libc::ENOMEM | libc::ENOBUFS | libc::ENOSPC => Self::NO_MEMORY,
            libc::EMFILE | libc::ENFILE => Self::EXCEEDS_LIMIT,
            libc::ECONNRESET | libc::EPIPE | libc::ESRCH => Self::CONNECTION_RESET,
            libc::ECONNREFUSED => Self::NOT_CONNECTED,
            libc::ENETUNREACH | libc::EHOSTUNREACH | libc::ENETDOWN => Self::UNREACHABLE,
            libc::ETIMEDOUT => Self::ENDPOINT_TIMEOUT,
            libc::EADDRINUSE => Self::BUSY,
            libc::EFAULT | libc::EADDRNOTAVAIL => Self::INVALID_ADDR,
            libc::ENODEV => Self::NO_DEVICE,
            libc::ENOSYS | libc::EOPNOTSUPP | libc::EAFNOSUPPORT => Self::UNSUPPORTED,
            _ => Self::IO_ERROR,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.description().to_string_lossy())
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({})", self.0)
    }
}

impl std::error::Error for Status {}
