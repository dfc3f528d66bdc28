//! One connection: a greeting on the endpoint's stream, then messages in order, by tags or active messages.
//!
//! The client sends a request and then any data to write. The server sends any data read and then a reply,
//! which repeats the request.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use ucx_core::{Endpoint, Inbox, Worker};

use super::{MAX_DATA, Operation};
use crate::payload::{decode, encode};
use crate::tasks::race;
use crate::{Result, bail, payload};

const MAGIC: u64 = u64::from_le_bytes(*b"io_demo1");
const MAX_REQUEST_SIZE: usize = 1 << 20;
const MAX_CHUNKS: usize = 1 << 16;
const MAX_SENDS_IN_FLIGHT: usize = 1 << 18;

/// What the client chooses for both sides.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub client_id: u64,
    pub request_size: usize,
    pub chunk: usize,
    pub validate: bool,
    pub active_messages: bool,
}

impl Terms {
    pub fn check(&self, largest: usize) -> Result {
        if !(Request::SIZE..=MAX_REQUEST_SIZE).contains(&self.request_size) {
            bail!("-r must be from {} to 1M", Request::SIZE);
        }
        if self.chunk == 0 || largest > MAX_DATA || largest.div_ceil(self.chunk) > MAX_CHUNKS {
            bail!("-k must cut an operation's data into at most {MAX_CHUNKS} pieces");
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub number: u64,
    pub operation: Operation,
    pub size: usize,
}

impl Request {
    const SIZE: usize = 24;
}

pub struct Link {
    worker: Worker,
    endpoint: Endpoint,
    pub terms: Terms,
    /// The tags, or the ids of active messages, on which this side and the peer receive.
    ours: u64,
    theirs: u64,
    inbox: Inbox,
    sends: VecDeque<ucx_core::Operation<Vec<u8>>>,
    /// Buffers, reused oldest first once there are more than `pool_size`.
    pool: VecDeque<Vec<u8>>,
    pool_size: usize,
}

impl Link {
    /// The client gives its terms, and the server none.
    pub async fn open(
        worker: &Worker,
        endpoint: Endpoint,
        terms: Option<Terms>,
        pool_size: usize,
    ) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let ids = (0..=u16::MAX).map(|_| NEXT.fetch_add(1, Ordering::Relaxed));
        let free = ids.filter_map(|id| Some((id, worker.inbox(id as u16).ok()?))).next();
        let (ours, inbox) = free.ok_or("there are too many connections")?;

        let Terms { client_id, request_size, chunk, validate, active_messages } = terms.unwrap_or_default();
        let words = [
            MAGIC,
            ours,
            client_id,
            request_size as u64,
            chunk as u64,
            validate.into(),
            active_messages.into(),
        ];
        let greeting = endpoint.read(endpoint.write(encode(&words)).await?).await?;
        let [MAGIC, theirs, client_id, request_size, chunk, validate, active_messages] = decode(&greeting)
        else {
            bail!("the peer is not io_demo");
        };
        let terms = terms.unwrap_or(Terms {
            client_id,
            request_size: request_size as usize,
            chunk: chunk as usize,
            validate: validate != 0,
            active_messages: active_messages != 0,
        });
        terms.check(0)?;
        let (sends, pool) = Default::default();
        Ok(Self { worker: worker.clone(), endpoint, terms, ours, theirs, inbox, sends, pool, pool_size })
    }

    fn buffer(&mut self, size: usize) -> Vec<u8> {
        // Requests take none, or the buffers for data would keep shrinking and growing.
        let reuses = size > self.terms.request_size && self.pool.len() > self.pool_size;
        let reused = if reuses { self.pool.pop_front() } else { None };
        let mut buffer = reused.unwrap_or_default();
        buffer.resize(size, 0);
        buffer
    }

    /// Starts a send, and collects those that have ended.
    async fn send(&mut self, buffer: Vec<u8>) -> Result {
        self.sends.push_back(match self.terms.active_messages {
            true => self.endpoint.send_active(self.theirs as u16, &[], buffer),
            false => self.endpoint.send(self.theirs, buffer),
        });
        let is_full = self.sends.len() > MAX_SENDS_IN_FLIGHT;
        while let Some(send) = self.sends.pop_front_if(|send| is_full || send.is_finished()) {
            self.recycle(send.await?);
        }
        Ok(())
    }

    async fn receive(&mut self, size: usize) -> Result<Vec<u8>> {
        let buffer = self.buffer(size);
        let arrival = async {
            Ok(match self.terms.active_messages {
                true => self.inbox.next().await.receive(buffer).await?,
                false => self.worker.receive(self.ours, u64::MAX, buffer).await?,
            })
        };
        // A receive belongs to no endpoint, so it does not end when the peer does.
        let received =
            race(arrival, async { Err::<_, ucx_core::Status>(self.endpoint.failure().await) }).await?;
        if received.length != size {
            bail!("a message has {} bytes, not {size}", received.length);
        }
        Ok(received.buffer)
    }

    fn recycle(&mut self, buffer: Vec<u8>) {
        if buffer.len() > self.terms.request_size {
            self.pool.push_back(buffer);
        }
    }

    pub async fn send_request(&mut self, Request { number, operation, size }: Request) -> Result {
        let mut buffer = self.buffer(self.terms.request_size);
        buffer[..Request::SIZE].copy_from_slice(&encode(&[number, operation as u64, size as u64]));
        self.send(buffer).await
    }

    pub async fn receive_request(&mut self) -> Result<Request> {
        let buffer = self.receive(self.terms.request_size).await?;
        let [number, operation, size] = decode(&buffer);
        self.recycle(buffer);
        self.terms.check(size as usize)?;
        let operation = if operation == Operation::Read as u64 { Operation::Read } else { Operation::Write };
        Ok(Request { number, operation, size: size as usize })
    }

    /// The size of each piece of the data, and the number that its pattern comes from.
    fn pieces(&self, Request { number, size, .. }: Request) -> impl Iterator<Item = (usize, u64)> + use<> {
        let chunk = self.terms.chunk;
        (0..size)
            .step_by(chunk)
            .zip(0..)
            .map(move |(at, index)| (chunk.min(size - at), number << MAX_CHUNKS.ilog2() | index))
    }

    pub async fn send_data(&mut self, request: Request) -> Result {
        for (size, seed) in self.pieces(request) {
            let mut buffer = self.buffer(size);
            if self.terms.validate {
                payload::fill(&mut buffer, seed);
            }
            self.send(buffer).await?;
        }
        Ok(())
    }

    /// The inner error is damaged data.
    pub async fn receive_data(&mut self, request: Request) -> Result<Result> {
        for (size, seed) in self.pieces(request) {
            let buffer = self.receive(size).await?;
            if self.terms.validate
                && let Err(damage) = payload::check(&buffer, seed)
            {
                return Ok(Err(damage));
            }
            self.recycle(buffer);
        }
        Ok(Ok(()))
    }
}
