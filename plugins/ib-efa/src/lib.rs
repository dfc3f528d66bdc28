//! `srd`: the engine of `ucx-ib`, on the scalable reliable datagrams of the Elastic Fabric Adapter.

mod data_path;
pub mod sys;

use ucx_ib::device;
use ucx_ib::nic::Service;
use ucx_ib::options::Flavour;
use ucx_ib::verbs::sys::IBV_TRANSPORT_UNSPECIFIED;
use ucx_plugin_api::settings::{Declaration, Settings};
use ucx_plugin_api::{Device, Plugin, Result, fail};

use crate::data_path::Srd;

/// The latency only ranks it before `tcp`, which crosses the same network.
const SRD: Flavour = Flavour { name: "srd", service: Service::Srd, latency_ns: 4000 };

pub struct Efa;

impl Plugin for Efa {
    fn settings(&self) -> Vec<Declaration> {
        SRD.declare()
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Box<dyn Device>>> {
        let devices =
            device::list::<Srd>(settings, &[SRD], |it| it.transport_type == IBV_TRANSPORT_UNSPECIFIED)?;
        if devices.is_empty() {
            fail!(
                NO_DEVICE,
                "no EFA device was found; attach one to the instance, and load efa and ib_uverbs"
            );
        }
        Ok(devices.into_iter().map(|device| Box::new(device) as _).collect())
    }
}
