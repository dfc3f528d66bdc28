//! The private memory of the process at the other end of a shared-memory lane.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;
use std::time::Instant;

use ucx_plugin_api::{Credentials, Direction, Naming, PeerCopy, Result, Status, log};

use super::ring::{Claims, End, Unread};
use crate::host;
use crate::memory::buffer::Span;
use crate::memory::{Grant, Memh, MemoryHandle, PROOF_LIFETIME, Right, Views};
use crate::plugins::Copier;
use crate::request::Outcome;

/// An address in the peer, and the grant that covers it.
type Remote = (u64, Option<Grant>);

pub struct PeerMemory {
    pub(super) end: End,
    /// Zero when the peer is outside our PID namespace.
    pid: i32,
    has_failed: bool,
    proven_at: Option<Instant>,
    views: Views,
    /// What lets the peer read `proof`, where a process id does not.
    proof_grant: Option<Memh>,
    proof: Box<u64>,
}

impl PeerMemory {
    pub(super) fn new(end: End, socket: impl AsFd) -> Result<Self> {
        let proof = Box::new(host::random::<1>()?[0]);
        end.mine().proof[1].store(*proof, Relaxed);
        end.mine().proof[0].store((&raw const *proof).expose_provenance() as u64, Release);
        let (pid, (has_failed, proven_at, views, proof_grant)) =
            (Credentials::of_peer(socket)?.pid, Default::default());
        Ok(Self { end, pid, has_failed, proven_at, views, proof_grant, proof })
    }

    /// Lets the peer reach this process with the plugin, and says whether that worked.
    pub fn admit(&mut self, copier: &Copier) -> bool {
        let naming = copier.naming();
        if naming != Naming::Process && self.proof_grant.is_none() {
            // SAFETY: the word outlives the grant, which is dropped first.
            let proof = unsafe { Span::new((&raw const *self.proof).cast(), size_of::<u64>()) };
            let Some(grant) = MemoryHandle::grant(copier, proof) else { return false };
            self.end.mine().proof_key[1].store(grant.registration.remote_key, Relaxed);
            self.end.mine().proof_key[0].store(naming as u64, Release);
            self.proof_grant = Some(grant);
        }
        true
    }

    /// The peer's process id, if it has one in our namespace.
    pub fn process(&self) -> Option<u32> {
        (self.pid != 0).then_some(self.pid as u32)
    }

    pub fn unread(&self) -> Unread {
        Unread(self.end.clone())
    }

    pub fn has_refused(&self) -> bool {
        self.end.theirs().has_refused.0.load(Relaxed) != 0
    }

    fn their_proof_key(&self) -> u64 {
        self.end.theirs().proof_key[1].load(Relaxed)
    }

    /// Whether copying is worth trying.
    pub fn is_visible(&self, copier: &Copier) -> bool {
        !self.has_failed
            && match copier.naming() {
                Naming::Process => self.pid != 0,
                naming => self.end.theirs().proof_key[0].load(Acquire) == naming as u64,
            }
    }

    /// Tries the peer's memory, without holding a refusal against it: it may not have opened it yet.
    pub fn seems_open(&mut self, copier: &Copier) -> bool {
        if copier.naming() != Naming::Process && self.end.theirs().proof_key[0].load(Acquire) == 0 {
            return true;
        }
        self.is_visible(copier) && (!self.has_proof() || self.prove(copier).is_ok())
    }

    fn has_proof(&self) -> bool {
        self.end.theirs().proof[0].load(Acquire) != 0
    }

    /// The claims on bytes that come to us.
    pub fn incoming_claims(&self) -> &Claims {
        &self.end.mine().claims.0
    }

    pub fn outgoing_claims(&self) -> &Claims {
        &self.end.theirs().claims.0
    }

    /// Reads bytes that the peer has exposed, and then says whether each of its `words` has the value given.
    pub fn read(
        &mut self,
        copier: &Copier,
        reads: impl Iterator<Item = (Span, Remote)>,
        words: &[(u64, u64)],
    ) -> Outcome<bool> {
        // A peer that has not accepted the lane has published no proof. It can have exposed only a region,
        // whose mark proves as much.
        if self.has_proof() {
            self.prove(copier)?;
        }
        let are_right = self.read_and_compare(copier, reads, words)?;
        if copier.naming() == Naming::Buffer {
            // A dead process's cookies may be given to another at once.
            self.proven_at = None;
            self.prove(copier)?;
        }
        // A peer that has closed the lane has taken its buffer back, perhaps while we were reading it.
        self.check_open().map(|()| are_right)
    }

