//! Each transport on each port as a [`Device`].

use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ucx_plugin_api::settings::{Settings, Text};
use ucx_plugin_api::{
    Access, Card, Device, DeviceInfo, Error, Registration, Result, Scope, Status, Traits, Transport,
    WorkerInfo, fail, log,
};

use crate::address::Fabric;
use crate::engine::Engine;
use crate::hca::{DataPath, Hca};
use crate::nic::Service;
use crate::options::{Flavour, Options, PortOptions, ProcessOptions};
use crate::port::{Adapter, Port, protect_from_fork};
use crate::service::ServiceThread;
use crate::transport::RdmaTransport;
use crate::verbs::sys::*;
use crate::verbs::{Object, locked_memory_limit};

/// The peers beyond which a queue pair for each costs too much memory and too much of the device's cache.
const CONNECTIONS_SCALE_TO: u32 = 256;

pub struct RdmaDevice<D> {
    info: DeviceInfo,
    card: Card,
    /// The adapter's product number and firmware.
    pub model: (u32, [u8; 64]),
    pub port: Arc<Port>,
    thread: Arc<ServiceThread>,
    service: Service,
    pub options: Options,
    data_path: PhantomData<fn() -> D>,
}

/// Lists `flavours` on every usable port of the adapters that are `wanted`.
/// If there is none, the error gives the reason for each.
pub fn list<D: DataPath>(
    settings: &Settings,
    flavours: &[Flavour],
    wanted: impl Fn(&ibv_device) -> bool,
) -> Result<Vec<RdmaDevice<D>>> {
    let configured = flavours.iter().map(|flavour| flavour.read(settings)).collect::<Result<Vec<_>>>()?;
    protect_from_fork(ProcessOptions::read(settings, &["IB_"])?.fork_init)?;
    let chosen = settings.get::<Text>("NET_DEVICES")?.unwrap_or_default();
    let (mut devices, thread) = (Vec::new(), Arc::default());
    let mut reasons: Vec<(bool, Error)> = Vec::new();
    for adapter in Adapter::open_all(wanted) {
        let adapter = match adapter {
            Ok(adapter) => adapter,
            Err(reason) => {
                reasons.push((false, reason));
                continue;
            }
        };
        for number in 1..=adapter.limits.phys_port_cnt {
            let named = chosen.split(',').any(|name| name.trim() == adapter.port_name(number));
            for (flavour, (port_options, options)) in flavours.iter().zip(&configured) {
                match RdmaDevice::new((&adapter, number), flavour, port_options, options.clone(), &thread) {
                    Ok(device) => devices.push(device),
                    Err(reason) => reasons.push((named, reason)),
                }
            }
        }
    }
    reasons.dedup();
    if devices.is_empty() && !reasons.is_empty() {
        let misconfigured = reasons.iter().any(|(_, reason)| reason.status == Status::INVALID_PARAM);
        let messages: Vec<_> = reasons.into_iter().map(|(_, reason)| reason.message).collect();
        let status = if misconfigured { Status::INVALID_PARAM } else { Status::NO_DEVICE };
        return Err(Error::new(status, messages.join("; ")));
    }
    for (named, reason) in reasons {
        if named { log!(Warn, "{reason}") } else { log!(Diag, "{reason}") }
    }
    Ok(devices)
}

