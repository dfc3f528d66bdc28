//! Background contexts.

opaque!(ucs_async_context);

/// Where a UCT worker's background work would run.
pub type ucs_async_context_t = ucs_async_context;
