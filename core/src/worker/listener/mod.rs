//! Connections by IP address: listeners, and the introductions that connection managers make.

mod client;
mod managers;
mod server;
mod state;

pub use self::state::{Client, Connections};
