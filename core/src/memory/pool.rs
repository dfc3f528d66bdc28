//! Byte buffers kept for reuse, so that steady traffic does not allocate.

use ucx_plugin_api::Status;

const KEPT_BYTES: usize = 4 << 20;
/// Counted for each buffer beside its capacity.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub struct BufferPool {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl BufferPool {
    /// An empty buffer that holds `capacity` bytes without moving.
    #[inline(always)]
    pub fn take(&mut self, capacity: usize) -> Result<Vec<u8>, Status> {
        if capacity == 0 {
            return Ok(Vec::new());
        }
        let kept = self.buffers.pop().inspect(|buffer| self.bytes -= buffer.capacity() + OVERHEAD);
        let mut buffer = kept.unwrap_or_default();
        // A far larger buffer could be held for long, and no budget would count it.
        if buffer.capacity() < capacity || buffer.capacity() / 4 > capacity.max(1024) {
            buffer = Vec::new();
            buffer.try_reserve_exact(capacity).map_err(|_| Status::NO_MEMORY)?;
        }
        Ok(buffer)
    }

    pub fn copy_of(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Status> {
        let mut copy = self.take(bytes.len())?;
        copy.extend_from_slice(bytes);
        Ok(copy)
    }

    #[inline(always)]
    pub fn give(&mut self, mut buffer: Vec<u8>) {
        let cost = buffer.capacity() + OVERHEAD;
        if buffer.capacity() > 0 && self.bytes + cost <= KEPT_BYTES {
            buffer.clear();
            self.bytes += cost;
            self.buffers.push(buffer);
        }
    }
}
