//! Tells the user what `UCX_TLS` and `UCX_NET_DEVICES` ask for in vain, and why.

use std::sync::Arc;

use ucx_plugin_api::{MemoryKind, Plugin, Result, fail};

use super::known::{BUILT_IN, KNOWN, Known, NOT_BUILT, Part};
use super::set::Plugins;
use crate::config::{ALIASES, TransportFilter, suggest};
use crate::logging;
use crate::memory::gpu::Gpu;

impl Plugins {
    /// `usable` names the transports that have a device. Warns once of the other names in `UCX_TLS`, or
    /// fails if nothing can carry a message.
    pub fn check_selection(&self, usable: &[&str]) -> Result<()> {
        let problems = self.selection_problems(usable).join("; ");
        match (usable.is_empty(), problems.is_empty()) {
            (true, true) => fail!(NO_DEVICE, "UCX_TLS and UCX_NET_DEVICES leave no transport for messages"),
            (true, false) => fail!(NO_DEVICE, "no transport in UCX_TLS can carry messages: {problems}"),
            (false, false) if self.config.warn_invalid_config => {
                logging::warn_once(format!("UCX_TLS: {problems}"))
            }
            (false, _) => {}
        }
        Ok(())
    }

    /// `devices` names those in use. Warns once of the other names in `UCX_NET_DEVICES`.
    pub fn check_devices(&self, devices: &[&str]) {
        let missing = self.missing_devices(devices).join(", ");
        if !missing.is_empty() && self.config.warn_invalid_config {
            logging::warn_once(format!(
                "UCX_NET_DEVICES: no transport in UCX_TLS can use {missing}; `ucx_info -d` lists the devices"
            ));
        }
    }

    /// A site's list of devices is no fault in a job whose `UCX_TLS` leaves the network out.
    pub fn missing_devices(&self, devices: &[&str]) -> Vec<&str> {
        let plugins =
            KNOWN.iter().filter(|known| known.part == Part::Devices).flat_map(|known| known.transports);
        let uses_network = plugins.chain(&["tcp"]).any(|transport| self.config.tls.allows(transport));
        if uses_network { self.config.net_devices.missing(devices) } else { Vec::new() }
    }

    /// For a context that has no RDMA card: why, if the host has some and the settings do not ask for that.
    pub(crate) fn why_cards_are_idle(&self) -> Option<String> {
        let cards = KNOWN.iter().filter(|known| known.part == Part::Devices && known.has_hardware());
        let mut wanted = cards.flat_map(|known| known.transports).filter(|name| self.config.tls.allows(name));
        // A list of devices allows only what it names.
        let name = wanted.next().filter(|_| self.config.net_devices.allows(""))?;
        Some(format!("{name} {}", self.why_not(name)?))
    }

    /// A line for each item of `UCX_TLS` that has no effect.
    pub fn selection_problems(&self, usable: &[&str]) -> Vec<String> {
        let tls = &self.config.tls;
        let is_usable = |&name: &&str| usable.contains(&if name == "sysv" { "posix" } else { name });
        let problem = |item: &String| {
            let transports = TransportFilter::expand(item);
            if transports.is_empty() || transports.iter().any(is_usable) {
                return None;
            }
            Some(format!("{item} {}", self.why_not(transports[0])?))
        };
        let is_unknown =
            |item: &&String| TransportFilter::expand(item).first().is_some_and(|name| !self.may_exist(name));
        tls.wanted().iter().chain(tls.unwanted().iter().filter(is_unknown)).filter_map(problem).collect()
    }

    /// Loads the runtime of a kind of memory, or says what is missing.
    pub(crate) fn gpu_for(&self, kind: MemoryKind) -> Result<&Arc<Gpu>> {
        if let Some(gpu) = self.open_gpu_for(kind) {
            return Ok(gpu);
        }
        let drives =
            |known: &&Known| known.runtime.as_ref().is_some_and(|runtime| runtime.kinds.contains(&kind));
        let Some(name) = KNOWN.iter().filter(drives).find_map(|known| known.transports.first()) else {
            fail!(UNSUPPORTED, "{} memory is not part of this release", kind.name());
        };
        let reason = self.config.tls.allows(name).then(|| self.why_not(name)).flatten();
        let reason = reason.unwrap_or_else(|| "is left out by UCX_TLS".into());
        fail!(UNSUPPORTED, "{} memory cannot be used: {name} {reason}", kind.name())
    }

    /// Only an unknown plugin could offer a name that no table has.
    fn may_exist(&self, transport: &str) -> bool {
        every_name().any(|name| name == transport) || self.slots.iter().any(|slot| slot.known.is_none())
    }

    /// `None` if the name works after all, for something other than messages.
    fn why_not(&self, transport: &str) -> Option<String> {
        if let Some(setting) = self.config.tls.turned_off_by(transport) {
            return Some(format!("has no device that {setting} allows"));
        }
        let known = KNOWN.iter().find(|known| known.transports.contains(&transport));
        let may_be =
            |part| known.map_or(!every_name().any(|name| name == transport), |known| known.part == part);
        let copies =
            |plugin: &dyn Plugin, set: &_| Ok(plugin.cpu_copy(set)?.is_some_and(|it| it.name() == transport));
        let connects = |plugin: &dyn Plugin, set: &_| {
            Ok(plugin.connection_manager(set)?.is_some_and(|it| it.name() == transport))
        };
        // Of our own plugins, only the one with that name is worth loading.
        let asked = |part| {
            self.offering(part)
                .filter(|slot| slot.known.is_none_or(|known| known.transports.contains(&transport)))
        };
        if self.gpu_transports().any(|name| name == transport)
            || may_be(Part::Connections)
                && (known.is_some() || asked(Part::Connections).any(|slot| self.ask(slot, connects)))
            || may_be(Part::CpuCopy) && asked(Part::CpuCopy).any(|slot| self.ask(slot, copies))
            || may_be(Part::SingleCopy) && self.single_copy().is_some_and(|copier| copier.name() == transport)
        {
            return None;
        }
        const NO_DEVICE: &str = "has no usable device that UCX_NET_DEVICES allows";
        let namesake = self.slots.iter().find(|slot| slot.known.is_none() && slot.module() == transport);
        Some(match known {
            Some(known) => match self.slots.iter().find(|slot| slot.name == known.stem) {
                None => format!("needs the package {}, which is not installed", known.package),
                Some(slot) => match slot.idle() {
                    Some(reason) => format!("is idle ({}, of {}: {reason})", slot.label(), known.package),
                    // Another single-copy plugin does its work.
                    None if may_be(Part::SingleCopy) && self.single_copy().is_some() => return None,
                    None => NO_DEVICE.into(),
                },
            },
            None if let Some(slot) = namesake => {
                slot.idle().map_or(NO_DEVICE.into(), |reason| format!("is idle ({}: {reason})", slot.label()))
            }
            None if BUILT_IN.contains(&transport) => NO_DEVICE.into(),
            None if NOT_BUILT.split(' ').any(|name| name == transport) => {
                "is not part of this release".into()
            }
            None => match suggest::nearest(transport, every_name()) {
                Some(meant) => format!("is not a transport (did you mean {meant}?)"),
                None => "is not a transport that `ucx_info -d` lists".into(),
            },
        })
    }
}

fn every_name() -> impl Iterator<Item = &'static str> {
    let plugins = KNOWN.iter().flat_map(|known| known.transports);
    let aliases = ALIASES.iter().map(|(alias, _)| alias);
    BUILT_IN.iter().chain(aliases).chain(plugins).copied().chain(NOT_BUILT.split(' '))
}
