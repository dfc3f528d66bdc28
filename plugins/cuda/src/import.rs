//! Other processes' memory, mapped into a context.

use std::os::fd::{AsRawFd, OwnedFd};

use ucx_gpu::{Handle, Mapping, Side};
use ucx_plugin_api::{Result, Status};

use crate::api::{Api, call};
use crate::sys::{self, Access, IpcHandle, Place};

pub struct Imported {
    api: Api,
    context: u64,
    address: u64,
    length: u64,
    /// That of a plain allocation, which goes with the context. A chunk does not.
    id: Option<u64>,
}

impl Imported {
    pub fn plain(api: Api, context: u64, handle: &Handle) -> Result<Self> {
        let (_scope, mut address) = (api.enter(context)?, 0);
        let open = api.cuIpcOpenMemHandle_v2.unwrap_or(api.cuIpcOpenMemHandle);
        // SAFETY: it writes one address, and checks the handle.
        let code = unsafe { open(&mut address, IpcHandle(*handle), sys::IPC_MEM_LAZY_ENABLE_PEER_ACCESS) };
        api.check("cuIpcOpenMemHandle", code)?;
        let found = api.attributes(address).ok_or(Status::IO_ERROR)?;
        Ok(Self { api, context, address, length: found.base + found.length - address, id: Some(found.id) })
    }

    pub fn chunk(api: Api, context: u64, file: OwnedFd, length: u64) -> Result<Self> {
        let (_scope, mut handle, mut address, size) = (api.enter(context)?, 0, 0, length as usize);
        let place =
            Place { kind: sys::MEM_LOCATION_TYPE_DEVICE, id: api.current_device().ok_or(Status::NO_DEVICE)? };
        let (file, kind) = (file.as_raw_fd() as usize, sys::MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        // SAFETY: the driver checks the file and the length, and the addresses are new. A mapping holds on to its chunk.
        unsafe {
            call!(api, cuMemImportFromShareableHandle(&mut handle, file, kind))?;
            let mapped = call!(api, cuMemAddressReserve(&mut address, size, 0, 0, 0)).and_then(|()| {
                call!(api, cuMemMap(address, size, 0, handle, 0))
                    .inspect_err(|_| _ = (api.cuMemAddressFree)(address, size))
            });
            (api.cuMemRelease)(handle);
            let made = mapped.map(|()| Self { api, context, address, length, id: None })?;
            let access = Access { place, flags: sys::MEM_ACCESS_FLAGS_PROT_READWRITE };
            call!(api, cuMemSetAccess(address, size, &access, 1)).map(|()| made)
        }
    }
}

impl Mapping for Imported {
    fn start(&self) -> Side {
        Side { address: self.address, context: Some(self.context), base: self.address }
    }

    fn length(&self) -> u64 {
        self.length
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        let Self { api, context, address, length, id } = *self;
        // SAFETY: it was mapped here, and no copy uses it any longer.
        unsafe {
            match id {
                Some(id) if !api.still_holds(address, id) => {}
                Some(_) => _ = api.enter(context).map(|_scope| (api.cuIpcCloseMemHandle)(address)),
                None => {
                    (api.cuMemUnmap)(address, length as usize);
                    (api.cuMemAddressFree)(address, length as usize);
                }
            }
        }
    }
}
