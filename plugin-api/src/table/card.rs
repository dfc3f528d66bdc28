//! The parts for a device's [`Card`], a transport's [`Scout`](crate::Scout), and a GPU's place beside the cards.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use abi_stable::StableAbi;

use super::ffi::{Bytes, Callback, Explain, Object, PANICKED, table};
use crate::{Accelerator, Allocation, Card, Device, Finding, Lane, PciAddress, Status, Token, Transport};

#[derive(StableAbi)]
#[repr(C)]
pub struct RawCard {
    sysfs: Bytes,
    speaks: Bytes,
    paths: [u32; 2],
}

table! {
    struct CardPart for Box<dyn Device> {
        fn describe(&device, found: Callback<RawCard>) {
            let Some(&Card { ref sysfs, ref speaks, paths }) = device.card() else { return };
            let (sysfs, speaks) = (Bytes::new(sysfs.as_os_str().as_bytes()), Bytes::of(speaks));
            found.call(RawCard { sysfs, speaks, paths })
        }
        fn check(&device, why: Explain) -> Status, else PANICKED, {
            why.status(device.check())
        }
    }
}

impl CardPart {
    /// # Safety
    /// `device` and `self` come from one plugin.
    pub unsafe fn card(&self, device: &Object) -> Option<Card> {
        let mut card = None;
        let mut found = |RawCard { sysfs, speaks, paths }| {
            // SAFETY: the names are lent for the length of the callback.
            let (sysfs, speaks) = unsafe { (OsStr::from_bytes(sysfs.get()).into(), speaks.text()) };
            card = Some(Card { sysfs, speaks, paths });
        };
        // SAFETY: the caller's promise.
        unsafe { (self.describe)(device, Callback::new(&mut found)) };
        card
    }
}

table! {
    struct ScoutPart for Box<dyn Transport> {
        fn is_offered(&transport: mut) -> bool, else false, {
            transport.scout().is_some()
        }
        fn probe(&transport: mut, address: Bytes, token: Token) {
            transport.scout().into_iter().for_each(|scout| scout.probe(address.get(), token))
        }
        fn next_finding(&transport: mut, next: &mut Finding) -> bool, else false, {
            transport.scout().and_then(|scout| scout.next_finding()).map(|found| *next = found).is_some()
        }
        fn is_unanswered(&transport: mut, lane: Lane) -> bool, else false, {
            transport.scout().is_some_and(|scout| scout.is_unanswered(lane))
        }
        fn withdraw(&transport: mut, lane: Lane) -> bool, else false, {
            transport.scout().is_some_and(|scout| scout.withdraw(lane))
        }
        fn expect_failover(&transport: mut, lane: Lane) {
            transport.scout().into_iter().for_each(|scout| scout.expect_failover(lane))
        }
    }
}

table! {
    struct GpuPlacePart for Box<dyn Accelerator> {
        fn pci_address(&gpu, allocation: &Allocation, found: &mut PciAddress) -> bool, else false, {
            gpu.pci_address(allocation).map(|address| *found = address).is_some()
        }
    }
}
