//! What the `Transport` trait promises, on a real device.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use ucx_plugin_api::{Access, Device, Operation, Reach, Result, Status, Token, Transfer};

use crate::recorder::{self, Message};
use crate::until;
use crate::worker::Worker;

/// Several times the device's retries and the keepalive interval, as the tests set them.
const LONG_STOP: Duration = Duration::from_secs(2);

fn messages(seed: u64, count: usize) -> Vec<Message> {
    recorder::messages(&mut fastrand::Rng::with_seed(seed), count)
}

fn pair(device: &dyn Device) -> [Worker; 2] {
    [(); 2].map(|()| Worker::open(device).unwrap())
}

pub fn check(device: &dyn Device) {
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    macro_rules! run {
        ($($check:ident)*) => {$(
            $check(device);
            println!("ok {} {}", device.info().transport, stringify!($check));
        )*};
    }
    run! {
        lanes_carry_both_ways_at_once
        frames_leave_with_no_further_call
        sleepers_wake_for_lanes_frames_and_room
        a_dropped_transport_delivers_what_it_took
        lanes_come_and_go
        a_forked_child_leaves_its_parent_working
        a_stopped_peer_lives_and_a_killed_one_does_not
    }
    if device.info().traits.memory_domain != 0 {
        run!(transfers_need_no_call_by_the_peer);
    }
    assert_eq!(descriptors(), before, "a descriptor has leaked");
}

pub fn open(device: &dyn Device) -> Result<()> {
    let mut worker = Worker::open(device)?;
    let sent = messages(0, 50);
    worker.dial(&worker.address(), 0)?.outgoing = sent.clone();
    until("messages arrive", || worker.poll().received(1) == sent || worker.seen.has_ended(0));
    Ok(worker.end(0).ended.map_or(Ok(()), Err)?)
}

fn lanes_carry_both_ways_at_once(device: &dyn Device) {
    let [mut a, mut b] = pair(device);
    assert_eq!(a.transport.reach(&b.address()), Reach::Direct);
    assert_eq!(a.transport.reach(&b.address()[1..]), Reach::No);
    let sent = [0, 1, 2, 3].map(|seed| messages(seed, 150));
    a.dial(&b.address(), 0).unwrap().outgoing = sent[0].clone();
    b.dial(&a.address(), 1).unwrap().outgoing = sent[1].clone();
    a.dial(&a.address(), 2).unwrap().outgoing = sent[2].clone();
    until("the lane is offered", || {
        a.poll().seen.ends.contains_key(&3) & b.poll().seen.ends.contains_key(&1)
    });
    b.end(1).outgoing = sent[3].clone();
    until("all arrives", || {
        let (a, b) = (&*a.poll(), &*b.poll());
        [b.received(1), a.received(3), a.received(5), a.received(0)] == sent
    });
}

fn frames_leave_with_no_further_call(device: &dyn Device) {
    let [mut a, mut b] = pair(device);
    let burst = vec![(1, vec![2; 8], vec![3; 8]); 20];
    a.dial(&b.address(), 0).unwrap().outgoing = burst.clone();
    for round in 1..=2 {
        a.send();
        assert!(a.seen.has_sent_all(0));
        until("a burst arrives", || b.poll().received(1).len() == round * burst.len());
        a.end(0).outgoing.extend(burst.clone());
    }
    a.close(0);
    until("the lane ends", || b.poll().seen.has_ended(1));
    assert_eq!(b.close(1).ended, Some(Status::CONNECTION_RESET));
}

fn sleepers_wake_for_lanes_frames_and_room(device: &dyn Device) {
    let [mut a, mut b] = pair(device);
    // More packets than the sender has credit for.
    let sent = vec![(1, Vec::new(), vec![7; 100_000]); 40];
    let address = b.address();
    thread::scope(|scope| {
        scope.spawn(|| b.sleep_until("the lane ends", |b| b.seen.has_ended(1)));
        a.dial(&address, 0).unwrap().outgoing = sent.clone();
        a.sleep_until("all is sent", |a| a.seen.has_sent_all(0));
        a.close(0);
    });
    assert!(b.received(1) == sent);
}

fn a_dropped_transport_delivers_what_it_took(device: &dyn Device) {
    let [mut a, mut b] = pair(device);
    let sent = messages(4, 40);
    a.dial(&b.address(), 0).unwrap().outgoing = sent.clone();
    until("all is taken", || a.poll().seen.has_sent_all(0));
    drop(a);
    until("the lane ends", || b.poll().seen.has_ended(1));
    assert!(b.received(1) == sent);
}

fn lanes_come_and_go(device: &dyn Device) {
    let [mut a, mut b] = pair(device);
    for round in 0..3 {
        let numbers = round * 20..round * 20 + 20;
        for number in numbers.clone() {
            a.dial(&b.address(), number).unwrap().outgoing = messages(number.into(), 2);
        }
        for token in numbers.map(|number| u64::from(number) * 2) {
            until("all is taken", || a.poll().seen.has_sent_all(token));
            a.close(token);
            until("the lane ends", || b.poll().seen.has_ended(token + 1));
            assert!(b.close(token + 1).received == messages(token / 2, 2));
        }
    }
}

