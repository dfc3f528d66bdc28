//! Copies between local memory and a peer's.

use ucx_plugin_api::{Allocation, Block, Direction, Location, Status};

use crate::driver::{Side, Step};

#[derive(Clone, Copy)]
pub struct Access {
    pub direction: Direction,
    pub near: Side,
    pub remote: u64,
    pub length: usize,
}

impl Access {
    /// The step for its first bytes.
    #[inline]
    pub fn step(self, far: Side, length: usize) -> Step {
        Step::between(self.near, self.direction, far, length)
    }

    /// Another block of the same allocation.
    #[inline]
    pub fn at(self, &Block { local, remote, length }: &Block) -> Self {
        Self { near: Side { address: local, ..self.near }, remote, length, ..self }
    }
}

/// Blocks that lie in one local allocation. There is at least one, and none is empty.
#[derive(Clone, Copy)]
pub struct Accesses<'a> {
    pub first: Access,
    pub blocks: &'a [Block],
}

impl<'a> Accesses<'a> {
    pub fn new(direction: Direction, &allocation: &Allocation, blocks: &'a [Block]) -> Result<Self, Status> {
        let is_sound = |block: &&Block| block.length > 0 && allocation.contains(block.local, block.length);
        // `Side::of` reports a block that is not, or finds that all are host memory.
        let Block { local, remote, length } =
            *blocks.iter().find(|block| !is_sound(block)).or(blocks.first()).ok_or(Status::UNSUPPORTED)?;
        let near = Side::of(&Location { address: local, allocation }, length)?;
        let first = Access { direction, near, remote, length }.at(&blocks[0]);
        (length > 0).then_some(Self { first, blocks }).ok_or(Status::UNSUPPORTED)
    }

    /// The steps to and from an allocation whose byte at the address `base` of its owner lies at `start`.
    pub fn steps(self, start: Side, base: u64, length: u64) -> Option<impl Iterator<Item = Step>> {
        let far = Allocation { base, length, ..Allocation::default() };
        let step = move |block: &Block| {
            self.first.at(block).step(start.plus(block.remote.wrapping_sub(base) as usize), block.length)
        };
        let fits = self.blocks.iter().all(|block| far.contains(block.remote, block.length));
        fits.then(|| self.blocks.iter().map(step))
    }
}
