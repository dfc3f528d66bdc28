//! The part for a transport's [`InPlace`](crate::InPlace).

use std::slice;

use abi_stable::StableAbi;

use super::ffi::{Callback, Object, table};
use crate::{Fill, Head, Lane, Transport};

#[derive(StableAbi)]
#[repr(C, u8)]
pub enum Filled {
    Nothing,
    Frame(Head, usize),
}

/// The plugin's memory for a body, and where the core says what it has put there.
#[derive(StableAbi)]
#[repr(C)]
pub struct Place {
    start: *mut u8,
    length: usize,
    filled: *mut Filled,
}

table! {
    struct InPlacePart for Box<dyn Transport> {
        fn is_offered(&transport: mut) -> bool, else false, {
            transport.in_place().is_some()
        }
        fn room(&transport: mut, lane: Lane, length: usize, room: &mut usize) -> bool, else false, {
            transport.in_place().and_then(|it| it.room(lane, length)).map(|found| *room = found).is_some()
        }
        fn send(&transport: mut, lane: Lane, length: usize, fill: &Callback<Place>) {
            let Some(in_place) = transport.in_place() else { return };
            in_place.send_in_place(lane, length, &mut |body| {
                let mut filled = Filled::Nothing;
                fill.call(Place { start: body.as_mut_ptr(), length: body.len(), filled: &raw mut filled });
                if let Filled::Frame(head, length) = filled { Some((head, length)) } else { None }
            })
        }
    }
}

impl InPlacePart {
    /// A panic in `fill` skips the plugin's frames, and goes on from here.
    ///
    /// # Safety
    /// `transport` and `self` come from one plugin.
    pub unsafe fn send_in_place(&self, transport: &Object, lane: Lane, length: usize, fill: &mut Fill<'_>) {
        // SAFETY: the place is a mutable slice and a `Filled`, lent for the length of the callback.
        let mut fill = |place: Place| unsafe {
            if let Some((head, length)) = fill(slice::from_raw_parts_mut(place.start, place.length)) {
                *place.filled = Filled::Frame(head, length);
            }
        };
        let fill = Callback::new(&mut fill);
        // SAFETY: the caller's promise.
        unsafe { (self.send)(transport, lane, length, &fill) };
        assert!(!fill.has_panicked(), "packing a frame for a plugin panicked");
    }
}
