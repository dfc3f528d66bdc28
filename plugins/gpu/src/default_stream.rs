//! A runtime's "synchronous" copies within a device, and its fills, return when they are queued on the default stream.

use std::sync::Once;
use std::thread;
use std::time::{Duration, Instant};

use ucx_plugin_api::log;

/// A kernel on that stream may itself be waiting for a message, so the wait has an end.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Returns once the default stream is not busy.
pub fn await_default_stream(mut is_busy: impl FnMut() -> bool) {
    static WARNING: Once = Once::new();
    let mut start = None;
    while is_busy() {
        if start.get_or_insert_with(Instant::now).elapsed() > TIMEOUT {
            return WARNING.call_once(|| {
                log!(
                    Warn,
                    "a GPU's default stream has been busy for {TIMEOUT:?}; a transfer goes ahead of its work"
                )
            });
        }
        thread::yield_now();
    }
}
