//! Logging. The core and each plugin hold a copy of this module, and all write to the core's sink.
//!
//! The `log` crate is not used: its one global logger belongs to the application.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

/// The values of `UCX_LOG_LEVEL`, most severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Level {
    Fatal,
    Error,
    Warn,
    Diag,
    Info,
    Debug,
    Trace,
}

/// Writes one line of UTF-8.
pub type Sink = unsafe extern "C" fn(level: Level, text: *const u8, length: usize);

static THRESHOLD: AtomicU8 = AtomicU8::new(Level::Warn as u8);
static SINK: OnceLock<Sink> = OnceLock::new();

/// Lets lines up to `threshold` through. The first sink given stays.
pub fn install(threshold: Level, sink: Sink) {
    THRESHOLD.store(threshold as u8, Ordering::Relaxed);
    SINK.get_or_init(|| sink);
}

/// The last [`Level`] that is let through, as a number.
#[inline]
pub fn threshold() -> u8 {
    THRESHOLD.load(Ordering::Relaxed)
}

#[inline]
pub fn enabled(level: Level) -> bool {
    level as u8 <= threshold()
}

#[cold]
pub fn write(level: Level, line: fmt::Arguments<'_>) {
    if let Some(sink) = SINK.get() {
        let line = line.to_string();
        // SAFETY: the pointer and length describe a string that outlives the call.
        unsafe { sink(level, line.as_ptr(), line.len()) }
    }
}

/// An MPI makes several contexts, and the user needs to hear of a problem once.
pub fn warn_once(line: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if enabled(Level::Warn) && SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(line.clone()) {
        write(Level::Warn, format_args!("{line}"));
    }
}

/// Logs a formatted line at the named [`Level`]: `log!(Warn, "port {port} is down")`.
#[macro_export]
macro_rules! log {
    ($level:ident, $($line:tt)+) => {
        if $crate::log::enabled($crate::log::Level::$level) {
            $crate::log::write($crate::log::Level::$level, format_args!($($line)+))
        }
    };
}