fn a_forked_child_leaves_its_parent_working(device: &dyn Device) {
    let mut a = Worker::open(device).unwrap();
    a.dial(&a.address(), 0).unwrap();
    until("the lane is up", || a.poll().end(0).established);
    let mut status = -1;
    // SAFETY: the child only drops the worker, and allocators work after a fork.
    unsafe {
        match libc::fork() {
            0 => {
                drop(a);
                libc::_exit(0)
            }
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    assert_eq!(status, 0);
    a.end(0).outgoing = messages(5, 20);
    until("all arrives", || a.poll().received(1) == messages(5, 20));
}

/// The other process of the next check: prints its address, and sends back what it gets.
pub fn echo(device: &dyn Device) {
    let mut worker = Worker::open(device).unwrap();
    let address = worker.address();
    io::stdout().write_all(&[&[address.len() as u8], &address[..]].concat()).unwrap();
    io::stdout().flush().unwrap();
    worker.sleep_until("the lane ends", |worker| {
        for end in worker.seen.ends.values_mut() {
            let whole =
                end.received.iter().skip(end.outgoing.len()).take_while(|(.., body)| body.len() == ECHOED);
            end.outgoing.extend(whole.cloned());
        }
        worker.seen.has_ended(1)
    });
}

const ECHOED: usize = 5000;

struct Peer(Child);

impl Peer {
    fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointer, and the process is our child.
        unsafe { libc::kill(self.0.id() as i32, signal) };
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        self.0.wait().unwrap();
    }
}

fn a_stopped_peer_lives_and_a_killed_one_does_not(device: &dyn Device) {
    let mut echo = Command::new(env::current_exe().unwrap());
    let mut peer =
        Peer(echo.args(["echo", &device.info().transport]).stdout(Stdio::piped()).spawn().unwrap());
    // An address that holds a newline comes in two writes.
    let (mut output, mut length) = (peer.0.stdout.take().unwrap(), [0]);
    output.read_exact(&mut length).unwrap();
    let mut address = vec![0; length[0].into()];
    output.read_exact(&mut address).unwrap();
    let mut a = Worker::open(device).unwrap();
    let sent: Vec<_> = (1..=100).map(|kind| (kind, Vec::new(), vec![kind; ECHOED])).collect();
    a.dial(&address, 0).unwrap().outgoing = sent[..1].into();
    until("it answers", || a.poll().received(0) == &sent[..1]);

    peer.signal(libc::SIGSTOP);
    a.end(0).outgoing = sent.clone();
    a.poll();
    thread::sleep(LONG_STOP);
    peer.signal(libc::SIGCONT);
    a.sleep_until("it answers again", |a| a.received(0) == sent || a.seen.has_ended(0));
    assert_eq!(a.end(0).ended, None);

    drop(peer);
    a.sleep_until("its death is noticed", |a| a.seen.has_ended(0));
    assert_eq!(a.close(0).ended, Some(Status::ENDPOINT_TIMEOUT));
}

fn transfers_need_no_call_by_the_peer(device: &dyn Device) {
    const WORDS: usize = 1 << 16;
    let [mut a, b] = pair(device);
    a.dial(&b.address(), 0).unwrap();
    let (mut local, mut remote): (Vec<u64>, _) = ((0..WORDS as u64).collect(), vec![0u64; WORDS]);
    let everything = Access { local_write: true, remote_read: true, remote_write: true };
    let (local, remote) = (local.as_mut_ptr(), remote.as_mut_ptr());
    // SAFETY: both vectors outlive their registrations, and are read only between transfers.
    unsafe {
        let [here, there] =
            [local, remote].map(|at| device.register(at.cast(), WORDS * 8, everything).unwrap());
        let whole = Transfer {
            operation: Operation::Write,
            local: local.cast(),
            length: WORDS * 8,
            local_handle: here.handle,
            remote: remote as u64,
            remote_key: there.remote_key,
            token: Token(0),
        };
        assert_eq!(a.transfer(whole), Status::OK);
        local.write_bytes(0, WORDS);
        assert_eq!(a.transfer(Transfer { operation: Operation::Read, ..whole }), Status::OK);
        assert!((0..WORDS).all(|at| *local.add(at) == at as u64));

        let steps = [
            (Operation::Write, 40, 40),
            (Operation::FetchAdd(2), 40, 42),
            (Operation::CompareSwap(41, 1), 42, 42),
            (Operation::CompareSwap(42, 1 << 40), 42, 1 << 40),
            (Operation::Read, 1 << 40, 1 << 40),
        ];
        let steps =
            if device.info().traits.atomics { &steps[..] } else { &[steps[0], (Operation::Read, 40, 40)] };
        let mut word = 40u64;
        for &(operation, result, after) in steps {
            let unregistered =
                Transfer { operation, local: (&raw mut word).cast(), length: 8, local_handle: 0, ..whole };
            assert_eq!((a.transfer(unregistered), word, *remote), (Status::OK, result, after));
        }

        device.deregister(there);
        assert_eq!(a.transfer(Transfer { length: 8, ..whole }), Status::INVALID_ADDR);
        assert_eq!(*remote, word);
        device.deregister(here);
    }
}
