//! `cuda_copy` and `cuda_ipc`: the memory of NVIDIA GPUs, through the driver API of CUDA 11.0 and later.

mod api;
mod driver;
mod gather;
mod import;
mod order;
mod stream;
mod sys;

use ucx_gpu::Gpu;
use ucx_plugin_api::settings::{Declaration, Settings};
use ucx_plugin_api::{Accelerator, Plugin, Result};

use self::driver::CudaDriver;

pub struct Cuda;

impl Plugin for Cuda {
    fn settings(&self) -> Vec<Declaration> {
        Gpu::<CudaDriver>::settings()
    }

    fn accelerator(&self, settings: &Settings) -> Result<Option<Box<dyn Accelerator>>> {
        Gpu::open(CudaDriver(api::load()?), settings)
    }
}
