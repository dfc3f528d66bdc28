//! The RDMA plugins against rdma-core's headers, on a double of an mlx5 adapter, and on Soft-RoCE.

mod cluster;
mod double;
mod layouts;
mod soft_roce;

const CHECKS: &str = env!("CARGO_BIN_EXE_rdma-checks");

/// A dead peer is noticed within a second or two.
const QUICK_TIMERS: [(&str, &str); 2] = [("UCX_KEEPALIVE_INTERVAL", "200ms"), ("UCX_RC_TIMEOUT", "100ms")];
