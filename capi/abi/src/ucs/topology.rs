//! Devices on the buses of the host.

/// Names a device on a bus.
pub type ucs_sys_device_t = u8;

/// The only one that this library reports.
pub const UCS_SYS_DEVICE_ID_UNKNOWN: ucs_sys_device_t = 255;
