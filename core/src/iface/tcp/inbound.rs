//! Frames on a byte stream: a prefix, the head, the body.

use arrayvec::ArrayVec;
use ucx_plugin_api::{Frame, MAX_HEAD, Status};

/// The longest body that a prefix announces.
pub const MAX_BODY: usize = 1 << 30;

/// The kind, the head's length, two zeros, and the body's length in 32 little-endian bits.
#[derive(Clone, Copy)]
pub struct Prefix(pub [u8; 8]);

impl Prefix {
    pub fn new(kind: u8, head: usize, body: usize) -> Self {
        Self((u64::from(kind) | (head as u64) << 8 | (body as u64) << 32).to_le_bytes())
    }

    fn fields(self) -> Result<(u8, usize, usize), Status> {
        match self.0 {
            [kind, head, 0, 0, body @ ..] if usize::from(head) <= MAX_HEAD => {
                Ok((kind, head.into(), u32::from_le_bytes(body) as usize))
            }
            _ => Err(Status::IO_ERROR),
        }
    }
}

#[derive(Default)]
pub struct Parser {
    /// A prefix and head that have come in part.
    partial: ArrayVec<u8, { size_of::<Prefix>() + MAX_HEAD }>,
    /// How much of the current body has yet to come.
    pub body_left: usize,
}

impl Parser {
    pub fn feed(&mut self, mut bytes: &[u8], mut deliver: impl FnMut(Frame<'_>)) -> Result<(), Status> {
        while !bytes.is_empty() {
            let (kind, head) = if self.body_left > 0 {
                (Frame::CONTINUATION, &[][..])
            } else {
                let known = self.partial.len();
                let start = if known == 0 {
                    bytes
                } else {
                    self.partial.extend(bytes.iter().copied().take(self.partial.remaining_capacity()));
                    &self.partial
                };
                let fields = start.first_chunk().map(|&prefix| Prefix(prefix).fields()).transpose()?;
                let Some((kind, head, body)) = fields.filter(|&(_, head, _)| start.len() >= 8 + head) else {
                    if known == 0 {
                        self.partial.extend(bytes.iter().copied());
                    }
                    return Ok(());
                };
                self.body_left = body;
                let (before, after) = bytes.split_at(8 + head - known);
                bytes = after;
                (kind, if known == 0 { &before[8..] } else { &self.partial[8..8 + head] })
            };
            let (body, rest) = bytes.split_at(self.body_left.min(bytes.len()));
            deliver(Frame { kind, head, body });
            (bytes, self.body_left) = (rest, self.body_left - body.len());
            self.partial.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_out_whole_however_the_stream_is_cut() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = |length| (0..length).map(|_| random.u8(..)).collect::<Vec<u8>>();
            let sent: Vec<_> =
                (1..40).map(|kind| (kind, bytes(kind % 8 * 8), bytes(kind * kind % 97))).collect();
            let wire = |(kind, head, body): &(usize, Vec<u8>, Vec<u8>)| {
                [&Prefix::new(*kind as u8, head.len(), body.len()).0[..], head, body].concat()
            };
            let stream: Vec<u8> = sent.iter().flat_map(wire).collect();
            let (mut parser, mut got, mut rest) =
                (Parser::default(), Vec::<(usize, Vec<u8>, Vec<u8>)>::new(), &stream[..]);
            while !rest.is_empty() {
                let part = rest.split_off(..random.usize(1..=1 + seed as usize).min(rest.len())).unwrap();
                let deliver = |frame: Frame<'_>| match frame.kind {
                    Frame::CONTINUATION => got.last_mut().unwrap().2.extend(frame.body),
                    kind => got.push((kind.into(), frame.head.to_vec(), frame.body.to_vec())),
                };
                parser.feed(part, deliver).unwrap();
            }
            assert_eq!(got, sent, "seed {seed}");
        }
    }

    #[test]
    fn an_overlong_head_is_refused() {
        assert_eq!(Parser::default().feed(&Prefix::new(1, 64, 0).0, |_| ()), Err(Status::IO_ERROR));
    }
}
