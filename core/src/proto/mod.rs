//! The protocols. Each owns its state, and is given the endpoints. A function that is given [`Io`] may also send.
//!
//! `transfer` moves the data of receives and accesses for all of them. The worker joins them up.
//!
//! [`Io`]: crate::endpoint::Io

pub mod am;
pub mod eager;
pub mod flush;
pub mod policy;
pub mod rma;
pub mod rndv;
pub mod stream;
pub mod tag;
pub mod transfer;
