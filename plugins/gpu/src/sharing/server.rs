//! The thread that answers for this process's exports, whatever its program is doing. It has lanes of its own.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{self, EventfdFlags, PollFd, PollFlags};
use rustix::io::Errno;
use ucx_plugin_api::{Allocation, Copies, Direction, Error, PrivateFd, Result, log, spawn_driver_service};

use super::access::Access;
use super::area::{Description, HostArea};
use super::channel::{self, Channel, Piece, topic, verdict};
use super::leases::Leases;
use crate::driver::{Driver, Mapping, Queue};
use crate::lanes::Lanes;

/// Most copies end within this time. For the others the thread naps.
const SPIN: Duration = Duration::from_micros(300);
const SLEEP: Duration = Duration::from_micros(50);

pub struct Server {
    name: u64,
    stop: Arc<PrivateFd>,
    thread: Option<JoinHandle<()>>,
}

struct Client<D: Driver> {
    channel: Channel,
    /// It owns the mappings of its area in the lanes.
    number: u64,
    area: Description,
    host_area: Option<HostArea<D>>,
}

struct Service<D: Driver> {
    leases: Arc<Leases<D>>,
    lanes: Lanes<D>,
}

impl Server {
    pub fn start<D: Driver>(name: u64, leases: &Arc<Leases<D>>) -> Result<Self> {
        let failure = |error: std::io::Error| Error::os("serve GPU memory", error);
        let listener = channel::listen(name).map_err(|error| failure(error.into()))?;
        let stop = PrivateFd::open(|| event::eventfd(0, EventfdFlags::CLOEXEC));
        let stop = Arc::new(stop.map_err(|error| failure(error.into()))?);
        let (service, stopped) =
            (Service { leases: leases.clone(), lanes: Lanes::new(leases.setup.clone()) }, stop.clone());
        let thread = spawn_driver_service("ucx-gpu-serve", move || service.run(listener, &stopped))
            .map_err(failure)?;
        Ok(Self { name, stop, thread: Some(thread) })
    }

