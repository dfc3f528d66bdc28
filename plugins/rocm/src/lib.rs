//! AMD GPUs' memory, through ROCm's HSA runtime: `rocm_copy` and `rocm_ipc` in one plugin, and `rocm_gdr` in
//! another.

mod direct;
mod driver;
mod hip;
mod queue;
mod runtime;
mod sys;

use ucx_gpu::{Direct, Gpu};
use ucx_plugin_api::settings::{Declaration, Settings};
use ucx_plugin_api::{Accelerator, CpuCopy, Plugin, Result};

use crate::direct::LargeBar;
use crate::driver::HsaDriver;
use crate::runtime::Runtime;

pub struct Rocm;

impl Plugin for Rocm {
    fn settings(&self) -> Vec<Declaration> {
        Gpu::<HsaDriver>::settings()
    }

    fn accelerator(&self, settings: &Settings) -> Result<Option<Box<dyn Accelerator>>> {
        Gpu::open(HsaDriver::new(Runtime::load()?), settings)
    }
}

pub struct RocmGdr;

impl Plugin for RocmGdr {
    fn settings(&self) -> Vec<Declaration> {
        Direct::<LargeBar>::settings()
    }

    fn cpu_copy(&self, settings: &Settings) -> Result<Option<Box<dyn CpuCopy>>> {
        Direct::open(LargeBar::new(Runtime::load()?)?, settings)
    }
}
