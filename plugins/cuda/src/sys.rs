//! The part of `cuda.h` that is used. Addresses and handles are all 64 bits wide.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub type Code = c_int;

pub const SUCCESS: Code = 0;
pub const ERROR_OUT_OF_MEMORY: Code = 2;
pub const ERROR_NOT_READY: Code = 600;

pub const POINTER_ATTRIBUTE_CONTEXT: c_int = 1;
pub const POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
pub const POINTER_ATTRIBUTE_SYNC_MEMOPS: c_int = 6;
pub const POINTER_ATTRIBUTE_BUFFER_ID: c_int = 7;
pub const POINTER_ATTRIBUTE_IS_MANAGED: c_int = 8;
pub const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
pub const POINTER_ATTRIBUTE_RANGE_START_ADDR: c_int = 11;
pub const POINTER_ATTRIBUTE_RANGE_SIZE: c_int = 12;

pub const MEMORYTYPE_HOST: c_uint = 1;
pub const MEMORYTYPE_DEVICE: c_uint = 2;
pub const MEMORYTYPE_UNIFIED: c_uint = 4;

pub const DEVICE_ATTRIBUTE_PCI_BUS_ID: c_int = 33;
pub const DEVICE_ATTRIBUTE_PCI_DEVICE_ID: c_int = 34;
pub const DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: c_int = 50;
pub const DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: c_int = 89;
pub const CTX_SYNC_MEMOPS: c_uint = 0x80;
pub const STREAM_LEGACY: u64 = 1;
pub const STREAM_PER_THREAD: u64 = 2;
pub const STREAM_CAPTURE_STATUS_NONE: c_uint = 0;
pub const MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_uint = 1;
pub const MEM_LOCATION_TYPE_DEVICE: c_uint = 1;
pub const MEM_ACCESS_FLAGS_PROT_READWRITE: c_uint = 3;
pub const MEMHOSTREGISTER_PORTABLE: c_uint = 1;
pub const MEM_ATTACH_GLOBAL: c_uint = 1;
pub const MEMHOSTALLOC_PORTABLE: c_uint = 1;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const STREAM_CAPTURE_MODE_RELAXED: c_uint = 2;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub const MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_uint = 1;
pub const MEMCPY_SRC_ACCESS_ORDER_STREAM: c_uint = 1;

/// `CUipcMemHandle`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct IpcHandle(pub ucx_gpu::Handle);

/// The fields that `CUDA_MEMCPY2D` has for its source, and then for its destination.
#[derive(Default)]
#[repr(C)]
pub struct Rows {
    pub x: usize,
    pub y: usize,
    pub memory_type: c_uint,
    pub host: u64,
    pub device: u64,
    pub array: u64,
    pub pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2d {
    pub from: Rows,
    pub to: Rows,
    pub width: usize,
    pub height: usize,
}

/// `CUmemcpyAttributes`.
#[derive(Default)]
#[repr(C)]
pub struct CopyAttributes {
    pub source_order: c_uint,
    pub location_hints: [c_int; 4],
    pub flags: c_uint,
}

/// `CUmemLocation`.
#[derive(Default)]
#[repr(C)]
pub struct Place {
    pub kind: c_uint,
    pub id: c_int,
}

/// `CUmemAllocationProp`.
#[derive(Default)]
#[repr(C)]
pub struct ChunkProperties {
    pub kind: c_uint,
    pub handle_types: c_uint,
    pub place: Place,
    pub windows_data: u64,
    pub flags: u64,
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    pub place: Place,
    pub flags: c_uint,
}

ucx_gpu::functions! {
    pub struct Calls -> Code {
        required {
            cuDriverGetVersion(*mut c_int);
            cuGetErrorString(Code, *mut *const c_char);
            cuInit(c_uint);
            cuDeviceGetCount(*mut c_int);
            cuDeviceGet(*mut c_int, c_int);
            cuDeviceGetName(*mut c_char, c_int, c_int);
            cuDeviceGetUuid(*mut [u64; 2], c_int);
            cuDeviceGetAttribute(*mut c_int, c_int, c_int);
            cuDevicePrimaryCtxRetain(*mut u64, c_int);
            cuCtxGetCurrent(*mut u64);
            cuCtxGetDevice(*mut c_int);
            cuCtxGetFlags(*mut c_uint);
            cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int);
            cuCtxPushCurrent_v2(u64);
            cuCtxPopCurrent_v2(*mut u64);
            cuThreadExchangeStreamCaptureMode(*mut c_uint);
            cuPointerGetAttributes(c_uint, *const c_int, *const *mut c_void, u64);
            cuPointerSetAttribute(*const c_uint, c_int, u64);
            cuMemAlloc_v2(*mut u64, usize);
            cuMemAllocManaged(*mut u64, usize, c_uint);
            cuMemFree_v2(u64);
            cuMemHostAlloc(*mut u64, usize, c_uint);
            cuMemFreeHost(u64);
            cuMemHostRegister_v2(u64, usize, c_uint);
            cuMemHostUnregister(u64);
            cuMemGetAddressRange_v2(*mut u64, *mut usize, u64);
            cuMemRetainAllocationHandle(*mut u64, u64);
            cuMemGetAllocationPropertiesFromHandle(*mut ChunkProperties, u64);
            cuMemExportToShareableHandle(*mut c_int, u64, c_uint, u64);
            cuMemImportFromShareableHandle(*mut u64, usize, c_uint);
            cuMemRelease(u64);
            cuMemAddressReserve(*mut u64, usize, usize, u64, u64);
            cuMemAddressFree(u64, usize);
            cuMemMap(u64, usize, usize, u64, u64);
            cuMemSetAccess(u64, usize, *const Access, usize);
            cuMemUnmap(u64, usize);
            cuModuleLoadData(*mut u64, *const c_char);
            cuModuleGetFunction(*mut u64, u64, *const c_char);
            cuModuleUnload(u64);
            cuLaunchKernel(
                u64, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, u64, *const *const u64, *const c_void
            );
            cuStreamCreateWithPriority(*mut u64, c_uint, c_int);
            cuStreamIsCapturing(u64, *mut c_uint);
            cuStreamQuery(u64);
            cuStreamSynchronize(u64);
            cuStreamDestroy_v2(u64);
            cuEventCreate(*mut u64, c_uint);
            cuEventRecord(u64, u64);
            cuEventQuery(u64);
            cuEventDestroy_v2(u64);
            cuMemcpyAsync(u64, u64, usize, u64);
            cuMemcpy2DAsync_v2(*const Copy2d, u64);
            cuIpcGetMemHandle(*mut IpcHandle, u64);
            cuIpcOpenMemHandle(*mut u64, IpcHandle, c_uint);
            cuIpcCloseMemHandle(u64);
        }
        optional {
            cuCtxSetFlags(c_uint);
            cuIpcOpenMemHandle_v2(*mut u64, IpcHandle, c_uint);
            cuMemGetHandleForAddressRange(*mut c_int, u64, usize, c_uint, u64);
            cuMemcpyBatchAsync_v2(
                *const u64, *const u64, *const usize, usize, *const CopyAttributes, *const usize, usize, u64
            );
        }
    }
}
