//! The safe interface, above all what happens to buffers and wakers when futures are dropped or asleep.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Wake, Waker};
use std::thread;

use ucx_core::config::Config;
use ucx_core::{Atomic, Context, Endpoint, Shared, Status, Worker, block_on};

const LARGE: usize = 3 << 20;

fn context(transports: &str) -> Context {
    Context::new(&Config::default().with("NET_DEVICES", "lo").unwrap().with("TLS", transports).unwrap())
        .unwrap()
}

fn pattern(length: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(length as u64);
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

#[test]
fn many_threads_share_two_workers() {
    for transports in ["sm", "tcp"] {
        let context = context(transports);
        let (ours, theirs) = (context.shared_worker().unwrap(), context.shared_worker().unwrap());
        let (there, back) =
            (ours.connect(&theirs.address()).unwrap(), theirs.connect(&ours.address()).unwrap());
        let sizes = [0, 8, 5000, 100_000, LARGE];
        thread::scope(|scope| {
            for tag in 0..3 {
                let (ours, theirs, there, back) = (&ours, &theirs, &there, &back);
                // Moving the futures to their threads shows that they are `Send`.
                let echo = async move {
                    for size in sizes {
                        let received = theirs.receive(tag, !0, vec![0; size]).await.unwrap();
                        back.send_sync(received.tag, received.buffer).await.unwrap();
                    }
                };
                let ask = async move {
                    for size in sizes {
                        let sent = there.send(tag, pattern(size)).await.unwrap();
                        assert!(ours.receive(tag, !0, vec![0; size + 1]).await.unwrap().bytes() == sent);
                    }
                };
                scope.spawn(|| block_on(echo));
                scope.spawn(|| block_on(ask));
            }
        });
    }
}

#[test]
fn an_idle_future_stops_polling_and_a_message_wakes_it() {
    for transports in ["sm", "tcp"] {
        let context = context(transports);
        let (sender, receiver) = (context.worker().unwrap(), context.worker().unwrap());
        let (bell, rung) = mpsc::channel();
        let waker = Waker::from(Arc::new(Bell(bell)));
        let mut arrival = pin!(receiver.receive(1, !0, vec![0; 2]));
        let mut poll = || arrival.as_mut().poll(&mut task::Context::from_waker(&waker));
        assert!(poll().is_pending());
        while rung.try_recv().is_ok() {
            assert!(poll().is_pending());
        }
        let endpoint = sender.connect(&receiver.address()).unwrap();
        let _sending = endpoint.send(1, "hi");
        sender.progress();
        loop {
            rung.recv().unwrap();
            if let task::Poll::Ready(received) = poll() {
                break assert_eq!(received.unwrap().bytes(), b"hi");
            }
        }
    }
}

#[test]
fn a_dropped_send_keeps_its_buffer_until_it_has_arrived() {
    let worker = context("self").worker().unwrap();
    let endpoint = worker.connect(&worker.address()).unwrap();
    let data: Arc<[u8]> = pattern(LARGE).into();
    drop(endpoint.send_sync(1, data.clone()));
    assert_eq!(worker.probe(0, 0), Some((1, LARGE)));
    assert_eq!(Arc::strong_count(&data), 2);
    assert!(worker.receive(1, !0, vec![0; LARGE]).wait().unwrap().bytes() == &*data);
    while Arc::strong_count(&data) > 1 {
        worker.progress();
    }
    drop(endpoint.send_sync(1, data.clone()));
    drop((endpoint, worker));
    assert_eq!(Arc::strong_count(&data), 1);
}

#[test]
fn a_dropped_receive_takes_no_message() {
    let worker = context("self").worker().unwrap();
    let endpoint = worker.connect(&worker.address()).unwrap();
    drop(worker.receive(1, !0, vec![0; 5]));
    let _sends = [endpoint.send(1, "first"), endpoint.send(1, "second")];
    assert_eq!(worker.receive(1, !0, vec![0; 5]).wait().unwrap().bytes(), b"first");
    assert_eq!(worker.receive(1, !0, vec![0; 5]).wait().unwrap_err(), Status::MESSAGE_TRUNCATED);
}

#[test]
fn remote_memory_has_bounds_and_an_end() {
    for transports in ["sm", "tcp"] {
        let context = context(transports);
        let (worker, owner) = (context.worker().unwrap(), context.shared_worker().unwrap());
        let (endpoint, region) =
            (worker.connect(&owner.address()).unwrap(), context.allocate(LARGE).unwrap());
        let stop = owner.receive(0, 0, vec![0; 0]);
        let owner = thread::spawn(|| stop.wait());
        assert!(endpoint.open(&region.key()[..20]).is_err() && endpoint.open(&[]).is_err());
        let remote = endpoint.open(&region.key()).unwrap();

        let data = remote.put(8, pattern(LARGE - 8)).wait().unwrap();
        endpoint.flush().wait().unwrap();
        assert!(remote.get(8, vec![0; LARGE - 8]).wait().unwrap() == data);
        let steps = [Atomic::Add(6), Atomic::And(3), Atomic::Or(8), Atomic::Xor(3), Atomic::Swap(4)];
        let steps =
            steps.into_iter().chain([3, 4, 7].map(|expected| Atomic::CompareSwap { expected, new: 7 }));
        let olds: Vec<_> = steps.map(|step| block_on(remote.atomic(0, step)).unwrap()).collect();
        assert_eq!(olds, [0, 6, 2, 10, 9, 4, 4, 7]);

        assert!(
            remote.get(LARGE, vec![0]).wait().is_err() && remote.get(usize::MAX, vec![0]).wait().is_err()
        );
        assert!(block_on(remote.atomic(4, Atomic::Add(1))).is_err());
        assert_eq!(region.write(LARGE, &[1]), Err(Status::OUT_OF_RANGE));
        drop(region);
        assert!(remote.get(0, vec![0]).wait().is_err());
        worker.connect(&[1, 2, 3]).err().unwrap();
        let _stopping = endpoint.send(0, "").wait();
        owner.join().unwrap().unwrap();
    }
}

#[test]
fn a_listener_that_goes_away_fails_its_clients() {
    let worker = context("all").worker().unwrap();
    let mut listener = worker.listen(([127, 0, 0, 1], 0).into()).unwrap();
    let (address, client) = (listener.address(), worker.dial(listener.address(), None).unwrap());
    let (server, _) = block_on(listener.accept());
    drop(listener);
    server.write("bye").wait().unwrap();
    let closing = server.close();
    assert_eq!(client.read(vec![0; 3]).wait().unwrap(), b"bye");
    assert!(block_on(client.failure()).is_error() && closing.wait().is_ok());
    assert!(worker.dial(address, None).unwrap().send_sync(0, "").wait().is_err());
}

/// Runs `test` for each built-in transport, with a worker that another thread progresses.
fn with_peer(test: impl Fn(&Context, &Worker<Shared>, &Endpoint)) {
    for transports in ["sm", "tcp"] {
        let context = context(transports);
        let peer = context.shared_worker().unwrap();
        let (progressed, (stop, stopped)) = (peer.clone(), mpsc::channel::<()>());
        let helper = thread::spawn(move || {
            while stopped.try_recv() != Err(mpsc::TryRecvError::Disconnected) {
                progressed.progress();
                thread::yield_now();
            }
        });
        test(&context, &peer, &context.worker().unwrap().connect(&peer.address()).unwrap());
        drop(stop);
        helper.join().unwrap();
    }
}

#[test]
fn pieces_are_cut_differently_on_each_side() {
    with_peer(|context, peer, endpoint| {
        let mut inbox = peer.inbox(1).unwrap();
        for size in [0, 9, 5000, LARGE] {
            let whole = pattern(size);
            let pieces = || (whole[..size / 3].to_vec(), vec![Vec::new(), whole[size / 3..].to_vec()]);
            let room = || vec![vec![0; size / 2], Vec::new(), vec![0; size - size / 2]];
            let arrival = peer.receive(1, !0, room());
            endpoint.send(1, pieces()).wait().unwrap();
            assert!(arrival.wait().unwrap().buffer.concat() == whole);

            thread::scope(|scope| {
                let arrival = scope.spawn(|| block_on(inbox.next()).receive(room()).wait().unwrap());
                endpoint.send_active(1, b"", pieces()).wait().unwrap();
                assert!(arrival.join().unwrap().buffer.concat() == whole);
            });

            let region = context.allocate(size).unwrap();
            let remote = endpoint.open(&region.key()).unwrap();
            remote.put(0, pieces()).wait().unwrap();
            endpoint.flush().wait().unwrap();
            assert!(remote.get(0, vec![0; size]).wait().unwrap() == whole);
        }
    });
}

#[test]
fn a_32_bit_atomic_leaves_its_neighbour_alone() {
    with_peer(|context, _, endpoint| {
        let region = context.allocate(16).unwrap();
        let remote = endpoint.open(&region.key()).unwrap();
        let swap = Atomic::CompareSwap { expected: 1, new: 7 };
        for (atomic, old) in [(Atomic::Swap(u32::MAX), 0), (Atomic::Add(2), u32::MAX), (swap, 1), (swap, 7)] {
            assert_eq!(block_on(remote.atomic32(4, atomic)), Ok(old));
        }
        let mut bytes = vec![0; 8 * region.words().len()];
        region.read(0, &mut bytes).unwrap();
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect();
        assert_eq!(words, [0, 7, 0, 0]);
        assert!(block_on(remote.atomic32(2, swap)).is_err());
    });
}

#[test]
fn a_reply_outlives_its_message_but_not_the_sender() {
    for transports in ["sm", "tcp"] {
        let context = context(transports);
        let (client, server) = (context.worker().unwrap(), context.worker().unwrap());
        let (endpoint, mut inbox) = (client.connect(&server.address()).unwrap(), server.inbox(1).unwrap());
        let sends = [endpoint.send_active(1, b"", ""), endpoint.ask(1, b"", ""), endpoint.ask(1, b"", "")];
        let mut reply = || both(&client, inbox.next()).reply();
        assert!(reply().is_none());
        drop(reply().unwrap());
        let reply = reply().unwrap();
        assert!(sends.into_iter().all(|send| send.wait().is_ok()));

        let answer = reply.send(2, "answer");
        assert_eq!(both(&server, client.receive(2, !0, vec![0; 6])).unwrap().bytes(), b"answer");
        answer.wait().unwrap();
        drop((endpoint, client));
        assert!(block_on(reply.failure()).is_error() && reply.describe().is_none());
        assert!(reply.send(2, "late").wait().is_err());
    }
}

/// Runs a future while progressing the other side too.
fn both<T>(other: &Worker, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        other.progress();
        if let task::Poll::Ready(output) = future.as_mut().poll(&mut task::Context::from_waker(Waker::noop()))
        {
            return output;
        }
    }
}

