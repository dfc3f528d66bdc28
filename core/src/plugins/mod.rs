//! Finds the plugins, and loads each when it is first needed.

mod elf;
mod gpus;
mod known;
mod report;
mod search;
mod selection;
mod set;
mod slot;

pub use known::{KNOWN, Known};
pub use report::Report;
pub use search::{installed_folder, register};
pub use set::{Copier, Plugins};
