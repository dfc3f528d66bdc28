//! The [`Accelerator`] that any [`Driver`] makes.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use ucx_plugin_api::settings::{Declaration, Settings};
use ucx_plugin_api::{
    Accelerator, AcceleratorInfo, Allocation, Block, Direction, DmaBuf, Export, Generation, Location,
    MemoryKind, PciAddress, Progress, Relay, Result, Staged, Status, Ticket, fail, log,
};

use crate::Options;
use crate::driver::{Driver, Side, Step};
use crate::lanes::Setup;
use crate::sharing::{Accesses, Sharing};

pub struct Gpu<D: Driver> {
    /// In a forked child its queues, mappings and threads are still the parent's.
    sharing: ManuallyDrop<Sharing<D>>,
    maker: Generation,
    setup: Arc<Setup<D>>,
    info: AcceleratorInfo,
}

impl<D: Driver> Gpu<D> {
    fn prefix() -> String {
        D::VENDOR.to_uppercase() + "_"
    }

    /// For [`Plugin::settings`](ucx_plugin_api::Plugin::settings).
    pub fn settings() -> Vec<Declaration> {
        Options::declare(&[&Self::prefix()])
    }

    /// For [`Plugin::accelerator`](ucx_plugin_api::Plugin::accelerator).
    pub fn open(driver: D, settings: &Settings) -> Result<Option<Box<dyn Accelerator>>> {
        let setup = Arc::new(Setup { driver, options: Options::read(settings, &[&Self::prefix()])? });
        let [copy_name, ipc_name] = ["copy", "ipc"].map(|way| format!("{}_{way}", D::VENDOR));
        let info = AcceleratorInfo { copy_name, ipc_name, kinds: D::KINDS };
        let sharing = ManuallyDrop::new(Sharing::new(&setup));
        Ok(Some(Box::new(Self { sharing, maker: Generation::current(), setup, info })))
    }
}

impl<D: Driver> Accelerator for Gpu<D> {
    fn info(&self) -> &AcceleratorInfo {
        &self.info
    }

    fn start(&self) -> Result<Vec<String>> {
        self.setup.driver.start()
    }

    fn identify(&self, address: u64) -> Option<Allocation> {
        let allocation = self.setup.driver.identify(address)?;
        self.follow_program(&Location { address, allocation });
        Some(allocation)
    }

    fn follow_program(&self, at: &Location) {
        self.setup.driver.follow_program(at, self.setup.options.await_default_stream);
    }

    fn still_holds(&self, allocation: &Allocation) -> bool {
        self.setup.driver.still_holds(allocation.base, allocation.id)
    }

    fn allocate(&self, kind: MemoryKind, length: usize) -> Result<Allocation> {
        self.setup.driver.start()?;
        let address = self.setup.driver.allocate(None, kind, length.max(1))?;
        match self.identify(address) {
            Some(allocation) => Ok(allocation),
            None => fail!(IO_ERROR, "the runtime does not know the {} memory that it gave", kind.name()),
        }
    }

    unsafe fn free(&self, allocation: &Allocation) {
        // SAFETY: the caller's contract.
        unsafe { self.setup.driver.free(allocation) }
    }

    unsafe fn copy(&self, to: &Location, from: &Location, length: usize) -> Result<Ticket, Status> {
        let step = Step { to: Side::of(to, length)?, from: Side::of(from, length)?, length };
        let context = step.to.context.or(step.from.context).ok_or(Status::INVALID_PARAM)?;
        if length == 0 {
            return Ok(Ticket::default());
        }
        let lanes = &mut self.sharing.copier().lanes;
        let (lane, ticket, driver) = lanes.open(context)?;
        // SAFETY: the caller's contract.
        unsafe {
            match from.is_host() {
                true => lane.store(ticket, step.to, from.address, length),
                false => lane.copy(driver, ticket, [step], None),
            }
        }
        Ok(ticket)
    }

    unsafe fn read_ahead(&self, from: &Location, length: usize) -> Result<Staged, Status> {
        let (from, lanes) = (Side::of(from, length)?, &mut self.sharing.copier().lanes);
        let (lane, ticket, _) =
            lanes.open(from.context.filter(|_| length > 0).ok_or(Status::INVALID_PARAM)?)?;
        // SAFETY: the caller's contract.
        unsafe { lane.read_ahead(ticket, from, length) }.ok_or(Status::NO_RESOURCE)
    }

    fn recycle(&self, staged: &Staged) {
        let lanes = &mut self.sharing.copier().lanes;
        if let Some(lane) = lanes.iter_mut().find(|lane| lane.staging.contains(staged.address)) {
            lane.staging.end_loan(staged.address);
        }
    }

    unsafe fn export(&self, at: &Location, length: usize) -> Option<Export> {
        // SAFETY: the caller's contract.
        unsafe { self.sharing.export(at, length) }
    }

    fn withdraw(&self, export: &Export) {
        if self.maker.is_current() {
            self.sharing.withdraw(export);
        }
    }

    unsafe fn copy_with_peer(
        &self,
        direction: Direction,
        local: &Allocation,
        export: &Export,
        blocks: &[Block],
    ) -> Result<Ticket, Status> {
        // SAFETY: the caller's contract.
        unsafe { self.sharing.copy_mapped(export, Accesses::new(direction, local, blocks)?) }
    }

    unsafe fn relay(
        &self,
        direction: Direction,
        local: &Allocation,
        export: &Export,
        blocks: &[Block],
    ) -> Result<Relay, Status> {
        // SAFETY: the caller's contract.
        unsafe { self.sharing.relay(export, Accesses::new(direction, local, blocks)?) }
    }

    fn is_relaying(&self, relay: Relay) -> bool {
        self.sharing.copier().is_relaying(relay)
    }

    fn end_relay(&self, relay: Relay) -> Status {
        self.sharing.copier().end_relay(relay).into()
    }

    unsafe fn pin_host(&self, address: u64, length: usize) -> bool {
        let Some(context) = self.sharing.copier().lanes.any_context() else { return false };
        // SAFETY: the caller's contract.
        let pinned = unsafe { self.setup.driver.pin(context, address, length) };
        pinned.inspect_err(|error| log!(Diag, "{error}; that host memory is staged")).is_ok()
    }

    unsafe fn unpin_host(&self, address: u64) {
        // SAFETY: the caller's contract.
        unsafe { self.setup.driver.unpin(address) }
    }

    fn poll(&self) -> Progress {
        self.sharing.copier().poll()
    }

    fn pci_address(&self, allocation: &Allocation) -> Option<PciAddress> {
        self.setup.driver.pci_address(allocation.context)
    }

    fn dma_buf(&self, at: &Location, length: usize) -> Option<DmaBuf> {
        self.setup.options.dma_buf.then(|| self.setup.driver.dma_buf(at, length))?
    }
}

impl<D: Driver> Drop for Gpu<D> {
    fn drop(&mut self) {
        if self.maker.is_current() {
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.sharing) };
        }
    }
}
