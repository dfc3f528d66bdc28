//! The GPU plugins as they are shipped, on doubles of the vendors' libraries.

mod cuda;
mod direct;
mod rocm;
mod sharing;
