//! Atomics with the layout of real ones, so that a segment can hold them. Loom's own stand behind them.

pub use std::sync::atomic::{Ordering, compiler_fence};

use crate::memory::{self, Weakness};

pub fn fence(order: Ordering) {
    if !memory::has(Weakness::NoFences) {
        loom::sync::atomic::fence(order);
    }
}

fn unless(weakness: Weakness, order: Ordering) -> Ordering {
    if memory::has(weakness) { Ordering::Relaxed } else { order }
}

macro_rules! atomic {
    ($name:ident, $word:ty, $weakness:ident) => {
        #[repr(transparent)]
        pub struct $name($word);

        impl $name {
            pub fn load(&self, order: Ordering) -> $word {
                memory::word(self).load(order) as $word
            }

            pub fn store(&self, value: $word, order: Ordering) {
                memory::word(self).store(value.into(), unless(Weakness::$weakness, order));
            }

            pub fn swap(&self, value: $word, order: Ordering) -> $word {
                if memory::has(Weakness::SplitUpdates) {
                    return self.try_update(order, Ordering::Acquire, |_| Some(value)).unwrap_or_default();
                }
                memory::word(self).swap(value.into(), order) as $word
            }

            pub fn try_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                mut change: impl FnMut($word) -> Option<$word>,
            ) -> Result<$word, $word> {
                let word = memory::word(self);
                if memory::has(Weakness::SplitUpdates) {
                    let old = word.load(fetch) as $word;
                    return change(old)
                        .map(|new| word.store(new.into(), Ordering::Release))
                        .map(|()| old)
                        .ok_or(old);
                }
                let outcome = word.fetch_update(set, fetch, |old| change(old as $word).map(u64::from));
                outcome.map(|old| old as $word).map_err(|old| old as $word)
            }

            pub fn fetch_or(&self, value: $word, order: Ordering) -> $word {
                memory::word(self).fetch_or(value.into(), unless(Weakness::RelaxedDoorbell, order)) as $word
            }
        }
    };
}

atomic!(AtomicU32, u32, RelaxedPosition);
atomic!(AtomicU64, u64, RelaxedSlots);
