//! libibverbs: its declarations, owners for its objects, and the data path through its calls.

mod data_path;
mod fork;
mod objects;
pub mod sys;

pub use data_path::{
    Inbox, Sender, Verbs, fault_of, poll_completions, poll_with, post_work, request_id, scatter,
};
pub use objects::{Object, Parent, QpPlan, Resource, Shared, failure, locked_memory_limit, newer_call};
