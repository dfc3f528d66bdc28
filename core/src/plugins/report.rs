//! What `ucx_info` says of each plugin.

use std::path::PathBuf;

use ucx_plugin_api::settings::Declaration;
use ucx_plugin_api::{DeviceInfo, Error};

use super::known::Known;
use super::set::Plugins;
use super::slot::Slot;

/// What one plugin offers on this machine, whatever `UCX_TLS` and `UCX_NET_DEVICES` say.
#[derive(Debug, Default)]
pub struct Report {
    pub name: String,
    /// `None` for a plugin that is linked in.
    pub path: Option<PathBuf>,
    pub known: Option<&'static Known>,
    pub settings: Vec<Declaration>,
    pub devices: Vec<DeviceInfo>,
    pub single_copy: Option<String>,
    /// The names in `UCX_TLS` of its ways to copy a GPU's memory, and the GPUs that it has found.
    pub gpu_copies: Vec<String>,
    pub gpus: Vec<String>,
    pub connection_manager: Option<String>,
    /// Why it does not load, or why a part of it is idle.
    pub problem: Option<Error>,
}

impl Plugins {
    /// Loads every plugin, and asks it for every part.
    pub fn report(&self) -> Vec<Report> {
        let settings = self.config.for_plugins();
        let report = |slot: &Slot| {
            let (name, path) = (slot.name.clone(), slot.path.clone());
            let mut report = Report { name, path, known: slot.known, ..Report::default() };
            let asked = slot.load(self.config.log_level).and_then(|plugin| {
                report.settings = plugin.settings();
                let devices = plugin.devices(&settings).map(|devices| {
                    report.devices = devices.iter().map(|device| device.info().clone()).collect();
                });
                let single_copy = plugin.single_copy(&settings).map(|copier| {
                    report.single_copy = copier.map(|copier| copier.name().into());
                });
                let manager = plugin.connection_manager(&settings).map(|manager| {
                    report.connection_manager = manager.map(|manager| manager.name().into());
                });
                let gpus = plugin.accelerator(&settings).and_then(|accelerator| {
                    let Some(accelerator) = accelerator else { return Ok(()) };
                    let info = accelerator.info().clone();
                    (report.gpus, report.gpu_copies) =
                        (accelerator.start()?, vec![info.copy_name, info.ipc_name]);
                    Ok(())
                });
                let cpu_copy = plugin.cpu_copy(&settings).map(|copier| {
                    report.gpu_copies.extend(copier.map(|copier| copier.name().into()));
                });
                devices.and(single_copy).and(manager).and(gpus).and(cpu_copy)
            });
            Report { problem: asked.err(), ..report }
        };
        self.slots.iter().chain(&self.misfits).map(report).collect()
    }
}
