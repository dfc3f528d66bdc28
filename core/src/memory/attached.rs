//! A peer's private memory, attached to this process by a single-copy plugin.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};

use ucx_plugin_api::{Attachment, Direction, SingleCopy, Status, log};

use super::Span;
use super::region::Touch;

/// Attaching costs only address space, so views are made wide enough for the next buffer too.
const VIEW_ALIGNMENT: u64 = 32 << 20;
const VIEWS_PER_PEER: usize = 16;

pub struct View {
    attachment: Box<dyn Attachment>,
    address: u64,
    length: usize,
    /// Whether [`View::touch`] works.
    pub is_guarded: bool,
}

impl View {
    pub fn new(copier: &dyn SingleCopy, cookie: u64, address: u64, length: usize) -> Result<Self, Status> {
        let attachment = copier.attach(cookie, address, length).map_err(|error| {
            log!(Diag, "{}: {error}", copier.name());
            error.status
        })?;
        Ok(Self { is_guarded: attachment.catches_faults(), attachment, address, length })
    }

    fn offset(&self, address: u64, length: usize) -> Result<usize, Status> {
        let fits = |&offset: &usize| offset <= self.length && length <= self.length - offset;
        usize::try_from(address.wrapping_sub(self.address)).ok().filter(fits).ok_or(Status::OUT_OF_RANGE)
    }

    /// A load or store through this pointer may fault.
    pub fn pointer(&self, address: u64) -> Result<*mut u8, Status> {
        self.offset(address, 1).map(|offset| self.attachment.start().wrapping_add(offset))
    }

    /// The peer must have exposed the range.
    pub fn copy(&self, direction: Direction, local: Span, address: u64) -> Result<(), Status> {
        let offset = self.offset(address, local.len())?;
        // SAFETY: a span is valid for its operation, and the range has just been checked.
        unsafe { self.attachment.copy(direction, local.start(), offset, local.len()) }.check()
    }

    /// Runs `access` on a range that the peer has exposed. A fault abandons it, so it must own nothing.
    pub fn touch<T, F: FnOnce(Span) -> T>(&self, touch: Touch, access: F) -> Result<T, Status> {
        struct Call<F, T>(ManuallyDrop<F>, Span, MaybeUninit<T>);
        unsafe extern "C" fn run<T, F: FnOnce(Span) -> T>(call: *mut c_void) {
            // SAFETY: `touch` passes its `Call`, and this runs once.
            unsafe {
                let Call::<F, T>(access, span, result) = &mut *call.cast();
                result.write(ManuallyDrop::take(access)(*span));
            }
        }
        const { assert!(!std::mem::needs_drop::<F>()) };
        let start = self.attachment.start().wrapping_add(self.offset(touch.address, touch.length)?);
        // SAFETY: the range is within the attachment, whose faults the guard catches. Without one, `run` has
        // written the result.
        unsafe {
            let span = Span::new(start, touch.length);
            let mut call = Call(ManuallyDrop::new(access), span, MaybeUninit::uninit());
            self.attachment.guard(run::<T, F>, (&raw mut call).cast()).check()?;
            Ok(call.2.assume_init())
        }
    }
}

/// The parts of one peer that were used last, the latest at the end. The kernel keeps them up to date.
#[derive(Default)]
pub struct Views(Vec<View>);

impl Views {
    pub fn covering(&mut self, copier: &dyn SingleCopy, cookie: u64, touch: Touch) -> Result<&View, Status> {
        let Touch { address, length, .. } = touch;
        let view = match self.0.iter().rposition(|view| view.offset(address, length).is_ok()) {
            Some(index) => self.0.remove(index),
            None => {
                let start = address - address % VIEW_ALIGNMENT;
                let end = address.checked_add(length as u64);
                let end = end.and_then(|end| end.checked_next_multiple_of(VIEW_ALIGNMENT));
                let wide = end.ok_or(Status::INVALID_ADDR)? - start;
                // The main stack lies too near the end of the address space for a wide view.
                View::new(copier, cookie, start, wide as usize)
                    .or_else(|_| View::new(copier, cookie, address, length))?
            }
        };
        self.0.drain(..self.0.len().saturating_sub(VIEWS_PER_PEER - 1));
        Ok(self.0.push_mut(view))
    }
}
