//! Management datagrams (InfiniBand Architecture, volume 1, chapter 13), and requests with retries.

use std::ops::Range;
use std::time::{Duration, Instant};

use ucx_plugin_api::{Result, fail};

pub const SIZE: usize = 256;
pub const GET: u8 = 0x01;
pub const SET: u8 = 0x02;
const RESPONSE: u8 = 0x81;

/// A peer that says nothing for this long is gone.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default)]
pub struct Address {
    pub lid: u16,
    pub service_level: u8,
    pub key_index: u16,
}

/// Carries datagrams, and may lose or repeat them.
pub trait Fabric: Send {
    /// `answer_within` is zero for an answer.
    fn send(&mut self, to: Address, datagram: &Datagram, answer_within: Duration) -> Result<()>;

    /// May return `None` before `wait` is over.
    fn receive(&mut self, wait: Duration) -> Result<Option<(Address, Datagram)>>;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Datagram(pub [u8; SIZE]);

/// Where a big-endian number lies in a datagram.
pub type Field = Range<usize>;

pub const METHOD: Field = 3..4;
pub const STATUS: Field = 4..6;
/// The half of the transaction's id that the kernel leaves alone.
const TRANSACTION: Field = 12..16;
pub const ATTRIBUTE: Field = 16..18;

impl Datagram {
    pub fn request(class: u8, version: u8, method: u8, attribute: u16) -> Self {
        let mut bytes = [0; SIZE];
        bytes[..4].copy_from_slice(&[1, class, version, method]);
        Self(bytes).with(ATTRIBUTE, attribute.into()).with(TRANSACTION, fastrand::u32(..).into())
    }

    pub fn response(self) -> Self {
        self.with(METHOD, RESPONSE.into())
    }

    pub fn get(&self, field: Field) -> u64 {
        self.0[field].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub fn with(mut self, field: Field, number: u64) -> Self {
        let bytes = &number.to_be_bytes()[8 - field.len()..];
        self.0[field].copy_from_slice(bytes);
        self
    }

    /// Sends this request until it is answered.
    pub fn ask(mut self, fabric: &mut impl Fabric, to: Address) -> Result<Self> {
        let start = Instant::now();
        while start.elapsed() < TIMEOUT {
            // The kernel refuses a transaction's id while it still waits for that one's answer.
            self = self.with(TRANSACTION, self.get(TRANSACTION) + 1);
            fabric.send(to, &self, RETRY_AFTER)?;
            let sent = Instant::now();
            while let Some(left) = RETRY_AFTER.checked_sub(sent.elapsed()) {
                if let Some((_, answer)) = fabric.receive(left)?
                    && answer.get(METHOD) == RESPONSE.into()
                    && answer.get(TRANSACTION) == self.get(TRANSACTION)
                {
                    return Ok(answer);
                }
            }
        }
        fail!(TIMED_OUT, "nothing answers at lid {}", to.lid)
    }
}
