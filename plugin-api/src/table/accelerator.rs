//! The parts that make a plugin's [`Accelerator`] and its [`CpuCopy`].

use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};

use abi_stable::StableAbi;

use super::card::GpuPlacePart;
use super::ffi::{Bytes, Callback, Explain, Object, PANICKED, Span, explained, table};
use super::settings::{self, RawSettings};
use crate::settings::Settings;
use crate::{
    Accelerator, AcceleratorInfo, Allocation, Block, CpuCopy, Direction, DmaBuf, Export, Location,
    MemoryKind, PciAddress, Plugin, Progress, Relay, Result, Staged, Status, Ticket,
};

/// After a panic nobody waits for a copy any longer, and nobody trusts one.
const ALL_FAILED: Progress = Progress { ended: Ticket(u64::MAX), failed: Ticket(u64::MAX) };

#[derive(StableAbi)]
#[repr(C)]
pub struct RawAccelerator {
    object: Object,
    table: &'static AcceleratorTable,
    copy_name: Bytes,
    ipc_name: Bytes,
    kinds: [MemoryKind; 2],
}

table! {
    struct AcceleratorPart for &dyn Plugin {
        fn open(&plugin, given: RawSettings, made: Callback<RawAccelerator>, why: Explain)
            -> Status, else PANICKED, {
            why.status(plugin.accelerator(&settings::receive(given)).map(|accelerator| {
                let Some(accelerator) = accelerator else { return };
                let AcceleratorInfo { copy_name, ipc_name, kinds } = accelerator.info().clone();
                let (copy_name, ipc_name) = (Bytes::of(&copy_name), Bytes::of(&ipc_name));
                let (object, table) = (Object::own(accelerator), &AcceleratorTable::LOCAL);
                made.call(RawAccelerator { object, table, copy_name, ipc_name, kinds });
            }))
        }
    }
}

table! {
    struct AcceleratorTable for Box<dyn Accelerator> {
        fn start(&gpu, each: Callback<Bytes>, why: Explain) -> Status, else PANICKED, {
            why.status(gpu.start().map(|devices| devices.iter().for_each(|name| each.call(Bytes::of(name)))))
        }
        fn identify(&gpu, address: u64, found: &mut Allocation) -> bool, else false, {
            gpu.identify(address).map(|allocation| *found = allocation).is_some()
        }
        fn follow_program(&gpu, at: &Location) {
            gpu.follow_program(at)
        }
        fn still_holds(&gpu, allocation: &Allocation) -> bool, else false, {
            gpu.still_holds(allocation)
        }
        fn allocate(&gpu, kind: MemoryKind, length: usize, made: &mut Allocation, why: Explain)
            -> Status, else PANICKED, {
            why.status(gpu.allocate(kind, length).map(|allocation| *made = allocation))
        }
        fn free(&gpu, allocation: &Allocation) {
            gpu.free(allocation)
        }
        fn copy(&gpu, to: &Location, from: &Location, length: usize, made: &mut Ticket)
            -> Status, else PANICKED, {
            gpu.copy(to, from, length).map(|ticket| *made = ticket).into()
        }
        fn read_ahead(&gpu, from: &Location, length: usize, made: &mut Staged) -> Status, else PANICKED, {
            gpu.read_ahead(from, length).map(|staged| *made = staged).into()
        }
        fn recycle(&gpu, staged: &Staged) {
            gpu.recycle(staged)
        }
        fn export(&gpu, at: &Location, length: usize, made: &mut Export) -> bool, else false, {
            gpu.export(at, length).map(|export| *made = export).is_some()
        }
        fn withdraw(&gpu, export: &Export) {
            gpu.withdraw(export)
        }
        fn copy_with_peer(
            &gpu, direction: Direction, local: &Allocation, export: &Export, blocks: Span<Block>, made: &mut Ticket
        ) -> Status, else PANICKED, {
            gpu.copy_with_peer(direction, local, export, blocks.get()).map(|ticket| *made = ticket).into()
        }
        fn relay(
            &gpu, direction: Direction, local: &Allocation, export: &Export, blocks: Span<Block>, made: &mut Relay
        ) -> Status, else PANICKED, {
            gpu.relay(direction, local, export, blocks.get()).map(|relay| *made = relay).into()
        }
        fn is_relaying(&gpu, relay: Relay) -> bool, else false, {
            gpu.is_relaying(relay)
        }
        fn end_relay(&gpu, relay: Relay) -> Status, else PANICKED, {
            gpu.end_relay(relay)
        }
        fn pin_host(&gpu, address: u64, length: usize) -> bool, else false, {
            gpu.pin_host(address, length)
        }
        fn unpin_host(&gpu, address: u64) {
            gpu.unpin_host(address)
        }
        fn poll(&gpu) -> Progress, else ALL_FAILED, {
            gpu.poll()
        }
        fn dma_buf(&gpu, at: &Location, length: usize, offset: &mut u64) -> i32, else -1, {
            gpu.dma_buf(at, length).map_or(-1, |buffer| {
                *offset = buffer.offset;
                buffer.file.into_raw_fd()
            })
        }
    }
}

