//! What the core knows of the plugins without loading them.

use std::fs;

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
}

const RDMA_DEVICES: &str = "/sys/class/infiniband";

/// Of the single-copy plugins, the first that works is used.
pub const KNOWN: &[Known] = &[
    Known {
        stem: "libuct_xpmem",
        package: "ucx-xpmem",
        part: Part::SingleCopy,
        transports: &["xpmem"],
        hardware: Some("/sys/class/misc/xpmem"),
    },
    Known {
        stem: "libuct_cma",
        package: "ucx-cma",
        part: Part::SingleCopy,
        transports: &["cma"],
        hardware: None,
    },
    Known {
        stem: "libuct_knem",
        package: "ucx-knem",
        part: Part::SingleCopy,
        transports: &["knem"],
        hardware: Some("/sys/class/misc/knem"),
    },
    Known {
        stem: "libuct_ib",
        package: "ucx-ib",
        part: Part::Devices,
        transports: &["rc_verbs", "ud_verbs"],
        hardware: Some(RDMA_DEVICES),
    },
    Known {
        stem: "libuct_ib_mlx5",
        package: "ucx-ib-mlx5",
        part: Part::Devices,
        transports: &["rc_mlx5", "ud_mlx5", "dc_mlx5"],
        hardware: Some("/sys/module/mlx5_ib"),
    },
    Known {
        stem: "libuct_cuda",
        package: "ucx-cuda",
        part: Part::Accelerator,
        transports: &["cuda_copy", "cuda_ipc"],
        hardware: None,
    },
    Known {
        stem: "libuct_cuda_gdrcopy",
        package: "ucx-gdrcopy",
        part: Part::CpuCopy,
        transports: &["gdr_copy"],
        hardware: Some("/proc/driver/nvidia"),
    },
    Known {
        stem: "libuct_rocm",
        package: "ucx-rocm",
        part: Part::Accelerator,
        transports: &["rocm_copy", "rocm_ipc"],
        hardware: None,
    },
    Known {
        stem: "libuct_rocm_gdr",
        package: "ucx-rocmgdr",
        part: Part::CpuCopy,
        transports: &["rocm_gdr"],
        hardware: Some("/sys/module/amdgpu"),
    },
    Known {
        stem: "libuct_rdmacm",
        package: "ucx-rdmacm",
        part: Part::Connections,
        transports: &["rdmacm"],
        hardware: Some(RDMA_DEVICES),
    },
    Known {
        stem: "libucx_perftest_mad",
        package: "ucx-mad",
        part: Part::SideChannel,
        transports: &[],
        hardware: None,
    },
    Known { stem: "libucs_fuse", package: "ucx-vfs", part: Part::Publish, transports: &[], hardware: None },
];

pub const BUILT_IN: &[&str] = &["self", "posix", "sysv", "tcp"];

/// The C implementation's other transports. Sites list them, and they are no slips of the finger.
pub const NOT_BUILT: &[&str] = &[
    "ze",
    "ze_copy",
    "ze_ipc",
    "ze_gdr",
    "gaudi",
    "gaudi_gdr",
    "gga",
    "gga_mlx5",
    "rc_gda",
    "srd",
    "ugni",
    "ugni_rdma",
    "ugni_smsg",
    "ugni_udt",
    "sockcm",
    "cm",
];

impl Known {
    pub fn has_hardware(&self) -> bool {
        self.hardware
            .is_none_or(|folder| fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()))
    }
}
