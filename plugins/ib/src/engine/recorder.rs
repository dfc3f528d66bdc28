//! A worker for tests: it sends lists of messages, and records what a transport reports. The checks on real
//! devices include this file too.

use std::collections::BTreeMap;

use ucx_plugin_api::{Dial, Frame, Hello, Lane, MAX_SHORT, Sent, Sink, Status, Token};

/// The kind, the head and the body.
pub type Message = (u8, Vec<u8>, Vec<u8>);

/// One end of a lane. Its token is the number that the dialler put in its hello, doubled, plus one if accepted.
#[derive(Default)]
pub struct End {
    pub slot: usize,
    pub established: bool,
    pub received: Vec<Message>,
    pub ended: Option<Status>,
    pub outgoing: Vec<Message>,
    /// The messages of `outgoing` that were taken, and the bytes of the next one if its head was.
    pub taken: (usize, Option<usize>),
}

#[derive(Default)]
pub struct Recorder {
    pub ends: BTreeMap<u64, End>,
    pub transfers: Vec<(u64, Status)>,
    pub refusal: Option<Status>,
}

impl Sink for Recorder {
    fn accept(&mut self, lane: Lane, hello: &Hello) -> Result<Token, Status> {
        let token = u64::from(hello[47]) * 2 + 1;
        self.refusal.map_or(Ok(()), Err)?;
        let end = End { slot: lane.0 as usize, established: true, ..End::default() };
        assert!(self.ends.insert(token, end).is_none(), "a lane was offered twice");
        Ok(Token(token))
    }

    fn established(&mut self, lane: Token) {
        self.ends.get_mut(&lane.0).unwrap().established = true;
    }

    fn frame(&mut self, lane: Token, frame: Frame<'_>) {
        let end = self.ends.get_mut(&lane.0).unwrap();
        assert!(end.established && end.ended.is_none());
        match frame.kind {
            Frame::CONTINUATION => end.received.last_mut().unwrap().2.extend(frame.body),
            kind => end.received.push((kind, frame.head.into(), frame.body.into())),
        }
    }

    fn ended(&mut self, lane: Token, status: Status) {
        assert_eq!(self.ends.get_mut(&lane.0).unwrap().ended.replace(status), None);
    }

    fn transferred(&mut self, transfer: Token, status: Status) {
        self.transfers.push((transfer.0, status));
    }
}

/// The dial of lane `number`.
pub fn dial(number: u8) -> Dial {
    Dial { hello: [number; 48], token: Token(u64::from(number) * 2), has_alternative: false }
}

/// Messages from empty to several packets long.
pub fn messages(random: &mut fastrand::Rng, count: usize) -> Vec<Message> {
    let mut message = || {
        let longest = [0, 16, 16, 200, 3000, 40_000][random.usize(..6)];
        let (mut head, mut body) = (vec![0; 8 * random.usize(..=7)], vec![0; random.usize(..=longest)]);
        random.fill(&mut head);
        random.fill(&mut body);
        (random.u8(1..), head, body)
    };
    (0..count).map(|_| message()).collect()
}

/// Tries most messages as short sends first, with the start of the body as the prefix.
pub fn try_short(frame: Frame<'_>, send_short: impl FnOnce(Frame<'_>, &[u8]) -> bool) -> Option<Sent> {
    let (prefix, body) = frame.body.split_at(frame.body.len().min(usize::from(frame.kind) % 8));
    let is_tried = frame.kind != Frame::CONTINUATION && frame.kind < 192 && frame.body.len() <= MAX_SHORT;
    (is_tried && send_short(Frame { body, ..frame }, prefix)).then_some(Sent::Taken(frame.body.len()))
}

impl Recorder {
    pub fn has_sent_all(&self, token: u64) -> bool {
        self.ends.get(&token).is_some_and(|end| end.taken.0 == end.outgoing.len())
    }

    pub fn has_ended(&self, token: u64) -> bool {
        self.ends.get(&token).is_some_and(|end| end.ended.is_some())
    }

    pub fn send_what_fits(&mut self, mut send: impl FnMut(usize, Frame<'_>) -> Sent) {
        for end in self.ends.values_mut() {
            while let Some((kind, head, body)) = end.outgoing.get(end.taken.0) {
                let whole = Frame { kind: *kind, head, body };
                let frame = end.taken.1.map_or(whole, |done| Frame::continuation(&body[done..]));
                let (Sent::Taken(more) | Sent::Gathered(more)) = send(end.slot, frame) else { break };
                let done = end.taken.1.unwrap_or(0) + more;
                end.taken =
                    if done == body.len() { (end.taken.0 + 1, None) } else { (end.taken.0, Some(done)) };
            }
        }
    }
}
