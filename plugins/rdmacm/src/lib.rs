//! Listeners and connections by IP address, through the kernel's RDMA connection manager.

mod id;
mod manager;
pub mod sys;

use std::net::IpAddr;

use ucx_plugin_api::settings::{Advisory, Auto, Count, Declaration, Settings, Syntax, Time};
use ucx_plugin_api::{ConnectionManager, Plugin, Result};

const PREFIXES: &[&str] = &["RDMA_CM_"];

ucx_plugin_api::settings! {
    struct Options {
        /// How long finding a server's hardware address, and then a route to it, may each take.
        timeout: Time = "TIMEOUT", "2s";
        /// The requests that a listener holds while its worker is away, unless `UCX_LISTENER_BACKLOG` says.
        backlog: Count<u16, 1> = "BACKLOG", "1024";
        /// The address, and so the device, from which a client connects, unless the program names one.
        source_address: Advisory<Source> = "SOURCE_ADDRESS", "";
    }
}

struct Source;

impl Syntax for Source {
    type Value = Option<IpAddr>;

    fn parse(text: &str) -> Option<Self::Value> {
        if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) }
    }

    fn describe() -> String {
        "an IP address, or nothing".into()
    }
}

pub struct RdmaCm;

impl Plugin for RdmaCm {
    fn settings(&self) -> Vec<Declaration> {
        Options::declare(PREFIXES)
    }

    fn connection_manager(&self, settings: &Settings) -> Result<Option<Box<dyn ConnectionManager>>> {
        let mut options = Options::read(settings, PREFIXES)?;
        let backlog = settings.get::<Advisory<Auto<Count<u16, 1>>>>("LISTENER_BACKLOG")?;
        options.backlog = backlog.flatten().unwrap_or(options.backlog);
        Ok(Some(Box::new(manager::Manager::new(options)?)))
    }
}