impl<D: DataPath> RdmaDevice<D> {
    fn new(
        (adapter, number): (&Adapter, u8),
        flavour: &Flavour,
        port_options: &PortOptions,
        mut options: Options,
        thread: &Arc<ServiceThread>,
    ) -> Result<Self> {
        if adapter.is_efa && flavour.service != Service::Srd {
            fail!(NO_DEVICE, "{} is an EFA device, which is used through srd, from ucx-ib-efa", adapter.name);
        }
        let mut port = adapter.port(number, port_options)?;
        D::survey(&mut port, &mut options)?;
        let limits = &adapter.limits;
        let mut traits = Traits::messages(Scope::Network, flavour.latency_ns, port.bandwidth);
        traits.numa_node = adapter.numa_node();
        options.send_depth = options.send_depth.min(limits.max_qp_wr as u32);
        options.receive_depth = options.receive_depth.min(limits.max_qp_wr as usize);
        if !flavour.service.is_datagram() {
            if limits.max_srq == 0 {
                fail!(
                    NO_DEVICE,
                    "{} has no shared receive queues, which {} needs",
                    adapter.name,
                    flavour.name
                );
            }
            options.receive_depth = options.receive_depth.min(limits.max_srq_wr as usize);
        }
        if flavour.service != Service::Ud && port.max_transfer > 0 {
            traits.memory_domain = port.pd.raw() as u64;
            traits.max_transfer = port.max_transfer.into();
            traits.atomics = port.atomics;
        }
        if let Some(limit) = locked_memory_limit() {
            // Receive buffers leave most of a small limit to queues and to the application's registrations.
            let buffer = if flavour.service == Service::Ud { port.locator.mtu } else { options.packet_size };
            let affordable = (limit / 4 / u64::from(buffer.max(1))).max(16);
            options.receive_depth = options.receive_depth.min(affordable as usize);
        }
        // One peer alone then never finds the receive queue empty.
        options.window = options.window.min((options.receive_depth * 3 / 4) as u16);
        if flavour.service == Service::Rc {
            traits.scales_to = CONNECTIONS_SCALE_TO;
        }
        let info = DeviceInfo { transport: flavour.name.into(), name: port.name.clone(), traits };
        // Routers hash each connection's own UDP port, so two take different ways.
        let routed = if port.locator.fabric == Fabric::RoceV2 { 2 } else { 1 };
        let paths = if flavour.service == Service::Rc {
            options.paths.map_or([1, routed], |n| [n; 2])
        } else {
            [1; 2]
        };
        let sysfs = adapter.sysfs.canonicalize().unwrap_or_default();
        let (card, service) = (Card { sysfs, speaks: flavour.family().into(), paths }, flavour.service);
        let (model, port, thread) = ((limits.vendor_part_id, limits.fw_ver), Arc::new(port), thread.clone());
        Ok(Self { info, card, model, port, thread, service, options, data_path: PhantomData })
    }

    /// The engine of a transport, without its thread.
    pub fn engine(&self, options: &Options) -> Result<Engine<Hca<D>>> {
        // Keys with the top bit set are reserved to the kernel.
        let key = RandomState::new().hash_one(std::process::id()) as u32 >> 1;
        let hca = Hca::new(&self.port, options, self.service, key)?;
        Engine::new(hca, self.service, self.port.locator, key, options)
    }

    fn access_flags(&self, access: Access) -> Result<u32> {
        if access.remote_write && !self.port.writes {
            fail!(UNSUPPORTED, "{} has no RDMA write", self.port.name);
        }
        let remote_write =
            IBV_ACCESS_REMOTE_WRITE | if self.port.atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        Ok((u32::from(access.local_write || access.remote_write) * IBV_ACCESS_LOCAL_WRITE)
            | (u32::from(access.remote_read) * IBV_ACCESS_REMOTE_READ)
            | (u32::from(access.remote_write) * remote_write))
    }
}

fn hand_out(registration: Arc<Object<ibv_mr>>) -> Registration {
    Registration { remote_key: registration.keys().1.into(), handle: Arc::into_raw(registration) as u64 }
}

impl<D: DataPath> Device for RdmaDevice<D> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn card(&self) -> Option<&Card> {
        Some(&self.card)
    }

    fn open(&self, _worker: WorkerInfo) -> Result<Box<dyn Transport>> {
        Ok(Box::new(RdmaTransport::start(self.engine(&self.options)?, self.port.clone(), &self.thread)?))
    }

    unsafe fn register(&self, address: *mut u8, length: usize, access: Access) -> Result<Registration> {
        // A completion comes after all writes before it. But peers' writes have none here, and would pass a fence.
        let is_relaxed = self.options.relaxes_ordering && !access.remote_write;
        let flags = self.access_flags(access)? | (u32::from(is_relaxed) * IBV_ACCESS_RELAXED_ORDERING);
        // SAFETY: as the caller promises.
        unsafe { self.port.pd.register(address, length, flags, None) }.map(hand_out)
    }

    unsafe fn register_dma_buf(
        &self,
        file: BorrowedFd<'_>,
        offset: u64,
        address: u64,
        length: usize,
        access: Access,
    ) -> Result<Registration> {
        // SAFETY: as the caller promises.
        unsafe { self.port.pd.register_dma_buf((file, offset), address, length, self.access_flags(access)?) }
            .map(hand_out)
    }

    unsafe fn deregister(&self, registration: Registration) {
        // SAFETY: the handle came from `hand_out`, and is given back once.
        drop(unsafe { Arc::from_raw(registration.handle as *const Object<ibv_mr>) });
    }
}
