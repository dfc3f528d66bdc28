//! The `rc_verbs` and `ud_verbs` transports, and all that the other RDMA plugins share with them.
//!
//! From the top: [`device`] lists ports; [`transport`] shares an engine between a worker and a service thread;
//! [`engine`] holds the protocol, written against the [`nic`] interface; [`hca`] implements that on an adapter,
//! with a data path that is either [`verbs`] or another crate's.

pub mod address;
mod alarms;
pub mod device;
pub mod engine;
pub mod events;
mod gid;
pub mod hca;
pub mod layout;
pub mod nic;
pub mod options;
pub mod port;
mod routers;
mod service;
pub mod transport;
pub mod verbs;
pub mod wire;

use std::net::{SocketAddr, SocketAddrV6};

use ucx_plugin_api::settings::{Declaration, Settings};
use ucx_plugin_api::{Device, Plugin, Result, fail};

use crate::nic::Service;
use crate::options::{Flavour, ProcessOptions};

const FLAVOURS: [Flavour; 2] = [
    Flavour { name: "rc_verbs", service: Service::Rc, latency_ns: 1000 },
    Flavour { name: "ud_verbs", service: Service::Ud, latency_ns: 1100 },
];

pub struct Ib;

impl Plugin for Ib {
    fn settings(&self) -> Vec<Declaration> {
        ProcessOptions::declare(&["IB_"])
            .into_iter()
            .chain(FLAVOURS.iter().flat_map(Flavour::declare))
            .collect()
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Box<dyn Device>>> {
        let devices = device::list::<verbs::Verbs>(settings, &FLAVOURS, |_| true)?;
        if devices.is_empty() {
            fail!(NO_DEVICE, "no RDMA device was found; if there is one, load its driver and ib_uverbs");
        }
        Ok(devices.into_iter().map(|device| Box::new(device) as _).collect())
    }
}

/// # Safety
/// `address` is null or points to a whole socket address.
pub unsafe fn socket_address(address: *const libc::sockaddr) -> Option<SocketAddr> {
    // SAFETY: the family says which structure is there.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into())
            }
            libc::AF_INET6 => {
                let v6 = address.cast::<libc::sockaddr_in6>().read_unaligned();
                let port = u16::from_be(v6.sin6_port);
                Some(SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), port, 0, v6.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}
