//! `rc_mlx5`, `ud_mlx5` and `dc_mlx5`: the engine of `ucx-ib`, on queues that are written and read directly.

mod barrier;
mod data_path;
mod receive;
mod self_test;
mod send;
pub mod sys;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};

use ucx_ib::device::{self, RdmaDevice};
use ucx_ib::nic::{Service, Span};
use ucx_ib::options::Flavour;
use ucx_ib::verbs::newer_call;
use ucx_ib::verbs::sys::ibv_device;
use ucx_plugin_api::settings::{Declaration, Settings};
use ucx_plugin_api::{
    Access, Card, Device, DeviceInfo, Error, Plugin, Registration, Result, Status, Transport, WorkerInfo,
    fail,
};

use crate::data_path::DirectVerbs;

const FLAVOURS: [Flavour; 3] = [
    Flavour { name: "rc_mlx5", service: Service::Rc, latency_ns: 900 },
    Flavour { name: "dc_mlx5", service: Service::Dc, latency_ns: 950 },
    Flavour { name: "ud_mlx5", service: Service::Ud, latency_ns: 1050 },
];

pub struct Mlx5;

impl Plugin for Mlx5 {
    fn settings(&self) -> Vec<Declaration> {
        FLAVOURS.iter().flat_map(Flavour::declare).collect()
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Box<dyn Device>>> {
        let devices = device::list(settings, &FLAVOURS, is_mlx5)?;
        if devices.is_empty() {
            fail!(NO_DEVICE, "no mlx5 device was found");
        }
        let mut proofs = HashMap::<_, Arc<OnceLock<()>>>::new();
        let proven = |device: RdmaDevice<_>| {
            let proof = proofs.entry((device.info().transport.clone(), device.model)).or_default().clone();
            Box::new(Proven { device, proof }) as _
        };
        Ok(devices.into_iter().map(proven).collect())
    }
}

/// Only releases of rdma-core that have the query rename devices.
fn is_mlx5(device: &ibv_device) -> bool {
    // SAFETY: the symbol is a function of this type.
    match unsafe { newer_call::<extern "C" fn(&ibv_device) -> bool>(c"mlx5dv_is_supported") } {
        Some(is_supported) => is_supported(device),
        None => device.name.map(|letter| letter as u8).starts_with(b"mlx5"),
    }
}

fn data_segment(span: &Span) -> sys::mlx5_wqe_data_seg {
    sys::mlx5_wqe_data_seg {
        byte_count: span.length.to_be(),
        lkey: span.key.to_be(),
        addr: (span.address as u64).to_be(),
    }
}

/// A device that opens only once its model has passed the self-test.
struct Proven {
    device: RdmaDevice<DirectVerbs>,
    proof: Arc<OnceLock<()>>,
}

impl Proven {
    fn prove(&self) -> Result<()> {
        if self.proof.get().is_none() {
            let DeviceInfo { transport, name, .. } = self.info();
            let verdict = format!("{transport} failed its self-test on {name}, and stands down for rc_verbs");
            self_test::run(&self.device)
                .map_err(|cause| Error::new(cause.status, format!("{verdict}: {cause}")))?;
            _ = self.proof.set(());
        }
        Ok(())
    }
}

impl Device for Proven {
    fn info(&self) -> &DeviceInfo {
        self.device.info()
    }

    fn card(&self) -> Option<&Card> {
        self.device.card()
    }

    fn check(&self) -> Result<()> {
        match self.prove() {
            // A shortage says nothing about the device, and may pass.
            Err(Error { status: Status::EXCEEDS_LIMIT | Status::NO_MEMORY, .. }) => Ok(()),
            outcome => outcome,
        }
    }

    fn open(&self, worker: WorkerInfo) -> Result<Box<dyn Transport>> {
        self.prove()?;
        self.device.open(worker)
    }

    unsafe fn register(&self, address: *mut u8, length: usize, access: Access) -> Result<Registration> {
        // SAFETY: as the caller promises.
        unsafe { self.device.register(address, length, access) }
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
        unsafe { self.device.register_dma_buf(file, offset, address, length, access) }
    }

    unsafe fn deregister(&self, registration: Registration) {
        // SAFETY: as the caller promises.
        unsafe { self.device.deregister(registration) }
    }
}
