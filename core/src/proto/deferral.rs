//! Frames that must wait. An active message's handler runs after the poll that has brought it, so all that follows it on
//! its link is put off until the application has taken the message. A ring keeps such frames itself; others are copied.

use std::collections::VecDeque;

use ucx_plugin_api::{Frame, Status, Token};

use super::connect::Change;
use super::{LinkId, Protocols, to_word};
use crate::wire::header::Kind;

/// The worker's part.
#[derive(Default)]
pub struct Deferrals {
    /// How many active messages have been queued for the application, and how many it has taken.
    queued: u64,
    taken: u64,
    /// The links that have copies waiting, or that take nothing more.
    links: Vec<LinkId>,
    /// The number of those messages and links, so that the short paths ask one word.
    causes: usize,
}

/// A link's part.
#[derive(Default)]
pub struct Deferred {
    /// The number of its latest active message.
    behind: u64,
    /// Each frame's kind, the length of its head, and its bytes.
    frames: VecDeque<(u8, usize, Vec<u8>)>,
    end: Option<Status>,
    /// It has lost a frame, so no later one may be taken for the next.
    is_broken: bool,
    is_listed: bool,
}

impl Deferrals {
    #[inline(always)]
    pub fn may_apply(&self) -> bool {
        self.causes != 0
    }

    #[inline(always)]
    pub fn link_count(&self) -> usize {
        self.links.len()
    }

    #[inline(always)]
    pub fn note_queued(&mut self, link: &mut Deferred) {
        (self.queued, self.causes) = (self.queued + 1, self.causes + 1);
        link.behind = self.queued;
    }

    #[inline(always)]
    pub fn note_taken(&mut self) {
        (self.taken, self.causes) = (self.taken + 1, self.causes - 1);
    }

    fn list(&mut self, id: LinkId, link: &mut Deferred) {
        if !std::mem::replace(&mut link.is_listed, true) {
            self.links.push(id);
            self.causes += 1;
        }
    }
}

impl Protocols {
    /// Whether a frame of this kind would get ahead of a handler. Another active message only queues behind it.
    #[inline(always)]
    fn is_behind_handler(&self, link: LinkId, kind: u8) -> bool {
        let inflow = &self.links[link].inflow;
        let is_active = kind == Kind::Active as u8 || kind == Kind::ActiveOffer as u8;
        !is_active && inflow.left == 0 && inflow.deferred.behind > self.deferrals.taken
    }

    #[inline(always)]
    pub(super) fn is_held_up(&self, link: LinkId) -> bool {
        self.links.get(link).is_some_and(|link| link.inflow.deferred.is_listed)
    }

    #[inline(always)]
    pub(super) fn must_wait(&self, link: LinkId, kind: u8) -> bool {
        self.links.contains_key(link) && (self.is_held_up(link) || self.is_behind_handler(link, kind))
    }

    #[cold]
    pub(super) fn defer(&mut self, id: LinkId, Frame { kind, head, body }: Frame<'_>) {
        let deferred = &mut self.links[id].inflow.deferred;
        self.deferrals.list(id, deferred);
        if deferred.is_broken {
            return;
        }
        match self.spare.take(head.len() + body.len()) {
            Ok(mut bytes) => {
                [head, body].into_iter().for_each(|part| bytes.extend_from_slice(part));
                deferred.frames.push_back((kind, head.len(), bytes));
            }
            Err(status) => self.break_link(id, status),
        }
    }

    /// Takes in nothing more of the link, and has its endpoint fail.
    #[cold]
    pub(super) fn break_link(&mut self, id: LinkId, status: Status) {
        let link = &mut self.links[id];
        let deferred = &mut link.inflow.deferred;
        self.deferrals.list(id, deferred);
        (deferred.is_broken, deferred.frames) = (true, VecDeque::new());
        self.changes.push(Change::Broken(link.endpoint, status));
    }

    /// A link's end comes after its frames.
    pub(super) fn note_end(&mut self, id: LinkId, status: Status) {
        match self.links.get_mut(id).map(|link| &mut link.inflow.deferred) {
            Some(deferred) if !deferred.frames.is_empty() => deferred.end = Some(status),
            _ => self.changes.push(Change::Ended(id, status)),
        }
    }

    /// Acts on the frames whose turn has come. Returns how many.
    #[cold]
    pub(super) fn resume(&mut self) -> usize {
        let (mut index, mut count) = (0, 0);
        while let Some(&id) = self.deferrals.links.get(index) {
            while let Some(&(kind, ..)) =
                self.links.get(id).and_then(|link| link.inflow.deferred.frames.front())
                && !self.is_behind_handler(id, kind)
                && let Some((_, head, bytes)) = self.links[id].inflow.deferred.frames.pop_front()
            {
                let (head, body) = bytes.split_at(head);
                self.take_frame(Token(to_word(id)), Frame { kind, head, body });
                self.spare.give(bytes);
                count += 1;
            }
            match self.links.get_mut(id).map(|link| &mut link.inflow.deferred) {
                Some(deferred) if deferred.is_broken || !deferred.frames.is_empty() => index += 1,
                deferred => {
                    let end = deferred.and_then(|deferred| {
                        deferred.is_listed = false;
                        deferred.end.take()
                    });
                    self.changes.extend(end.map(|status| Change::Ended(id, status)));
                    self.deferrals.links.swap_remove(index);
                    self.deferrals.causes -= 1;
                }
            }
        }
        count
    }
}
