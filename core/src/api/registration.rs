//! The caller's own memory, opened to peers. No leak of a handle can leave it open while safe code has it.

use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Pod;

use super::Context;
use super::memory::Mapped;
use crate::raw::{self, Backing, Span};
use crate::{Result, Status};

/// The way to memory that [`Context::register`] or [`Context::with_registered`] has opened. Peers may change the
/// memory at any time, so it lends no bytes. Offsets count bytes.
pub struct Registration(Mapped);

impl Registration {
    /// # Safety
    /// Until this is dropped, the memory stays valid and nothing else touches it.
    unsafe fn new<T: Pod>(context: &Arc<raw::Context>, start: *mut T, count: usize) -> Result<Self> {
        // SAFETY: the caller's contract. Whatever peers write, it is a `T`.
        unsafe { Mapped::new(context, Backing::Surrendered(Span::new(start.cast(), count * size_of::<T>()))) }
            .map(Self)
    }

    /// What a peer passes to [`Endpoint::open`](super::Endpoint::open).
    pub fn key(&self) -> Vec<u8> {
        self.0.key()
    }

    fn address(&self, offset: usize) -> u64 {
        self.0.raw.span().address().saturating_add(offset as u64)
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Status> {
        self.0.raw.read_indirectly(Status::INVALID_PARAM, self.address(offset), into)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Status> {
        self.0.raw.write(self.address(offset), bytes, true)
    }
}

/// A [`Registration`] that owns its memory.
pub struct Registered<T> {
    // It goes before the memory.
    registration: Registration,
    memory: Vec<T>,
}

impl<T> Registered<T> {
    /// Closes the memory to peers, and gives it back.
    pub fn into_inner(self) -> Vec<T> {
        drop(self.registration);
        self.memory
    }
}

impl<T> Deref for Registered<T> {
    type Target = Registration;

    fn deref(&self) -> &Registration {
        &self.registration
    }
}

impl Context {
    /// Opens a vector's elements to peers, where they are. On an error the vector is dropped.
    ///
    /// ```
    /// # use ucx_core::{Context, config::Config};
    /// # let context = Context::new(&Config::default().with("NET_DEVICES", "lo")?)?;
    /// # let worker = context.worker()?;
    /// # let endpoint = worker.connect(&worker.address())?;
    /// let weights = context.register(vec![0.0f32; 1000])?;
    /// endpoint.open(&weights.key())?.put(4, 1.5f32.to_ne_bytes().to_vec()).wait()?;
    /// endpoint.flush().wait()?;
    /// assert_eq!(weights.into_inner()[..3], [0.0, 1.5, 0.0]);
    /// # Ok::<(), ucx_core::Error>(())
    /// ```
    pub fn register<T: Pod>(&self, mut memory: Vec<T>) -> Result<Registered<T>> {
        // SAFETY: the elements stay where they are when the vector moves, and it is freed or given out only after the
        // registration has gone. If that is leaked, so is the vector.
        let registration = unsafe { Registration::new(&self.0, memory.as_mut_ptr(), memory.len()) }?;
        Ok(Registered { registration, memory })
    }

    /// Opens borrowed memory to peers until `work` returns or panics. Await within it by [`block_on`](super::block_on):
    /// a future could be leaked with the memory still open.
    ///
    /// ```
    /// # use ucx_core::{Context, config::Config};
    /// # let context = Context::new(&Config::default().with("NET_DEVICES", "lo")?)?;
    /// # let worker = context.worker()?;
    /// # let endpoint = worker.connect(&worker.address())?;
    /// let mut line = *b"one two";
    /// context.with_registered(&mut line[4..], |word| {
    ///     endpoint.open(&word.key())?.put(0, "six").wait()?;
    ///     Ok::<_, ucx_core::Error>(endpoint.flush().wait()?)
    /// })??;
    /// assert_eq!(&line, b"one six");
    /// # Ok::<(), ucx_core::Error>(())
    /// ```
    pub fn with_registered<T: Pod, R>(
        &self,
        memory: &mut [T],
        work: impl FnOnce(&Registration) -> R,
    ) -> Result<R> {
        // SAFETY: the borrow outlasts the registration, which `work` can neither move nor leak.
        let registration = unsafe { Registration::new(&self.0, memory.as_mut_ptr(), memory.len()) }?;
        Ok(work(&registration))
    }
}