    fn read_and_compare(
        &mut self,
        copier: &Copier,
        reads: impl Iterator<Item = (Span, Remote)>,
        words: &[(u64, u64)],
    ) -> Outcome<bool> {
        let (mut found, cookie): (Vec<_>, _) =
            (words.iter().map(|(_, value)| !value).collect(), self.their_proof_key());
        let looks = found.iter_mut().zip(words).map(|(word, &(start, _))| {
            // SAFETY: the word outlives the copy.
            (
                unsafe { Span::new((&raw mut *word).cast(), size_of::<u64>()) },
                (start, Some(Grant { cookie, start })),
            )
        });
        self.copy(copier, Direction::FromPeer, reads.chain(looks))?;
        Ok(found.into_iter().eq(words.iter().map(|&(_, value)| value)))
    }

    /// Writes to a buffer that the peer has exposed.
    pub fn write(&mut self, copier: &Copier, from: Span, to: u64) -> Outcome {
        let copy = |peer: &mut Self| peer.copy(copier, Direction::ToPeer, [(from, (to, None))]);
        self.while_open(|peer| peer.prove(copier).and_then(|()| copy(peer)))
            .inspect_err(|&status| self.give_up_after(copier, status))
    }

    /// Runs `write` if the lane is open, and keeps the peer from closing it meanwhile.
    pub fn while_open<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T, Status>) -> Result<T, Status> {
        let result = if self.end.start_writing() { write(self) } else { Err(Status::CONNECTION_RESET) };
        self.end.stop_writing();
        result
    }

    pub fn check_open(&self) -> Outcome {
        if self.end.has_stayed_open() { Ok(()) } else { Err(Status::CONNECTION_RESET) }
    }

    fn prove(&mut self, copier: &Copier) -> Outcome {
        let now = Instant::now();
        if self.proven_at.is_none_or(|then| now - then > PROOF_LIFETIME) {
            let proof = &self.end.theirs().proof;
            let (address, value) = (proof[0].load(Acquire), proof[1].load(Relaxed));
            if !self.read_and_compare(copier, std::iter::empty(), &[(address, value)])? {
                return Err(Status::CONNECTION_RESET);
            }
            self.proven_at = Some(now);
        }
        Ok(())
    }

    fn copy(
        &mut self,
        copier: &Copier,
        direction: Direction,
        all: impl IntoIterator<Item = (Span, Remote)>,
    ) -> Outcome {
        if !self.is_visible(copier) {
            return Err(Status::UNREACHABLE);
        }
        let (key, pid, mut copies) = (self.their_proof_key(), self.pid, Vec::new());
        for (span, (address, grant)) in all {
            // A word speaks for what has been read before it, and for what is read after.
            fence(Acquire);
            let (cookie, remote) = match (copier.naming(), grant) {
                (Naming::Process, _) => (0, address),
                (Naming::Buffer, Some(Grant { cookie, start })) => (cookie, address.wrapping_sub(start)),
                (Naming::Buffer, None) => return Err(Status::INVALID_ADDR),
                (Naming::AddressSpace, _) => {
                    let view =
                        self.views.covering(copier.as_ref(), key, Right::Read.on(address, span.len()))?;
                    view.copy(direction, span, address)?;
                    continue;
                }
            };
            copies.push(PeerCopy { direction, pid, cookie, local: span.start(), remote, length: span.len() });
        }
        // SAFETY: a span is valid for its operation, and the process is the one that sent the address.
        let status = unsafe { copier.copy_list(&copies) };
        fence(Acquire);
        status.check()
    }

    /// A bad address spoils one transfer; any other failure would spoil them all.
    pub fn give_up_after(&mut self, copier: &Copier, status: Status) {
        if status != Status::INVALID_ADDR && self.is_visible(copier) {
            log!(Diag, "{} cannot reach process {} ({status}); using shared memory", copier.name(), self.pid);
            self.has_failed = true;
        }
    }
}
