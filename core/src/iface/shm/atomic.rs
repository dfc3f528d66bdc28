//! The atomics of this transport, for which `tests/loom` substitutes its own.

pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, compiler_fence, fence};
