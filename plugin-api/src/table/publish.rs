//! The part through which a plugin reads the process's state.

use abi_stable::StableAbi;

use super::ffi::{Bytes, Callback, Explain, Object, PANICKED, explained, table};
use crate::{Plugin, Result, Snapshot, Status};

#[derive(StableAbi)]
#[repr(C)]
pub struct RawSnapshot {
    object: Object,
    table: &'static SnapshotTable,
}

// SAFETY: the object is a `Snapshot`, which is `Send`.
unsafe impl Send for RawSnapshot {}

impl RawSnapshot {
    fn take(&self) -> String {
        let mut snapshot = String::new();
        // SAFETY: the core paired the object with its table, and lends the text for the length of the callback.
        unsafe { (self.table.take)(&self.object, Callback::new(&mut |text: Bytes| snapshot = text.text())) };
        snapshot
    }
}

table! {
    struct SnapshotTable for Snapshot {
        fn take(&snapshot, text: Callback<Bytes>) {
            text.call(Bytes::of(&snapshot()))
        }
    }
}

table! {
    struct PublishPart for &dyn Plugin {
        fn start(&plugin, snapshot: RawSnapshot, publishes: &mut bool, why: Explain) -> Status, else PANICKED, {
            why.status(plugin.publish(Box::new(move || snapshot.take())).map(|answer| *publishes = answer))
        }
    }
}

impl PublishPart {
    /// # Safety
    /// `plugin` and `self` come from one entry.
    pub unsafe fn publish(&self, plugin: &Object, snapshot: Snapshot) -> Result<bool> {
        let snapshot = RawSnapshot { object: Object::own(snapshot), table: &SnapshotTable::LOCAL };
        let mut publishes = false;
        // SAFETY: the caller's promise.
        explained(|why| unsafe { (self.start)(plugin, snapshot, &mut publishes, why) }).map(|()| publishes)
    }
}
