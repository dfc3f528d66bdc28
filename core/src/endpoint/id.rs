//! The names of endpoints and links, and state that is kept by them.

use slotmap::{Key, KeyData, SecondaryMap, SlotMap, new_key_type};
use ucx_plugin_api::Token;

new_key_type! {
    pub struct EndpointId;
    pub struct LinkId;
    pub struct FlushId;
}

/// Ids cross the wire and the C API as words that are never zero. A stale or made-up one finds nothing.
#[inline]
pub fn to_word(id: impl Key) -> u64 {
    id.data().as_ffi()
}

#[inline]
pub fn from_word<K: Key>(word: u64) -> K {
    KeyData::from_ffi(word).into()
}

/// The key that the next insertion gets. With it a question can leave first, and the books are kept while it travels.
#[inline(always)]
pub fn next_key<K: Key, V>(map: &mut SlotMap<K, V>) -> K {
    map.try_insert_with_key(Err).unwrap_or_else(|key| key)
}

/// Where a lane's token has its serial number. No worker has enough links to need these bits.
const SERIAL_SHIFT: u32 = 24;

pub fn lane_token(link: LinkId, serial: u8) -> Token {
    Token(to_word(link) | u64::from(serial) << SERIAL_SHIFT)
}

#[inline]
pub fn split_token(Token(word): Token) -> (LinkId, u8) {
    (from_word(word & !(0xff << SERIAL_SHIFT)), (word >> SERIAL_SHIFT) as u8)
}

/// What a protocol keeps for the endpoints that use it.
#[derive(Default)]
pub struct PerEndpoint<T>(SecondaryMap<EndpointId, T>);

impl<T: Default> PerEndpoint<T> {
    #[inline(always)]
    pub fn get(&self, id: EndpointId) -> Option<&T> {
        self.0.get(id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: EndpointId) -> Option<&mut T> {
        self.0.get_mut(id)
    }

    /// The endpoint must exist.
    #[inline(always)]
    pub fn of(&mut self, id: EndpointId) -> &mut T {
        if !self.0.contains_key(id) {
            self.0.insert(id, T::default());
        }
        &mut self.0[id]
    }

    pub fn take(&mut self, id: EndpointId) -> T {
        self.0.remove(id).unwrap_or_default()
    }
}
