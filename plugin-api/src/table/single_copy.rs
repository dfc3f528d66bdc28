//! The part that makes a plugin's [`SingleCopy`].

use std::ffi::c_void;

use abi_stable::StableAbi;

use super::copy_list::CopyListPart;
use super::ffi::{Bytes, Callback, Explain, Object, PANICKED, Span, explained, table};
use super::settings::{self, RawSettings};
use crate::settings::Settings;
use crate::single_copy::copy_each;
use crate::{Attachment, Direction, Naming, PeerCopy, Plugin, Result, SingleCopy, Status, Touch};

#[derive(StableAbi)]
#[repr(C)]
pub struct RawSingleCopy {
    object: Object,
    table: &'static SingleCopyTable,
    name: Bytes,
    naming: Naming,
}

#[derive(StableAbi)]
#[repr(C)]
pub struct RawAttachment {
    object: Object,
    table: &'static AttachmentTable,
    start: *mut u8,
    catches_faults: bool,
}

#[derive(StableAbi)]
#[repr(C)]
pub struct RawTouch {
    touch: unsafe extern "C" fn(*mut c_void),
    argument: *mut c_void,
}

table! {
    struct SingleCopyPart for &dyn Plugin {
        fn open(&plugin, given: RawSettings, made: Callback<RawSingleCopy>, why: Explain)
            -> Status, else PANICKED, {
            why.status(plugin.single_copy(&settings::receive(given)).map(|copier| {
                let Some(copier) = copier else { return };
                let (name, naming, table) = (copier.name().to_owned(), copier.naming(), &SingleCopyTable::LOCAL);
                made.call(RawSingleCopy { object: Object::own(copier), table, name: Bytes::of(&name), naming });
            }))
        }
    }
}

table! {
    struct SingleCopyTable for Box<dyn SingleCopy> {
        fn copy(&copier, copy: &PeerCopy) -> Status, else PANICKED, {
            copier.copy(copy)
        }
        fn grant(&copier, start: *const u8, length: usize, made: &mut u64, why: Explain)
            -> Status, else PANICKED, {
            why.status(copier.grant(start, length).map(|cookie| *made = cookie))
        }
        fn revoke(&copier, cookie: u64) {
            copier.revoke(cookie)
        }
        fn attach(&copier, cookie: u64, address: u64, length: usize, made: Callback<RawAttachment>, why: Explain)
            -> Status, else PANICKED, {
            why.status(copier.attach(cookie, address, length).map(|attachment| {
                let (start, catches_faults) = (attachment.start(), attachment.catches_faults());
                let (object, table) = (Object::own(attachment), &AttachmentTable::LOCAL);
                made.call(RawAttachment { object, table, start, catches_faults });
            }))
        }
    }
}

table! {
    struct AttachmentTable for Box<dyn Attachment> {
        fn copy(&attachment, direction: Direction, local: *mut u8, offset: usize, length: usize)
            -> Status, else PANICKED, {
            attachment.copy(direction, local, offset, length)
        }
        fn guard(&attachment, call: RawTouch) -> Status, else PANICKED, {
            attachment.guard(call.touch, call.argument)
        }
    }
}

impl SingleCopyPart {
    /// # Safety
    /// `plugin` and `self` come from one entry.
    pub unsafe fn single_copy(
        &self,
        plugin: &Object,
        lists: Option<&'static CopyListPart>,
        given: &Settings,
    ) -> Result<Option<Box<dyn SingleCopy>>> {
        let mut copier: Option<Box<dyn SingleCopy>> = None;
        let mut made = |RawSingleCopy { object, table, name, naming }| {
            // SAFETY: the name is lent for the length of the callback.
            let name = unsafe { name.text() };
            copier = Some(Box::new(SingleCopyProxy { object, table, lists, name, naming }));
        };
        settings::lend(given, |given| {
            // SAFETY: the caller's promise.
            explained(|why| unsafe { (self.open)(plugin, given, Callback::new(&mut made), why) })
        })?;
        Ok(copier)
    }
}

struct SingleCopyProxy {
    object: Object,
    table: &'static SingleCopyTable,
    lists: Option<&'static CopyListPart>,
    name: String,
    naming: Naming,
}

// SAFETY: the object is a `SingleCopy`, which is `Send`.
unsafe impl Send for SingleCopyProxy {}
// SAFETY: the object is a `SingleCopy`, which is `Sync`.
unsafe impl Sync for SingleCopyProxy {}

impl SingleCopy for SingleCopyProxy {
    fn name(&self) -> &str {
        &self.name
    }

    fn naming(&self) -> Naming {
        self.naming
    }

    unsafe fn copy(&self, copy: &PeerCopy) -> Status {
        // SAFETY: the plugin paired the object with its table; the rest is the caller's promise.
        unsafe { (self.table.copy)(&self.object, copy) }
    }

    unsafe fn copy_list(&self, copies: &[PeerCopy]) -> Status {
        // SAFETY: the plugin paired the object with its tables; the rest is the caller's promise.
        unsafe {
            match self.lists {
                Some(lists) => (lists.copy_list)(&self.object, Span::new(copies)),
                None => copy_each(self, copies),
            }
        }
    }

    fn grant(&self, start: *const u8, length: usize) -> Result<u64> {
        let mut cookie = 0;
        // SAFETY: the plugin paired the object with its table.
        explained(|why| unsafe { (self.table.grant)(&self.object, start, length, &mut cookie, why) })?;
        Ok(cookie)
    }

    fn revoke(&self, cookie: u64) {
        // SAFETY: the plugin paired the object with its table.
        unsafe { (self.table.revoke)(&self.object, cookie) }
    }

    fn attach(&self, cookie: u64, address: u64, length: usize) -> Result<Box<dyn Attachment>> {
        let mut attached = None;
        let mut made = |attachment| attached = Some(attachment);
        // SAFETY: the plugin paired the object with its table.
        explained(|why| unsafe {
            (self.table.attach)(&self.object, cookie, address, length, Callback::new(&mut made), why)
        })?;
        Ok(Box::new(attached.ok_or(PANICKED)?))
    }
}

// SAFETY: the object is an `Attachment`, which is `Send`.
unsafe impl Send for RawAttachment {}
// SAFETY: the object is an `Attachment`, which is `Sync`.
unsafe impl Sync for RawAttachment {}

impl Attachment for RawAttachment {
    fn start(&self) -> *mut u8 {
        self.start
    }

    fn catches_faults(&self) -> bool {
        self.catches_faults
    }

    unsafe fn copy(&self, direction: Direction, local: *mut u8, offset: usize, length: usize) -> Status {
        // SAFETY: the plugin paired the object with its table; the rest is the caller's promise.
        unsafe { (self.table.copy)(&self.object, direction, local, offset, length) }
    }

    unsafe fn guard(&self, touch: Touch, argument: *mut c_void) -> Status {
        // SAFETY: the plugin paired the object with its table; the rest is the caller's promise.
        unsafe { (self.table.guard)(&self.object, RawTouch { touch, argument }) }
    }
}
