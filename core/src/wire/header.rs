//! The messages that workers exchange. A header is a frame's kind and its head, in little-endian words; the
//! payload follows as the frame's body and its continuations.

use ucx_plugin_api::{Frame, Head, Status};

use crate::config::Capability;

macro_rules! headers {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($field:ident),* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Header {
            $($(#[$doc])* $name { $($field: u64),* },)*
        }

        #[repr(u8)]
        pub enum Kind {
            $($name = $kind,)*
        }

        impl Header {
            #[inline(always)]
            pub fn encode(self) -> Head {
                match self {
                    $(Self::$name { $($field),* } => Head::new(Kind::$name as u8, &[$($field.to_le()),*]),)*
                }
            }

            #[inline(always)]
            pub fn decode(frame: Frame<'_>) -> Option<Self> {
                match (frame.kind, frame.head.as_chunks::<8>().0) {
                    $(($kind, &[$($field),*]) => Some(Self::$name { $($field: u64::from_le_bytes($field)),* }),)*
                    _ => None,
                }
            }
        }
    };
}

headers! {
    /// A tagged message, with its data as payload.
    1 Eager { tag, length }
    /// The same, from a sender that waits for `Ats`.
    2 EagerSync { tag, length, send }
    /// Ready to send: a tagged message whose data stays with the sender. `address` is zero unless the receiver may read
    /// the data there. The payload is `keys` bytes of device keys.
    3 TagRts { tag, length, send, address, keys }
    /// An active message. The payload is the application's header, then the data. See [`Label`].
    4 Active { label, length }
    /// Like `TagRts`. The payload is the application's header, then the device keys.
    5 ActiveRts { label, length, send, address, keys }
    6 Stream { length }
    /// Ready to receive: asks for a range of a send. Unless `base` is [`UNSHARED`], both sides copy it, claiming pieces
    /// from the lane's counter, on which the range starts at `base`. With a `destination` the sender may write there.
    7 Rtr { send, transfer, offset, length, base, destination, flags }
    /// Like `Rtr`, for a range of a region that starts `offset` bytes past `address`.
    8 Get { region, address, transfer, offset, length, base, destination }
    /// A piece of what `Rtr` or `Get` asked for, as payload.
    9 Data { transfer, offset, length }
    /// Ack to put: this many bytes need no `Data`. They have been written directly, or `status` says why not.
    10 Atp { transfer, length, status }
    /// Ack to send: the receiver is finished with it.
    11 Ats { send, status }
    12 Put { region, address, length }
    /// With `transfer` not zero, `AtomicReply` answers.
    13 Atomic { region, address, code, operand, compare, transfer }
    14 AtomicReply { transfer, value, status }
    /// Asks for `Applied`, which on RDMA comes unasked.
    15 Flush { count }
    /// The first `count` of the `Put`s and of the `Atomic`s with no reply have been carried out. `status` is the first
    /// error since the last `Applied`.
    16 Applied { count, status }
    /// Sets what the sender must hold back.
    17 Throttle { flags }
    /// The sender starts nothing more on this endpoint, but still answers.
    18 Closed { flags }
    /// The sender's worker is being destroyed: the end of the lane will be no accident.
    19 Goodbye {}
    /// Asks for `Echoed` with the same words, which shows that all before it on the lane has been read.
    20 Echo { link, sent }
    21 Echoed { link, sent }
    /// The last frame of a lane whose dialler has moved to the lane that the receiver dialled.
    22 Abandoned {}
    /// A continuation that ends where the sender's packer has cut, so that it can be unpacked at once.
    23 Piece {}
    /// Like `TagRts`, for a message that would have gone eagerly but for a `Throttle`.
    24 HeldRts { tag, length, send }
    /// Answers a `Closed` that has [`WANTS_ADDRESS`]. The payload is the sender's worker address.
    25 ReturnAddress { length }
    /// The first frame on each lane of a link that can fail over: how much of the link has arrived, as the journal counts,
    /// and the sender's serial number for the lane. The payload is the sender's worker address.
    26 Resume { count, serial, length }
    /// The same count, later.
    27 Received { count }
    /// The payload is the sender's worker address, with which its peer can dial the cards that are nearest to a GPU.
    28 OwnAddress { length }
    /// A `Put` in one frame, which its sender carries out itself if the receiver is away.
    254 SharedPut { region, address, length }
}

impl Header {
    /// The capability without which a worker does not know this message.
    #[inline(always)]
    pub fn needs(self) -> Option<Capability> {
        match self {
            Self::Rtr { base, .. } | Self::Get { base, .. } if base != UNSHARED => {
                Some(Capability::SharedCopy)
            }
            Self::Rtr { flags, .. } if flags & (INVITED | COPIED) != 0 => Some(Capability::GpuCopy),
            Self::SharedPut { .. } => Some(Capability::PutTakeover),
            Self::Echo { .. } | Self::Echoed { .. } | Self::Abandoned {} => Some(Capability::LaneMerge),
            Self::Piece {} => Some(Capability::PackedPieces),
            _ => None,
        }
    }
}

/// What a peer that breaks the protocol ends its endpoint with.
pub const VIOLATION: Status = Status::IO_ERROR;

pub const UNSHARED: u64 = u64::MAX;
/// In `Rtr`: pieces may come in any order.
pub const ANY_ORDER: u64 = 1;
/// In `Rtr`: the send lasts until `Ats`.
pub const CONFIRMED: u64 = 2;
/// In `Rtr`: the payload exports the GPU memory at `destination`, to which the sender may copy.
pub const INVITED: u64 = 4;
/// In `Rtr`: the receiver's GPU has copied the range, and only asks whether the send has stood until now.
pub const COPIED: u64 = 8;

/// In `Throttle`: send `HeldRts` instead of data.
pub const HOLD_DATA: u64 = 1;
/// In `Throttle`: send no stream data.
pub const HOLD_STREAM: u64 = 2;

/// In `Closed`: the sender had heard the receiver's `Closed`.
pub const IS_ANSWER: u64 = 1;
/// In `Closed`: the application may yet reply on the endpoint, which will then dial again.
pub const WANTS_ADDRESS: u64 = 2;

/// The longest application header of an active message.
pub const MAX_ACTIVE_HEADER: usize = 32 << 10;

/// What an active message says of itself.
#[derive(Clone, Copy)]
pub struct Label {
    pub id: u16,
    pub wants_reply: bool,
    pub header_length: u16,
}

impl Label {
    #[inline]
    pub fn word(self) -> u64 {
        u64::from(self.id) | u64::from(self.header_length) << 16 | u64::from(self.wants_reply) << 32
    }

    #[inline]
    pub fn from_word(word: u64) -> Self {
        Self { id: word as u16, header_length: (word >> 16) as u16, wants_reply: word >> 32 & 1 != 0 }
    }
}

pub fn status_word(status: Status) -> u64 {
    u64::from(status.0 as u8)
}

/// Anything but an error reads as success, so that a peer cannot leave a request "in progress".
pub fn word_status(word: u64) -> Status {
    Status((word as i8).min(0))
}
