//! Writes work queue entries and rings the doorbell.
//!
//! An entry is a run of 16-byte segments that starts on a 64-byte block and may wrap around the ring: control,
//! an address for datagrams and initiators, a remote address, atomic operands, and then the data.

use std::ptr;

use ucx_ib::nic::{QueueInfo, Remote, Role, Verb, Work};
use ucx_ib::verbs::Shared;
use ucx_ib::verbs::sys::ibv_qp;
use ucx_plugin_api::{Result, fail};

use crate::barrier;
use crate::sys::*;

const SEGMENT: usize = 16;

/// The doorbell register that a data path's queues share. Its two halves are written in turn.
pub struct Register {
    /// Whether nobody else writes to it. Only then may an entry be written through it, which saves the device
    /// from fetching the entry.
    pub is_exclusive: bool,
    pub second_half: bool,
}

pub struct SendRing {
    queue: mlx5dv_qp,
    number: u32,
    role: Role,
    /// Counts blocks, and wraps as the device's counter does.
    produced: u16,
    _owner: Shared<ibv_qp>,
}

// SAFETY: the pointers are into the queue pair that the ring keeps alive, and only the ring uses them.
unsafe impl Send for SendRing {}

impl SendRing {
    /// # Safety
    /// `queue` describes `qp`, to which nothing else posts.
    pub unsafe fn new(qp: &Shared<ibv_qp>, queue: mlx5dv_qp, role: Role, info: &QueueInfo) -> Result<Self> {
        let address =
            if matches!(role, Role::Datagram | Role::Initiator) { size_of::<mlx5_wqe_av>() } else { 0 };
        let (remote, operands) = if role == Role::Datagram { (0, 0) } else { (SEGMENT, SEGMENT) };
        let data = (size_of::<mlx5_wqe_inl_data_seg>() + info.inline as usize).max(operands + SEGMENT);
        let blocks = (SEGMENT + address + remote + data).div_ceil(MLX5_SEND_WQE_BB) * info.depth as usize;
        let count = queue.sq_count as usize;
        if queue.sq_stride as usize != MLX5_SEND_WQE_BB
            || !count.is_power_of_two()
            || !(blocks..=1 << 16).contains(&count)
        {
            fail!(
                UNSUPPORTED,
                "the mlx5 send queue has {count} blocks of {}, and {blocks} are needed",
                queue.sq_stride
            );
        }
        Ok(Self { queue, number: info.number, role, produced: 0, _owner: qp.clone() })
    }

    fn size(&self) -> usize {
        self.queue.sq_count as usize * MLX5_SEND_WQE_BB
    }

    #[inline]
    fn at(&self, offset: usize) -> *mut u8 {
        self.queue.sq_buf.wrapping_add(offset & (self.size() - 1))
    }

    /// For what cannot cross the end of the ring.
    #[inline]
    fn put<T>(&self, offset: &mut usize, segment: T) {
        // SAFETY: the place is in the ring and aligned, and `post`'s caller says that the device is done with it.
        unsafe { self.at(*offset).cast::<T>().write(segment) };
        *offset += size_of::<T>();
    }

