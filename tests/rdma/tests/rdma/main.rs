//! The RDMA plugins against rdma-core's headers, on doubles of mlx5 and EFA adapters, and on Soft-RoCE.

mod cluster;
mod double;
mod efa;
mod layouts;
mod soft_roce;

const CHECKS: &str = env!("CARGO_BIN_EXE_rdma-checks");
