//! The part that lists a plugin's [`Device`]s.

use std::os::fd::{AsRawFd, BorrowedFd};

use abi_stable::StableAbi;

use super::card::CardPart;
use super::ffi::{Bytes, Callback, Explain, Object, PANICKED, explained, table};
use super::settings::{self, RawSettings};
use super::transport::{Extras, TransportProxy, TransportTable};
use crate::settings::Settings;
use crate::{
    Access, Card, Device, DeviceInfo, Plugin, Registration, Result, Status, Traits, Transport, WorkerInfo,
};

#[derive(StableAbi)]
#[repr(C)]
pub struct RawDevice {
    object: Object,
    table: &'static DeviceTable,
    transport: Bytes,
    name: Bytes,
    traits: Traits,
}

#[derive(StableAbi)]
#[repr(C)]
pub struct RawTransport {
    object: Object,
    table: &'static TransportTable,
}

table! {
    struct DevicesPart for &dyn Plugin {
        fn list(&plugin, given: RawSettings, each: Callback<RawDevice>, why: Explain) -> Status, else PANICKED, {
            why.status(plugin.devices(&settings::receive(given)).map(|devices| {
                for device in devices {
                    let DeviceInfo { transport, name, traits } = device.info().clone();
                    let (object, table) = (Object::own(device), &DeviceTable::LOCAL);
                    let (transport, name) = (Bytes::of(&transport), Bytes::of(&name));
                    each.call(RawDevice { object, table, transport, name, traits });
                }
            }))
        }
    }
}

table! {
    struct DeviceTable for Box<dyn Device> {
        fn open(&device, worker: WorkerInfo, made: Callback<RawTransport>, why: Explain)
            -> Status, else PANICKED, {
            why.status(device.open(worker).map(|transport| {
                made.call(RawTransport { object: Object::own(transport), table: &TransportTable::LOCAL })
            }))
        }
        fn register(&device, address: *mut u8, length: usize, access: Access, made: &mut Registration, why: Explain)
            -> Status, else PANICKED, {
            why.status(device.register(address, length, access).map(|registration| *made = registration))
        }
        fn register_dma_buf(
            &device, file: i32, offset: u64, address: u64, length: usize, access: Access, made: &mut Registration,
            why: Explain
        ) -> Status, else PANICKED, {
            let registered = device.register_dma_buf(BorrowedFd::borrow_raw(file), offset, address, length, access);
            why.status(registered.map(|registration| *made = registration))
        }
        fn deregister(&device, registration: Registration) {
            device.deregister(registration)
        }
    }
}

impl DevicesPart {
    /// # Safety
    /// `plugin`, the parts and `self` come from one entry.
    pub unsafe fn devices(
        &self,
        plugin: &Object,
        (cards, extras): (Option<&'static CardPart>, Extras),
        given: &Settings,
    ) -> Result<Vec<Box<dyn Device>>> {
        let mut devices: Vec<Box<dyn Device>> = Vec::new();
        let mut each = |RawDevice { object, table, transport, name, traits }| {
            // SAFETY: the names are lent for the length of the callback.
            let info = unsafe { DeviceInfo { transport: transport.text(), name: name.text(), traits } };
            // SAFETY: the caller's promise.
            let card = cards.and_then(|part| Some((unsafe { part.card(&object) }?, part)));
            devices.push(Box::new(DeviceProxy { object, table, extras, info, card }));
        };
        settings::lend(given, |given| {
            // SAFETY: the caller's promise.
            explained(|why| unsafe { (self.list)(plugin, given, Callback::new(&mut each), why) })
        })?;
        Ok(devices)
    }
}

struct DeviceProxy {
    object: Object,
    table: &'static DeviceTable,
    extras: Extras,
    info: DeviceInfo,
    card: Option<(Card, &'static CardPart)>,
}

// SAFETY: the object is a `Device`, which is `Send`.
unsafe impl Send for DeviceProxy {}
// SAFETY: the object is a `Device`, which is `Sync`.
unsafe impl Sync for DeviceProxy {}

impl Device for DeviceProxy {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn card(&self) -> Option<&Card> {
        self.card.as_ref().map(|(card, _)| card)
    }

    fn check(&self) -> Result<()> {
        let Some((_, part)) = self.card else { return Ok(()) };
        // SAFETY: the part is of the device's plugin.
        explained(|why| unsafe { (part.check)(&self.object, why) })
    }

    fn open(&self, worker: WorkerInfo) -> Result<Box<dyn Transport>> {
        let mut opened = None;
        let mut made = |RawTransport { object, table }| {
            // SAFETY: the plugin paired the transport with its table.
            opened = Some(unsafe { TransportProxy::new(object, table, self.extras) });
        };
        // SAFETY: the plugin paired the device with its table.
        explained(|why| unsafe { (self.table.open)(&self.object, worker, Callback::new(&mut made), why) })?;
        Ok(Box::new(opened.ok_or(PANICKED)?))
    }

    unsafe fn register(&self, address: *mut u8, length: usize, access: Access) -> Result<Registration> {
        let mut made = Registration::default();
        // SAFETY: the plugin paired the device with its table; the rest is the caller's promise.
        explained(|why| unsafe {
            (self.table.register)(&self.object, address, length, access, &mut made, why)
        })?;
        Ok(made)
    }

    unsafe fn register_dma_buf(
        &self,
        file: BorrowedFd<'_>,
        offset: u64,
        address: u64,
        length: usize,
        access: Access,
    ) -> Result<Registration> {
        let (file, mut made) = (file.as_raw_fd(), Registration::default());
        // SAFETY: the plugin paired the device with its table; the rest is the caller's promise.
        explained(|why| unsafe {
            (self.table.register_dma_buf)(&self.object, file, offset, address, length, access, &mut made, why)
        })?;
        Ok(made)
    }

    unsafe fn deregister(&self, registration: Registration) {
        // SAFETY: the plugin paired the device with its table; the rest is the caller's promise.
        unsafe { (self.table.deregister)(&self.object, registration) }
    }
}
