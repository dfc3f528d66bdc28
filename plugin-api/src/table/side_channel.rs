//! The part that makes a plugin's [`SideChannel`]s.

use std::slice;
use std::time::Duration;

use abi_stable::StableAbi;

use super::ffi::{Bytes, Callback, Explain, Object, PANICKED, explained, table};
use crate::{Plugin, Result, SideChannel, Status};

#[derive(StableAbi)]
#[repr(C)]
pub struct RawChannel {
    object: Object,
    table: &'static ChannelTable,
}

// SAFETY: the object is a `SideChannel`, which is `Send`.
unsafe impl Send for RawChannel {}

table! {
    struct SideChannelPart for &dyn Plugin {
        fn open(&plugin, device: Bytes, server: Option<&Bytes>, made: Callback<RawChannel>, why: Explain)
            -> Status, else PANICKED, {
            let server = server.map(|server| server.text());
            why.status(plugin.side_channel(&device.text(), server.as_deref()).map(|channel| {
                let Some(channel) = channel else { return };
                made.call(RawChannel { object: Object::own(channel), table: &ChannelTable::LOCAL });
            }))
        }
    }
}

table! {
    struct ChannelTable for Box<dyn SideChannel> {
        fn send(&channel: mut, bytes: Bytes, why: Explain) -> Status, else PANICKED, {
            why.status(channel.send(bytes.get()))
        }
        fn receive(&channel: mut, start: *mut u8, length: &mut usize, wait_us: u64, why: Explain)
            -> Status, else PANICKED, {
            let bytes = slice::from_raw_parts_mut(start, *length);
            why.status(channel.receive(bytes, Duration::from_micros(wait_us)).map(|count| *length = count))
        }
    }
}

impl SideChannelPart {
    /// # Safety
    /// `plugin` and `self` come from one entry.
    pub unsafe fn channel(
        &self,
        plugin: &Object,
        device: &str,
        server: Option<&str>,
    ) -> Result<Option<Box<dyn SideChannel>>> {
        let (device, server) = (Bytes::of(device), server.map(Bytes::of));
        let mut channel: Option<Box<dyn SideChannel>> = None;
        let mut made = |raw: RawChannel| channel = Some(Box::new(raw));
        // SAFETY: the caller's promise.
        explained(|why| unsafe {
            (self.open)(plugin, device, server.as_ref(), Callback::new(&mut made), why)
        })?;
        Ok(channel)
    }
}

impl SideChannel for RawChannel {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the plugin paired the object with its table.
        explained(|why| unsafe { (self.table.send)(&self.object, Bytes::new(bytes), why) })
    }

    fn receive(&mut self, bytes: &mut [u8], wait: Duration) -> Result<usize> {
        let (start, mut length) = (bytes.as_mut_ptr(), bytes.len());
        let wait_us = wait.as_micros().try_into().unwrap_or(u64::MAX);
        // SAFETY: the plugin paired the object with its table, and the bytes outlive the call.
        explained(|why| unsafe { (self.table.receive)(&self.object, start, &mut length, wait_us, why) })?;
        Ok(length)
    }
}