/// Runs `work` with an endpoint to a worker that another thread keeps going.
fn with_served_endpoint(context: &Context, work: impl FnOnce(&Endpoint)) {
    let (ours, theirs) = (context.worker().unwrap(), context.shared_worker().unwrap());
    let endpoint = ours.connect(&theirs.address()).unwrap();
    let server = thread::spawn(move || drop(theirs.receive(0, u64::MAX, Vec::<u8>::new()).wait()));
    work(&endpoint);
    endpoint.send(0, "").wait().unwrap();
    server.join().unwrap();
}

#[test]
fn peers_reach_a_registered_vector_until_it_is_taken_back() {
    for (transports, length) in
        ["sm", "tcp"].into_iter().flat_map(|name| [0, 13, 70_001, LARGE].map(|it| (name, it)))
    {
        let context = context(transports);
        with_served_endpoint(&context, |endpoint| {
            let (old, new) = (pattern(length), pattern(length + 1)[1..].to_vec());
            let registered = context.register(old.clone()).unwrap();
            let remote = endpoint.open(&registered.key()).unwrap();
            assert!(remote.get(0, vec![0; length]).wait().unwrap() == old);
            remote.put(0, new.clone()).wait().unwrap();
            endpoint.flush().wait().unwrap();
            let mut seen = vec![0; length];
            registered.read(0, &mut seen).unwrap();
            assert!(seen == new);
            assert_eq!(registered.write(length, b"x"), Err(Status::OUT_OF_RANGE));
            assert_eq!(registered.read(usize::MAX, &mut [0]), Err(Status::OUT_OF_RANGE));

            let memory = registered.into_inner();
            let late = remote.put(0, old).wait().and_then(|_| endpoint.flush().wait());
            assert!(late.is_err() || length == 0);
            assert!(memory == new);
        });
    }
}

