//! What an adapter reports outside any completion queue: ports that go down, and its own failure.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ucx_plugin_api::log;

use crate::verbs::Shared;
use crate::verbs::sys::*;

#[derive(Clone, Copy)]
pub enum Alarm {
    PortDown(u8),
    /// The queue pair with this number has failed, and no completion need tell.
    BrokenQueue(u32),
    Fatal,
}

/// Those of one adapter.
pub struct Alarms {
    adapter: String,
    context: Shared<ibv_context>,
    has_failed: AtomicBool,
}

impl Alarms {
    pub fn new(adapter: &str, context: &Shared<ibv_context>) -> Self {
        // SAFETY: the context is live, and so is its descriptor.
        unsafe { libc::fcntl((*context.raw()).async_fd, libc::F_SETFL, libc::O_NONBLOCK) };
        Self { adapter: adapter.into(), context: context.clone(), has_failed: AtomicBool::new(false) }
    }

    /// `None` once the adapter has failed: its descriptors may then be readable for ever.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the descriptor is open for as long as the context.
        (!self.has_failed()).then(|| unsafe { BorrowedFd::borrow_raw((*self.context.raw()).async_fd) })
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// The kernel keeps each event until it has been read.
    pub fn next(&self) -> Option<Alarm> {
        let adapter = &self.adapter;
        while !self.has_failed() {
            let (kind, subject) = match self.read() {
                Ok(event) => event,
                Err(error) if error.raw_os_error() == Some(libc::EIO) => (IBV_EVENT_DEVICE_FATAL, 0),
                Err(_) => break,
            };
            match kind {
                IBV_EVENT_QP_FATAL => return Some(Alarm::BrokenQueue(subject)),
                IBV_EVENT_PORT_ACTIVE => log!(Warn, "port {adapter}:{subject} is up again"),
                IBV_EVENT_PORT_ERR => {
                    log!(Warn, "port {adapter}:{subject} has gone down");
                    return Some(Alarm::PortDown(subject as u8));
                }
                IBV_EVENT_DEVICE_FATAL => {
                    log!(
                        Error,
                        "the RDMA device {adapter} has failed or was removed; the kernel's log may say why"
                    );
                    self.has_failed.store(true, Relaxed);
                    return Some(Alarm::Fatal);
                }
                _ => {}
            }
        }
        None
    }

    /// An event's kind, and the number of its queue pair or its port.
    fn read(&self) -> io::Result<(u32, u32)> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is live. The kind says what the element is, and a queue pair lasts until its event has
        // been acknowledged.
        unsafe {
            if ibv_get_async_event(self.context.raw(), &mut event) != 0 {
                return Err(io::Error::last_os_error());
            }
            let subject = match event.event_type {
                IBV_EVENT_QP_FATAL => (*event.element.qp).qp_num,
                _ => event.element.port_num as u32,
            };
            ibv_ack_async_event(&mut event);
            Ok((event.event_type, subject))
        }
    }
}