impl AcceleratorPart {
    /// # Safety
    /// `plugin`, `places` and `self` come from one entry.
    pub unsafe fn accelerator(
        &self,
        plugin: &Object,
        places: Option<&'static GpuPlacePart>,
        given: &Settings,
    ) -> Result<Option<Box<dyn Accelerator>>> {
        let mut accelerator: Option<Box<dyn Accelerator>> = None;
        let mut made = |RawAccelerator { object, table, copy_name, ipc_name, kinds }| {
            // SAFETY: the names are lent for the length of the callback.
            let info =
                unsafe { AcceleratorInfo { copy_name: copy_name.text(), ipc_name: ipc_name.text(), kinds } };
            accelerator = Some(Box::new(AcceleratorProxy { object, table, places, info }));
        };
        settings::lend(given, |given| {
            // SAFETY: the caller's promise.
            explained(|why| unsafe { (self.open)(plugin, given, Callback::new(&mut made), why) })
        })?;
        Ok(accelerator)
    }
}

struct AcceleratorProxy {
    object: Object,
    table: &'static AcceleratorTable,
    places: Option<&'static GpuPlacePart>,
    info: AcceleratorInfo,
}

// SAFETY: the object is an `Accelerator`, which is `Send`.
unsafe impl Send for AcceleratorProxy {}
// SAFETY: the object is an `Accelerator`, which is `Sync`.
unsafe impl Sync for AcceleratorProxy {}

macro_rules! call {
    ($proxy:ident.$method:ident($($argument:expr),*)) => {
        // SAFETY: the plugin paired the object with its table; the rest is the promise of the trait's caller.
        unsafe { ($proxy.table.$method)(&$proxy.object $(, $argument)*) }
    };
}

impl Accelerator for AcceleratorProxy {
    fn info(&self) -> &AcceleratorInfo {
        &self.info
    }

    fn start(&self) -> Result<Vec<String>> {
        let mut devices = Vec::new();
        // SAFETY: the name is lent for the length of the callback.
        let mut each = |name: Bytes| devices.push(unsafe { name.text() });
        explained(|why| call!(self.start(Callback::new(&mut each), why)))?;
        Ok(devices)
    }

    fn identify(&self, address: u64) -> Option<Allocation> {
        let mut found = Allocation::default();
        call!(self.identify(address, &mut found)).then_some(found)
    }

    fn follow_program(&self, at: &Location) {
        call!(self.follow_program(at))
    }

    fn still_holds(&self, allocation: &Allocation) -> bool {
        call!(self.still_holds(allocation))
    }

    fn allocate(&self, kind: MemoryKind, length: usize) -> Result<Allocation> {
        let mut made = Allocation::default();
        explained(|why| call!(self.allocate(kind, length, &mut made, why))).map(|()| made)
    }

    unsafe fn free(&self, allocation: &Allocation) {
        call!(self.free(allocation))
    }

    unsafe fn copy(&self, to: &Location, from: &Location, length: usize) -> Result<Ticket, Status> {
        let mut made = Ticket::default();
        call!(self.copy(to, from, length, &mut made)).check().map(|()| made)
    }

    unsafe fn read_ahead(&self, from: &Location, length: usize) -> Result<Staged, Status> {
        let mut made = Staged { ticket: Ticket::default(), address: 0, length: 0 };
        call!(self.read_ahead(from, length, &mut made)).check().map(|()| made)
    }

    fn recycle(&self, staged: &Staged) {
        call!(self.recycle(staged))
    }

    unsafe fn export(&self, at: &Location, length: usize) -> Option<Export> {
        let mut made = Export::default();
        call!(self.export(at, length, &mut made)).then_some(made)
    }

