//! Messages on their way between the host and a GPU. Copies run while the worker goes on, and a receive ends with its
//! last copy.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::endpoint::Endpoints;
use crate::memory::buffer::Buffer;
use crate::memory::gpu::{Gpu, GpuBuffer, Receipt};
use crate::request::Completion;

enum Waiting {
    Receive(Buffer, Completion),
    /// Its message is in a send queue.
    Send(Receipt),
}

#[derive(Default)]
pub struct Staging {
    waiting: VecDeque<Waiting>,
    /// Those that have copies of any kind under way.
    gpus: Vec<Arc<Gpu>>,
    /// Whether a message has been sent from a GPU since the last progress.
    has_sent: bool,
}

impl Staging {
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn gpu_count(&self) -> usize {
        self.gpus.len()
    }

    pub(super) fn poll_soon(&mut self, gpu: &Arc<Gpu>) {
        if !self.gpus.iter().any(|other| Arc::ptr_eq(gpu, other)) {
            self.gpus.push(gpu.clone());
        }
    }

    pub(super) fn rest(&mut self) {
        self.gpus.clear();
    }

    /// Returns whether any copy has ended.
    pub(super) fn progress(&mut self, endpoints: &mut Endpoints, is_awaited: bool) -> bool {
        self.has_sent = false;
        self.gpus.iter().filter(|_| is_awaited).for_each(|gpu| gpu.poll());
        self.end_while(endpoints, |waiting| match waiting {
            Waiting::Receive(buffer, _) => !buffer.is_copying(),
            Waiting::Send(receipt) => !receipt.is_copying(),
        })
    }

    /// Waits for the receives, which belong to no endpoint any longer.
    pub fn finish(&mut self, endpoints: &mut Endpoints) {
        self.end_while(endpoints, |_| true);
    }

    fn end_while(&mut self, endpoints: &mut Endpoints, may_end: impl Fn(&mut Waiting) -> bool) -> bool {
        let before = self.waiting.len();
        while let Some(waiting) = self.waiting.pop_front_if(&may_end) {
            if let Waiting::Receive(buffer, completion) = waiting {
                end_receive(endpoints, buffer, completion);
            }
        }
        self.waiting.len() < before
    }

    /// Ends a receive when its buffer's copies have.
    #[cold]
    pub fn complete(&mut self, endpoints: &mut Endpoints, buffer: Buffer, completion: Completion) {
        match buffer.gpu().filter(|buffer| buffer.is_copying()) {
            Some(copying) => {
                self.poll_soon(&copying.gpu);
                self.waiting.push_back(Waiting::Receive(buffer, completion));
            }
            None => end_receive(endpoints, buffer, completion),
        }
    }

    /// The first short message of a burst is read and sent at once. The rest wait in the send queue while the device
    /// copies them all in one batch, and leave with progress.
    #[cold]
    pub fn prepare_send(&mut self, buffer: &mut GpuBuffer, is_behind_others: bool) {
        if std::mem::replace(&mut self.has_sent, true) || is_behind_others {
            buffer.read_ahead(0);
            self.waiting.push_back(Waiting::Send(buffer.receipt()));
        }
        self.poll_soon(&buffer.gpu);
    }
}

fn end_receive(endpoints: &mut Endpoints, mut buffer: Buffer, completion: Completion) {
    let status = buffer.settle();
    drop(buffer);
    endpoints.complete(completion, status.into());
}
