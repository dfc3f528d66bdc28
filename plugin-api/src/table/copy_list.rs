//! The part for [`SingleCopy::copy_list`].

use super::ffi::{Object, PANICKED, Span, table};
use crate::{PeerCopy, SingleCopy, Status};

table! {
    struct CopyListPart for Box<dyn SingleCopy> {
        fn copy_list(&copier, copies: Span<PeerCopy>) -> Status, else PANICKED, {
            copier.copy_list(copies.get())
        }
    }
}