    fn withdraw(&self, export: &Export) {
        call!(self.withdraw(export))
    }

    unsafe fn copy_with_peer(
        &self,
        direction: Direction,
        local: &Allocation,
        export: &Export,
        blocks: &[Block],
    ) -> Result<Ticket, Status> {
        let mut made = Ticket::default();
        call!(self.copy_with_peer(direction, local, export, Span::new(blocks), &mut made))
            .check()
            .map(|()| made)
    }

    unsafe fn relay(
        &self,
        direction: Direction,
        local: &Allocation,
        export: &Export,
        blocks: &[Block],
    ) -> Result<Relay, Status> {
        let mut made = Relay::default();
        call!(self.relay(direction, local, export, Span::new(blocks), &mut made)).check().map(|()| made)
    }

    fn is_relaying(&self, relay: Relay) -> bool {
        call!(self.is_relaying(relay))
    }

    fn end_relay(&self, relay: Relay) -> Status {
        call!(self.end_relay(relay))
    }

    unsafe fn pin_host(&self, address: u64, length: usize) -> bool {
        call!(self.pin_host(address, length))
    }

    unsafe fn unpin_host(&self, address: u64) {
        call!(self.unpin_host(address))
    }

    fn poll(&self) -> Progress {
        call!(self.poll())
    }

    fn pci_address(&self, allocation: &Allocation) -> Option<PciAddress> {
        let mut found = PciAddress::default();
        // SAFETY: the part is of the object's plugin.
        unsafe { (self.places?.pci_address)(&self.object, allocation, &mut found) }.then_some(found)
    }

    fn dma_buf(&self, at: &Location, length: usize) -> Option<DmaBuf> {
        let mut offset = 0;
        let descriptor = call!(self.dma_buf(at, length, &mut offset));
        // SAFETY: the plugin has given the descriptor up.
        (descriptor >= 0).then(|| DmaBuf { file: unsafe { OwnedFd::from_raw_fd(descriptor) }, offset })
    }
}

#[derive(StableAbi)]
#[repr(C)]
pub struct RawCpuCopy {
    object: Object,
    table: &'static CpuCopyTable,
    name: Bytes,
}

table! {
    struct CpuCopyPart for &dyn Plugin {
        fn open(&plugin, given: RawSettings, made: Callback<RawCpuCopy>, why: Explain) -> Status, else PANICKED, {
            why.status(plugin.cpu_copy(&settings::receive(given)).map(|copier| {
                let Some(copier) = copier else { return };
                let (name, table) = (copier.name().to_owned(), &CpuCopyTable::LOCAL);
                made.call(RawCpuCopy { object: Object::own(copier), table, name: Bytes::of(&name) });
            }))
        }
    }
}

table! {
    struct CpuCopyTable for Box<dyn CpuCopy> {
        fn copy(&copier, to: &Location, from: &Location, length: usize) -> bool, else false, {
            copier.copy(to, from, length)
        }
    }
}

impl CpuCopyPart {
    /// # Safety
    /// `plugin` and `self` come from one entry.
    pub unsafe fn cpu_copy(&self, plugin: &Object, given: &Settings) -> Result<Option<Box<dyn CpuCopy>>> {
        let mut copier: Option<Box<dyn CpuCopy>> = None;
        let mut made = |RawCpuCopy { object, table, name }| {
            // SAFETY: the name is lent for the length of the callback.
            copier = Some(Box::new(CpuCopyProxy { object, table, name: unsafe { name.text() } }));
        };
        settings::lend(given, |given| {
            // SAFETY: the caller's promise.
            explained(|why| unsafe { (self.open)(plugin, given, Callback::new(&mut made), why) })
        })?;
        Ok(copier)
    }
}

struct CpuCopyProxy {
    object: Object,
    table: &'static CpuCopyTable,
    name: String,
}

// SAFETY: the object is a `CpuCopy`, which is `Send`.
unsafe impl Send for CpuCopyProxy {}
// SAFETY: the object is a `CpuCopy`, which is `Sync`.
unsafe impl Sync for CpuCopyProxy {}

impl CpuCopy for CpuCopyProxy {
    fn name(&self) -> &str {
        &self.name
    }

    unsafe fn copy(&self, to: &Location, from: &Location, length: usize) -> bool {
        call!(self.copy(to, from, length))
    }
}
