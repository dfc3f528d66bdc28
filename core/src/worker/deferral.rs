//! Frames that must wait. An active message's handler runs after the poll that has brought it, so all that follows it on
//! its link is put off until the application has taken the message. Shared memory keeps such frames; others are copied.

use std::collections::VecDeque;

use slotmap::SecondaryMap;
use ucx_plugin_api::{Frame, Status};

use crate::endpoint::{Change, Endpoints, LinkId};
use crate::wire::header::Kind;

/// A frame's kind, the length of its head, and its bytes.
pub type Copied = (u8, usize, Vec<u8>);

#[derive(Default)]
struct Held {
    frames: VecDeque<Copied>,
    end: Option<Status>,
    /// The link has lost a frame, so no later one may be taken for the next.
    is_broken: bool,
}

#[derive(Default)]
pub struct Deferrals {
    /// How many active messages have been queued for the application, and how many it has taken.
    queued: u64,
    taken: u64,
    /// The number of each link's latest.
    latest: SecondaryMap<LinkId, u64>,
    held: SecondaryMap<LinkId, Held>,
    /// The keys of `held`.
    links: Vec<LinkId>,
    /// The number of those messages and links, so that the short path asks one word.
    causes: usize,
}

impl Deferrals {
    pub fn may_apply(&self) -> bool {
        self.causes != 0
    }

    pub fn links(&self) -> &[LinkId] {
        &self.links
    }

    #[inline(always)]
    pub fn note_queued(&mut self, link: LinkId) {
        (self.queued, self.causes) = (self.queued + 1, self.causes + 1);
        match self.latest.get_mut(link) {
            Some(latest) => *latest = self.queued,
            None => _ = self.latest.insert(link, self.queued),
        }
    }

    pub fn note_taken(&mut self) {
        (self.taken, self.causes) = (self.taken + 1, self.causes - 1);
    }

    pub fn holds(&self, link: LinkId) -> bool {
        self.held.contains_key(link)
    }

    /// Whether a message of this kind would get ahead of a handler. Another active message only queues behind it.
    #[inline(always)]
    pub fn would_overtake(&self, link: LinkId, kind: u8) -> bool {
        let is_active = kind == Kind::Active as u8 || kind == Kind::ActiveRts as u8;
        !is_active && self.latest.get(link).is_some_and(|&latest| latest > self.taken)
    }

    fn hold(&mut self, link: LinkId) -> &mut Held {
        if !self.holds(link) {
            self.held.insert(link, Held::default());
            self.links.push(link);
            self.causes += 1;
        }
        &mut self.held[link]
    }

    #[cold]
    pub fn defer(&mut self, endpoints: &mut Endpoints, link: LinkId, Frame { kind, head, body }: Frame<'_>) {
        if endpoints.link(link).is_none() || self.hold(link).is_broken {
            return;
        }
        match endpoints.pool().take(head.len() + body.len()) {
            Ok(mut bytes) => {
                [head, body].into_iter().for_each(|part| bytes.extend_from_slice(part));
                self.hold(link).frames.push_back((kind, head.len(), bytes));
            }
            Err(status) => self.break_link(endpoints, link, status),
        }
    }

    /// Takes in nothing more of the link, and has its endpoint fail.
    #[cold]
    pub fn break_link(&mut self, endpoints: &mut Endpoints, link: LinkId, status: Status) {
        if let Some(id) = endpoints.link(link).map(|link| link.endpoint()) {
            *self.hold(link) = Held { is_broken: true, ..Held::default() };
            endpoints.report(Change::Broken(id, status));
        }
    }

    /// A link's end comes after its frames.
    pub fn note_end(&mut self, endpoints: &mut Endpoints, link: LinkId, status: Status) {
        match self.held.get_mut(link) {
            Some(held) if !held.frames.is_empty() => held.end = Some(status),
            _ => endpoints.report(Change::Ended(link, status)),
        }
    }

    /// The link's next frame, if its turn has come. One that continues a message waits for no handler.
    pub fn next_frame(&mut self, link: LinkId, is_continuing: bool) -> Option<Copied> {
        let kind = self.held.get(link)?.frames.front()?.0;
        (is_continuing || !self.would_overtake(link, kind)).then(|| self.held[link].frames.pop_front())?
    }

    /// Lets go of the links that are gone, or have nothing waiting.
    pub fn release(&mut self, endpoints: &mut Endpoints) {
        self.links.retain(|&link| {
            let is_waiting = |held: &Held| held.is_broken || !held.frames.is_empty();
            let is_kept = endpoints.link(link).is_some() && self.held.get(link).is_some_and(is_waiting);
            if !is_kept {
                let end = self.held.remove(link).and_then(|held| held.end);
                end.inspect(|&end| endpoints.report(Change::Ended(link, end)));
                self.causes -= 1;
            }
            is_kept
        });
    }
}
