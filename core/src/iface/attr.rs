//! What an interface can do, and what it costs. Protocols ask this, and never a transport's name.

use std::sync::Arc;

use ucx_plugin_api::{Card, Device, DeviceInfo, Error, Lane, MAX_SHORT, Scope, Status, Transport, log};

use crate::config::Config;

const TYPICAL_MESSAGE: u64 = 4096;

/// A device that a context may use.
pub struct Resource {
    pub info: DeviceInfo,
    /// The context's number for the device's memory domain, or zero.
    pub domain: u8,
    /// `None` for shared memory, which workers open themselves so that they can call it with static dispatch.
    pub device: Option<Arc<dyn Device>>,
    /// No worker opens it: it does not work, or a faster one on its port speaks the same.
    pub is_idle: bool,
}

impl Resource {
    pub fn card(&self) -> Option<&Card> {
        self.device.as_ref()?.card()
    }

    /// Its name in addresses. Only equal ones connect.
    pub fn speaks(&self) -> &str {
        self.card().map_or(&self.info.transport, |card| &card.speaks)
    }

    pub fn is_remote(&self) -> bool {
        self.info.traits.scope == Scope::Network
    }

    /// Says why it is not used.
    pub fn explain(&self, error: &Error) {
        let news = format!("not using {}/{}: {error}", self.info.transport, self.info.name);
        match error.status {
            // An adapter that lacks one of its plugin's transports is nothing to warn of.
            Status::UNSUPPORTED => log!(Diag, "{news}"),
            _ => crate::logging::warn_once(news),
        }
    }

    /// The nanoseconds by which devices are compared, in a job of so many peers.
    pub fn typical_time(&self, peers: usize) -> u64 {
        let traits = self.info.traits;
        let time = u64::from(traits.latency_ns) + TYPICAL_MESSAGE * 1_000_000_000 / traits.bandwidth.max(1);
        if peers > traits.scales_to as usize { 2 * time } else { time }
    }
}

/// A worker's number for one of its interfaces.
pub type IfaceId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IfaceLane {
    pub iface: IfaceId,
    pub lane: Lane,
}

/// How a lane's [`ShortSend`](ucx_plugin_api::ShortSend) is reached.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ShortPath {
    #[default]
    None,
    Static(Lane),
    Dynamic,
    /// The worker hands the message to itself.
    Loopback,
}

#[derive(Clone)]
pub struct IfaceAttr {
    pub id: IfaceId,
    pub info: DeviceInfo,
    pub speaks: Box<str>,
    /// See [`Card::paths`]. Only a card has it.
    pub paths: Option<[u32; 2]>,
    pub typical_time: u64,
    pub domain: u8,
    short_send: bool,
    pub in_place: bool,
    pub peer_memory: bool,
    /// The longest message that goes without waiting for its receiver.
    pub eager_limit: usize,
    /// Whether that is the job's own choice.
    pub is_limit_set: bool,
}

impl IfaceAttr {
    /// A rendezvous adds a round trip. Where it saves no copy of an expected message, it starts when that is a
    /// sixteenth of the transfer's time; where a device then moves the data, as soon as the two are equal.
    pub fn new(
        id: IfaceId,
        resource: &Resource,
        transport: &mut dyn Transport,
        (config, peers): (&Config, usize),
    ) -> Self {
        let (traits, domain, thresholds) = (resource.info.traits, resource.domain, config.rndv_thresh);
        let chosen = if traits.scope == Scope::Network { thresholds.inter } else { thresholds.intra };
        let round_trip = 2 * u128::from(traits.latency_ns) * u128::from(traits.bandwidth) / 1_000_000_000;
        // However slow a card is, its read and the two messages around it cost more than a few packets.
        let modelled = if domain == 0 { round_trip * 16 } else { round_trip.max(32 << 10) };
        let modelled = modelled.clamp(8 << 10, 512 << 10) as usize;
        Self {
            id,
            info: resource.info.clone(),
            speaks: resource.speaks().into(),
            paths: resource.card().map(|card| card.paths),
            typical_time: resource.typical_time(peers),
            domain,
            short_send: transport.short_send().is_some(),
            in_place: transport.in_place().is_some(),
            peer_memory: resource.device.is_none(),
            eager_limit: chosen.map_or(modelled.next_power_of_two(), |threshold| threshold.saturating_sub(1)),
            is_limit_set: chosen.is_some(),
        }
    }

    /// For a link on which all has to go as frames, which can be sent again.
    pub fn with_frames_only(&self) -> Arc<Self> {
        Arc::new(Self { domain: 0, short_send: false, in_place: false, ..self.clone() })
    }

    pub fn is_loopback(&self) -> bool {
        self.info.traits.scope == Scope::Worker
    }

    pub fn is_remote(&self) -> bool {
        self.info.traits.scope == Scope::Network
    }

    pub fn is_card(&self) -> bool {
        self.paths.is_some()
    }

    /// Long enough to make headers and system calls negligible. A power of two, so as not to cut elements.
    pub fn piece_length(&self) -> usize {
        self.eager_limit.clamp(64 << 10, 512 << 10).next_power_of_two()
    }

    pub fn short_path(&self, lane: Lane) -> ShortPath {
        match self {
            // The short path does not look at the threshold, so one that is set very low turns it off.
            Self { eager_limit: ..MAX_SHORT, .. } => ShortPath::None,
            Self { peer_memory: true, .. } => ShortPath::Static(lane),
            Self { short_send: true, .. } => ShortPath::Dynamic,
            _ if self.is_loopback() => ShortPath::Loopback,
            _ => ShortPath::None,
        }
    }
}