#[test]
fn a_borrowed_slice_is_closed_when_its_scope_panics() {
    let context = context("tcp");
    with_served_endpoint(&context, |endpoint| {
        let (mut words, mut remote) = ([7u64; 3], None);
        let scope = std::panic::AssertUnwindSafe(|| {
            context.with_registered(&mut words[1..], |registration| {
                let remote = remote.insert(endpoint.open(&registration.key()).unwrap());
                assert_eq!(block_on(remote.atomic(8, Atomic::Add(2))), Ok(7));
                std::panic::resume_unwind(Box::new("on purpose"))
            })
        });
        assert_eq!(
            std::panic::catch_unwind::<_, ucx_core::Result<()>>(scope).unwrap_err().downcast_ref(),
            Some(&"on purpose")
        );
        assert!(block_on(remote.unwrap().atomic(0, Atomic::Add(1))).is_err());
        assert_eq!(words, [7, 7, 9]);
    });
}

#[test]
fn keys_have_one_length_whatever_the_region() {
    for context in ["sm", "tcp"].map(context) {
        for length in [1, 5000, 1 << 30] {
            let keys =
                [context.allocate(length).unwrap().key(), context.register(vec![0u8; length]).unwrap().key()];
            // The address, and what `ucp_rkey_pack` gives.
            assert_eq!(keys.map(|key| key.len()), [8 + 64; 2]);
        }
    }
}
