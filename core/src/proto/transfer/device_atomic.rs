//! Atomics on a region whose owner has given them to a device. A processor's atomics would not exclude the
//! device's, so every peer goes through that device, the owner included. What the device lacks is built from
//! its compare-and-swap.

use ucx_plugin_api::{Operation, Status};

use crate::memory::{Atomic, AtomicOp};

pub struct DeviceAtomic {
    atomic: Atomic,
    address: u64,
    /// What the 64-bit word is believed to hold, and what the device found there.
    guess: u64,
    found: u64,
}

impl DeviceAtomic {
    pub fn new(atomic: Atomic, address: u64) -> Box<Self> {
        Box::new(Self { atomic, address, guess: 0, found: 0 })
    }

    fn native(&self) -> Option<Operation> {
        match self.atomic {
            Atomic { op: AtomicOp::Add, width: 8, operand, .. } => Some(Operation::FetchAdd(operand)),
            Atomic { op: AtomicOp::CompareSwap, width: 8, operand, compare } => {
                Some(Operation::CompareSwap(compare, operand))
            }
            _ => None,
        }
    }

    /// The device's next step, and the word that takes its result.
    pub fn step(&mut self) -> (Operation, *mut u8) {
        let replacement = self.atomic.result_in(self.guess, self.address);
        let operation = self.native().unwrap_or(Operation::CompareSwap(self.guess, replacement));
        (operation, (&raw mut self.found).cast())
    }

    /// The old value, unless another step is needed.
    pub fn result(&mut self, status: Status) -> Option<u64> {
        let is_over = status.is_error() || self.native().is_some() || self.found == self.guess;
        self.guess = self.found;
        is_over.then(|| self.atomic.operand_in(self.found, self.address))
    }
}