    /// # Safety
    /// As for [`Nic::post`](ucx_ib::nic::Nic::post). The batch is not empty.
    #[inline(always)]
    pub unsafe fn post(&mut self, batch: &[Work], paths: &[mlx5_wqe_av], register: &mut Register) {
        let (mut start, mut length) = (0, 0);
        for work in batch {
            start = usize::from(self.produced) * MLX5_SEND_WQE_BB;
            // SAFETY: as the caller promises.
            length = unsafe { self.write(start, work, paths) }.next_multiple_of(MLX5_SEND_WQE_BB);
            self.produced = self.produced.wrapping_add((length / MLX5_SEND_WQE_BB) as u16);
        }
        let half = self.queue.bf_size as usize;
        let whole_entry = register.is_exclusive && batch.len() == 1 && length <= half;
        // SAFETY: the record and both halves of the register are the queue's, and the entry was just written.
        unsafe {
            barrier::to_device();
            self.queue.dbrec.add(MLX5_SND_DBR).write_volatile(u32::from(self.produced).to_be());
            barrier::flush();
            let to = self.queue.bf_reg.add(if register.second_half { half } else { 0 }).cast::<u64>();
            if whole_entry {
                for offset in (0..length).step_by(MLX5_SEND_WQE_BB) {
                    let block = self.at(start + offset).cast::<[u64; MLX5_SEND_WQE_BB / 8]>().read();
                    (0..block.len())
                        .for_each(|word| to.byte_add(offset).add(word).write_volatile(block[word]));
                }
            } else {
                to.write_volatile(self.at(start).cast::<u64>().read());
            }
            barrier::flush();
        }
        register.second_half = !register.second_half;
    }

    /// Returns the entry's length.
    ///
    /// # Safety
    /// Inline bytes are readable.
    #[inline(always)]
    unsafe fn write(&self, start: usize, work: &Work, paths: &[mlx5_wqe_av]) -> usize {
        let end = &mut (start + SEGMENT);
        if matches!(self.role, Role::Datagram | Role::Initiator) {
            // A queue key is the first half of the field, and a target's key is all of it.
            let key = u64::from(work.to.key) << if self.role == Role::Datagram { 32 } else { 0 };
            let dqp_dct = (work.to.number | MLX5_EXTENDED_UD_AV).to_be();
            self.put(end, mlx5_wqe_av { key: key.to_be(), dqp_dct, ..paths[work.to.path as usize] });
        }
        let (opcode, remote, operands) = match work.verb {
            Verb::Send => (MLX5_OPCODE_SEND, None, None),
            Verb::Write(at) => (MLX5_OPCODE_RDMA_WRITE, Some(at), None),
            Verb::Read(at) => (MLX5_OPCODE_RDMA_READ, Some(at), None),
            Verb::FetchAdd(at, addend) => (MLX5_OPCODE_ATOMIC_FA, Some(at), Some((addend, 0))),
            Verb::CompareSwap(at, expected, new) => (MLX5_OPCODE_ATOMIC_CS, Some(at), Some((new, expected))),
        };
        if let Some(Remote { address, key }) = remote {
            self.put(end, mlx5_wqe_raddr_seg { raddr: address.to_be(), rkey: key.to_be(), reserved: 0 });
        }
        if let Some((swap_add, compare)) = operands {
            self.put(end, mlx5_wqe_atomic_seg { swap_add: swap_add.to_be(), compare: u64::to_be(compare) });
        }
        if work.inline {
            self.put(
                end,
                mlx5_wqe_inl_data_seg { byte_count: (work.local.length | MLX5_INLINE_SEG).to_be() },
            );
            let (bytes, length) = (work.local.address as *const u8, work.local.length as usize);
            let before_wrap = length.min(self.size() - (*end & (self.size() - 1)));
            // SAFETY: both parts lie in the ring, and the caller vouches for the source.
            unsafe {
                ptr::copy_nonoverlapping(bytes, self.at(*end), before_wrap);
                if before_wrap < length {
                    ptr::copy_nonoverlapping(bytes.add(before_wrap), self.at(0), length - before_wrap);
                }
            }
            *end += length;
        } else if work.local.length > 0 {
            // To the device, a segment of no bytes is one of 2 GiB.
            self.put(end, crate::data_segment(&work.local));
        }
        let length = *end - start;
        let control = mlx5_wqe_ctrl_seg {
            opmod_idx_opcode: (u32::from(self.produced) << 8 | opcode).to_be(),
            qpn_ds: (self.number << 8 | length.div_ceil(SEGMENT) as u32).to_be(),
            fm_ce_se: if work.signal { MLX5_WQE_CTRL_CQ_UPDATE } else { 0 },
            ..Default::default()
        };
        self.put(&mut { start }, control);
        length
    }
}