    pub fn name(&self) -> u64 {
        self.name
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl<D: Driver> Service<D> {
    fn run(mut self, listener: PrivateFd, stop: &PrivateFd) {
        let mut listener = Some(listener);
        let (mut clients, mut count) = (Vec::<Client<D>>::new(), 0);
        loop {
            let files = [stop.as_fd(), listener.as_ref().unwrap_or(stop).as_fd()]
                .into_iter()
                .chain(clients.iter().map(|each| each.channel.as_fd()));
            let mut files: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
            let _ = event::poll(&mut files, None);
            let ready: Vec<_> = files.iter().map(|file| !file.revents().is_empty()).collect();
            if ready[0] {
                return;
            }
            let mut is_ready = ready[2..].iter();
            clients.retain_mut(|client| {
                let is_gone = is_ready.next() == Some(&true) && self.answer(client).is_err();
                if is_gone {
                    self.unmap_area(client);
                }
                !is_gone
            });
            match listener.as_ref().filter(|_| ready[1]).map(Channel::accept) {
                Some(Ok(channel)) => {
                    count += 1;
                    clients.push(Client {
                        channel,
                        number: count,
                        area: Description::default(),
                        host_area: None,
                    });
                }
                // Those who wait must not hang. From now on new peers send messages.
                Some(Err(Errno::MFILE | Errno::NFILE)) => listener = None,
                _ => {}
            }
        }
    }

    fn answer(&mut self, client: &mut Client<D>) -> Result<(), Errno> {
        let Some((words, file)) = client.channel.receive()? else { return Ok(()) };
        match words[..] {
            [topic::COPY, ref rest @ ..] if let Some((area, pieces)) = rest.split_first_chunk() => {
                if client.area != *area {
                    self.unmap_area(client);
                    client.area = *area;
                }
                let (pieces, mut refused) = (pieces.as_chunks().0, Vec::new());
                let verdict = self.copy(client, file, pieces, &mut refused);
                self.leases.end_use(pieces.chunk_by(|one, other| one[0] == other[0]).map(|run| run[0][0]));
                client.channel.send([topic::COPY, verdict].into_iter().chain(refused), None)
            }
            [topic::OPEN, lease, address] => match self.leases.open_chunk(lease, address) {
                Some((epoch, chunk, file)) => {
                    client.channel.send([topic::OPEN, epoch, chunk.base, chunk.length], Some(file.as_fd()))
                }
                None => client.channel.send([topic::OPEN], None),
            },
            [topic::CHECK, ref allocations @ ..] => {
                let is_freed = |&&[base, id]: &&[u64; 2]| !self.leases.setup.driver.still_holds(base, id);
                let freed = allocations.as_chunks().0.iter().filter(is_freed).flatten().copied();
                client.channel.send([topic::CHECK, self.leases.epoch()].into_iter().chain(freed), None)
            }
            _ => Err(Errno::PROTO),
        }
    }

    fn unmap_area(&mut self, client: &mut Client<D>) {
        client.host_area = None;
        self.lanes.iter_mut().for_each(|lane| drop(lane.imports.take_unused(client.number, u64::MAX)));
    }

    /// Returns the verdict, once no copy is under way.
    fn copy(
        &mut self,
        client: &mut Client<D>,
        mut file: Option<OwnedFd>,
        pieces: &[Piece],
        refused: &mut Vec<u64>,
    ) -> u64 {
        let (mut copies, mut number) = (Copies::default(), 0);
        let started = pieces.chunk_by(|one, other| one[0] == other[0]).try_for_each(|run| {
            let (lease, mut located) = (self.leases.begin_use(run[0][0]), Vec::with_capacity(run.len()));
            for &[_, address, offset, length, is_put] in run {
                let direction = if is_put != 0 { Direction::FromPeer } else { Direction::ToPeer };
                match lease.and_then(|lease| lease.locate(address, length)).filter(|_| length > 0) {
                    Some(near) => {
                        located.push(Access { direction, near, remote: offset, length: length as usize })
                    }
                    None => refused.push(number),
                }
                number += 1;
            }
            self.start(client, &mut file, &located, &mut copies)
        });
        let start = Instant::now();
        loop {
            match (copies.outcome(self.lanes.poll()), started) {
                (None, _) if start.elapsed() > SPIN => thread::sleep(SLEEP),
                (None, _) => {}
                (Some(Err(_)), _) => return verdict::FAILED,
                (_, Err(verdict)) => return verdict,
                _ => return verdict::COPIED,
            }
        }
    }

    /// Starts copies of one lease, whose remote addresses are offsets in the area. The error is a verdict.
    fn start(
        &mut self,
        client: &mut Client<D>,
        file: &mut Option<OwnedFd>,
        accesses: &[Access],
        copies: &mut Copies,
    ) -> Result<(), u64> {
        let Some(first) = accesses.first() else { return Ok(()) };
        let ([size, id, device, handle @ ..], context) = (client.area, first.near.context.unwrap_or(0));
        let (lane, ticket, driver) = self.lanes.open(context).map_err(|_| verdict::FAILED)?;
        let area = if id == 0 {
            if let Some(file) = file.take().filter(|_| client.host_area.is_none()) {
                let opened = HostArea::open(&self.leases.setup, context, file, size);
                client.host_area = opened.inspect_err(|error| log!(Error, "{error}")).ok();
            }
            client.host_area.as_ref().map(|area| (area.start, area.length as u64, None))
        } else {
            let area = Allocation { id, length: size, ..Allocation::default() };
            let mapping = lane.import(client.number, &area, |queue| queue.import(&handle, size));
            mapping.ok().map(|mapping| (mapping.start(), mapping.length(), Some(mapping)))
        };
        let holds_all = |&(_, length, _): &_| {
            accesses.iter().all(|access| access.remote.saturating_add(access.length as u64) <= length)
        };
        let (start, _, mapping) = area.filter(holds_all).ok_or(verdict::OUT_OF_REACH)?;
        let steps =
            accesses.iter().map(|access| access.step(start.plus(access.remote as usize), access.length));
        // SAFETY: the lease is in use and the area stays mapped until `copy` has waited for the ticket.
        unsafe { lane.copy(driver, ticket, steps, Some(device)) };
        mapping.into_iter().for_each(|mapping| lane.keep(mapping));
        copies.add(ticket);
        Ok(())
    }
}
