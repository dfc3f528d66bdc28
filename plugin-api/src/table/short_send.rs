//! The part for a transport's [`ShortSend`](crate::ShortSend).

use super::ffi::{Bytes, Object, table};
use super::sink::RawFrame;
use crate::{Lane, Transport};

table! {
    struct ShortSendPart for Box<dyn Transport> {
        fn is_offered(&transport: mut) -> bool, else false, {
            transport.short_send().is_some()
        }
        fn send(&transport: mut, lane: Lane, frame: &RawFrame, prefix: Bytes) -> bool, else false, {
            transport.short_send().is_some_and(|short| short.send_short(lane, frame.get(), prefix.get()))
        }
    }
}
