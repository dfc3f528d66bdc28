//! A context's regions, by id and by address, and what they share with peers on the host.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use ucx_plugin_api::Access;

use super::arena::Arena;
use super::gpu::Gpu;
use super::roster::{Entry, Rosters};
use super::{Memh, Region, Span};

#[derive(Default)]
pub(crate) struct Regions {
    by_id: RwLock<HashMap<u64, Arc<Region>>>,
    by_address: RwLock<BTreeMap<(u64, u64), Arc<Region>>>,
    arena: Arena,
    pub(super) rosters: Rosters,
}

impl Regions {
    /// What a new region needs so that peers on this host can reach it by themselves.
    pub fn share(&self) -> Option<(Entry, &Arena)> {
        Some((self.rosters.enter()?, &self.arena))
    }

    pub fn insert(&self, region: Region) -> Arc<Region> {
        let region = Arc::new(region);
        self.by_id.write().insert(region.id(), region.clone());
        self.by_address.write().insert((region.extent.address, region.id()), region.clone());
        region
    }

    pub fn remove(&self, region: &Region) {
        self.by_id.write().remove(&region.id());
        self.by_address.write().remove(&(region.extent.address, region.id()));
        region.revoke();
    }

    /// A forked child's copy of a region is not the one that keys name.
    pub fn find_own(&self, id: u64) -> Option<Arc<Region>> {
        self.find(id).filter(|region| region.maker.is_this_process())
    }

    pub fn find(&self, id: u64) -> Option<Arc<Region>> {
        self.by_id.read().get(&id).cloned()
    }

    /// Pins the region in which `span` starts, if there is one.
    pub fn pin_for_gpu(&self, span: Span, gpu: &Gpu) {
        if let Some((_, region)) = self.by_address.read().range(..=(span.address(), u64::MAX)).next_back()
            && span.address() - region.extent.address < region.extent.length
        {
            region.pin_for(gpu);
        }
    }

    /// A registration of the application's that covers `span`, among the few regions that start nearest.
    pub fn handle_covering(&self, domain: u8, span: Span, access: Access) -> Option<Memh> {
        self.by_address.read().range(..=(span.address(), u64::MAX)).rev().take(4).find_map(|(_, region)| {
            let holdings = region.holdings.read();
            holdings.as_ref()?.handles.iter().find(|handle| handle.covers(domain, span, access)).cloned()
        })
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        self.by_id.get_mut().values().for_each(|region| region.revoke());
    }
}
