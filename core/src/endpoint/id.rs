//! The names of endpoints and links, and state that is kept by them.

use slotmap::{Key, KeyData, SlotMap, new_key_type};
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

const PAGE: usize = 8;

type Page<T> = [(EndpointId, T); PAGE];

/// What a protocol keeps for the endpoints that use it. It is in pages, so that the others cost next to nothing.
#[derive(Default)]
pub struct PerEndpoint<T>(Vec<Option<Box<Page<T>>>>);

/// The page, and the place on it.
#[inline(always)]
fn place_of(id: EndpointId) -> (usize, usize) {
    let slot = to_word(id) as u32 as usize;
    (slot / PAGE, slot % PAGE)
}

impl<T: Default> PerEndpoint<T> {
    #[inline(always)]
    pub fn get(&self, id: EndpointId) -> Option<&T> {
        let (page, place) = place_of(id);
        let (owner, value) = &self.0.get(page)?.as_ref()?[place];
        (*owner == id).then_some(value)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: EndpointId) -> Option<&mut T> {
        let (page, place) = place_of(id);
        let (owner, value) = &mut self.0.get_mut(page)?.as_mut()?[place];
        (*owner == id).then_some(value)
    }

    /// The endpoint must exist.
    #[inline(always)]
    pub fn of(&mut self, id: EndpointId) -> &mut T {
        let (page, place) = place_of(id);
        if page >= self.0.len() {
            self.0.resize_with(page + 1, || None);
        }
        let entry = &mut self.0[page].get_or_insert_default()[place];
        if entry.0 != id {
            *entry = (id, T::default());
        }
        &mut entry.1
    }

    pub fn take(&mut self, id: EndpointId) -> T {
        let (page, place) = place_of(id);
        let entry = self.0.get_mut(page).and_then(Option::as_mut).map(|page| &mut page[place]);
        entry.filter(|entry| entry.0 == id).map(std::mem::take).unwrap_or_default().1
    }
}
