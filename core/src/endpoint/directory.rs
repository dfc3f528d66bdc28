//! Finds endpoints by their peer and their channel here, and numbers the channels.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::id::EndpointId;
use super::state::Endpoint;

/// Channels that a client has drawn at random.
pub const INTRODUCED: u64 = 1 << 63;
/// Channels on which a worker's endpoints to itself are paired with each other.
const PAIRED: u64 = 1 << 62;
/// Replaces a channel that both sides were finished with before the application made this side.
const RENEWED: u64 = 1 << 61;
/// Channels that are drawn at random for dialling again.
pub const REDIALLED: u64 = 1 << 60;
const REMEMBERED: usize = 256;

type Key = (u64, u64);

#[derive(Default)]
pub struct Directory {
    endpoints: HashMap<Key, EndpointId>,
    /// How many endpoints have been made to each peer, by kind of channel.
    made: HashMap<Key, u64>,
    /// Channels that failed lately. The peer may not know that their frames arrived, and try again.
    failed: VecDeque<Key>,
    /// Channels that were closed lately with no application on this side. The peer's side may linger.
    finished: VecDeque<Key>,
}

fn key(endpoint: &Endpoint) -> Key {
    (endpoint.peer, endpoint.channels[0])
}

fn remember(channels: &mut VecDeque<Key>, endpoint: &Endpoint) {
    channels.truncate(REMEMBERED - 1);
    channels.push_front(key(endpoint));
}

impl Directory {
    /// The channels of the application's next endpoint to this peer.
    pub fn next_channels(&mut self, peer: u64, is_paired: bool) -> [u64; 2] {
        let kind = if is_paired { PAIRED } else { 0 };
        let made = self.made.entry((peer, kind)).or_default();
        let channel = kind | std::mem::replace(made, *made + 1);
        let channel = if self.finished.contains(&(peer, channel)) { channel | RENEWED } else { channel };
        [channel, channel ^ u64::from(is_paired)]
    }

    pub fn find(&self, key: Key) -> Option<EndpointId> {
        self.endpoints.get(&key).copied()
    }

    pub fn insert(&mut self, id: EndpointId, endpoint: &Endpoint) {
        self.endpoints.insert(key(endpoint), id);
    }

    pub fn remove(&mut self, id: EndpointId, endpoint: &Endpoint) {
        if self.find(key(endpoint)) == Some(id) {
            self.endpoints.remove(&key(endpoint));
        }
    }

    pub fn has_failed(&self, key: Key) -> bool {
        self.failed.contains(&key)
    }

    pub fn remember_failure(&mut self, endpoint: &Endpoint) {
        remember(&mut self.failed, endpoint);
    }

    pub fn remember_finished(&mut self, endpoint: &Endpoint) {
        remember(&mut self.finished, endpoint);
    }
}
