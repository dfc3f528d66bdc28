//! The wrapping of addresses and remote keys, which travel through the application and may come back damaged.
//!
//! Layout: three bytes of magic, the format version, the total length and its complement (16 bits each,
//! little-endian), the contents, and a CRC-32 of all that.

use bytes::BufMut;
use ucx_plugin_api::{Error, Result, Status, fail};

/// The version of every format that workers exchange: addresses, keys, greetings, frames and rings.
pub const WIRE_VERSION: u8 = 5;

/// The C API passes no length. This many leading bytes give it.
pub const PREFIX: usize = 8;
pub const OVERHEAD: usize = PREFIX + 4;

pub struct Envelope {
    pub magic: [u8; 3],
    pub noun: &'static str,
    pub status: Status,
}

impl Envelope {
    pub fn seal(&self, contents: &[u8]) -> Vec<u8> {
        let length = (contents.len() + OVERHEAD) as u16;
        let mut sealed = self.magic.to_vec();
        sealed.put_u8(WIRE_VERSION);
        sealed.put_u16_le(length);
        sealed.put_u16_le(!length);
        sealed.put_slice(contents);
        sealed.put_u32_le(crc32fast::hash(&sealed));
        sealed
    }

    pub fn length(&self, prefix: &[u8; PREFIX]) -> Result<usize> {
        let noun = self.noun;
        if prefix[..3] != self.magic {
            return Err(Error::new(
                self.status,
                format!(
                    "this is no {noun} of this library: it is damaged, or the peer runs the C implementation \
                     of UCX, which cannot talk to this one; install the same UCX on both sides"
                ),
            ));
        }
        if prefix[3] != WIRE_VERSION {
            fail!(
                UNSUPPORTED,
                "the {noun} is in format {} and this release reads format {WIRE_VERSION}; install the same \
                 release on both sides",
                prefix[3]
            );
        }
        let [length, complement] = [4, 6].map(|at| u16::from_le_bytes([prefix[at], prefix[at + 1]]));
        if length != !complement || usize::from(length) < OVERHEAD {
            return Err(self.damaged());
        }
        Ok(length.into())
    }

    /// Checks the envelope, which may have padding after it, and parses the contents.
    pub fn open<T>(&self, sealed: &[u8], parse: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        let length = self.length(sealed.first_chunk().ok_or_else(|| self.damaged())?)?;
        sealed
            .get(..length)
            .and_then(<[u8]>::split_last_chunk)
            .filter(|(covered, checksum)| crc32fast::hash(covered) == u32::from_le_bytes(**checksum))
            .and_then(|(covered, _)| parse(&covered[PREFIX..]))
            .ok_or_else(|| self.damaged())
    }

    fn damaged(&self) -> Error {
        let noun = self.noun;
        Error::new(self.status, format!("the {noun} is damaged or cut short; pass it on whole and unchanged"))
    }
}
