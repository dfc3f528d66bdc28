//! What the core knows of the plugins without loading them. `build.rs` gathers it from their manifests.

use std::fs;

use ucx_plugin_api::MemoryKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Devices,
    SingleCopy,
    Accelerator,
    CpuCopy,
    Connections,
    SideChannel,
    Publish,
}

#[derive(Debug)]
pub struct Known {
    /// The file's name, up to `.so`.
    pub stem: &'static str,
    pub package: &'static str,
    pub part: Part,
    /// Its names in `UCX_TLS`, or for connections in `UCX_SOCKADDR_TLS_PRIORITY`.
    pub transports: &'static [&'static str],
    /// A folder that is absent or empty when the machine has nothing for the plugin to drive.
    pub hardware: Option<&'static str>,
    pub runtime: Option<Runtime>,
}

/// A GPU vendor's library.
#[derive(Debug)]
pub struct Runtime {
    /// How its name starts.
    pub library: &'static str,
    /// Without any of these, the machine has no such GPU.
    pub device_files: &'static [&'static str],
    pub kinds: [MemoryKind; 2],
}

// `KNOWN`, by falling priority.
include!(concat!(env!("OUT_DIR"), "/known.rs"));

pub const BUILT_IN: &[&str] = &["self", "posix", "sysv", "tcp"];

/// The C implementation's other transports. Sites list them, and they are no slips of the finger.
pub const NOT_BUILT: &str = "ze ze_copy ze_ipc ze_gdr gaudi gaudi_gdr gga gga_mlx5 rc_gda ugni ugni_rdma ugni_smsg ugni_udt sockcm cm";

impl Known {
    pub fn has_hardware(&self) -> bool {
        self.hardware
            .is_none_or(|folder| fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()))
    }
}
