//! When registrations are made and dropped. The simulated devices reach memory by its address, so only the counts show
//! a stale one here; tests/rdma/reuse.c checks the bytes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED};
use ucx_core::Status;
use ucx_core::raw::*;
use ucx_plugin_api::Traits;

use crate::alone;
use crate::network::Network;
use crate::pair::{Data, Medium, Pair};

const SIZE: usize = 1 << 20;
const PAGE: usize = 64 << 10;

/// The same, where the kernel lets this process watch its memory.
fn watched(test: impl FnOnce()) {
    alone(|| match own_userfaultfd(map(null_mut(), PAGE)) {
        Some(file) => {
            drop(file);
            test()
        }
        None => println!("skipped: userfaultfd is refused here"),
    })
}

fn map_with(at: *mut u8, length: usize, flags: i32, file: i32) -> *mut u8 {
    let (flags, rights) =
        (flags | if at.is_null() { 0 } else { MAP_FIXED }, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the tests name only places that they have mapped themselves.
    let start = unsafe { libc::mmap(at.cast(), length, rights, flags, file, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start.cast()
}

fn map(at: *mut u8, length: usize) -> *mut u8 {
    map_with(at, length, MAP_PRIVATE | MAP_ANONYMOUS, -1)
}

fn own_userfaultfd(start: *mut u8) -> Option<File> {
    use linux_raw_sys::general::{UFFD_API, UFFD_USER_MODE_ONLY, UFFDIO_REGISTER_MODE_WP};
    use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER};
    let flags = rustix::mm::UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
    // SAFETY: the arrays have the requests' layouts, and no page is protected.
    unsafe {
        let file = File::from(rustix::mm::userfaultfd(flags).ok()?);
        let mut register = [start as u64, PAGE as u64, UFFDIO_REGISTER_MODE_WP.into(), 0];
        (libc::ioctl(file.as_raw_fd(), UFFDIO_API as _, &mut [u64::from(UFFD_API), 0, 0]) == 0
            && libc::ioctl(file.as_raw_fd(), UFFDIO_REGISTER as _, &mut register) == 0)
            .then_some(file)
    }
}

/// Side 0 sends to a region of side 1's, so that only the sender registers.
struct Sender {
    pair: Pair,
    into: Data,
}

impl Sender {
    fn with(settings: &[(&str, &str)], adapt: fn(&mut Traits)) -> Self {
        let network = Network::new(1, true);
        network.state.lock().unwrap().adapt = Some(adapt);
        let mut pair = Pair::over(network, Medium::Rdma, 1, settings);
        let into = pair.keep(vec![0; SIZE]);
        pair.expose(into);
        Self { pair, into }
    }

    fn new() -> Self {
        Self::with(&[], |_| ())
    }

    /// Returns how many registrations it took.
    fn send(&mut self, start: *mut u8, length: usize) -> u64 {
        let (pair, into) = (&mut self.pair, self.into.0);
        // SAFETY: the tests give mapped memory, which stays until the send has ended.
        let span = unsafe { Span::new(start, length) };
        let before = pair.network.state.lock().unwrap().registrations;
        let send =
            pair.start(0, |worker, endpoint, done| worker.tag_send(endpoint, 1, false, span.into(), done));
        let receive = pair.start(1, |worker, _, done| worker.tag_receive(1, !0, into, done));
        assert_eq!([pair.wait(send), pair.wait(receive)], [Status::OK; 2]);
        pair.network.state.lock().unwrap().registrations - before
    }

    fn twice(&mut self, start: *mut u8) -> [u64; 2] {
        [(); 2].map(|()| self.send(start, SIZE))
    }

    fn kept_bytes(&self) -> usize {
        self.pair.network.state.lock().unwrap().registered_bytes() - SIZE
    }
}

fn lines(path: &str) -> usize {
    std::fs::read_to_string(path).unwrap().lines().count()
}

#[test]
fn a_buffer_is_registered_once_until_its_pages_change() {
    type Change = fn(*mut u8);
    // SAFETY: each acts on the buffer that it is given, and leaves it mapped.
    let changes: [(&str, Change); 8] = unsafe {
        [
            ("munmap", |at| _ = (libc::munmap(at.cast(), SIZE), map(at, SIZE))),
            ("one page's munmap", |at| _ = (libc::munmap(at.add(PAGE).cast(), 1), map(at.add(PAGE), 1))),
            ("MAP_FIXED", |at| _ = map(at.add(SIZE - PAGE), PAGE)),
            ("MADV_DONTNEED", |at| _ = libc::madvise(at.cast(), PAGE, libc::MADV_DONTNEED)),
            ("MADV_FREE", |at| _ = libc::madvise(at.cast(), PAGE, libc::MADV_FREE)),
            ("mremap onto it", |at| {
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                assert_eq!(libc::mremap(map(null_mut(), PAGE).cast(), PAGE, PAGE, flags, at), at.cast());
            }),
            ("MREMAP_DONTUNMAP", |at| {
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP;
                assert_ne!(libc::mremap(at.cast(), SIZE, SIZE, flags, 0usize), libc::MAP_FAILED);
            }),
            ("fork", |_| match libc::fork() {
                0 => libc::_exit(0),
                child => _ = libc::waitpid(child, null_mut(), 0),
            }),
        ]
    };
    watched(|| {
        let sender = &mut Sender::new();
        for (name, change) in changes {
            let buffer = map(null_mut(), SIZE);
            assert_eq!((0..20).map(|_| sender.send(buffer, SIZE)).sum::<u64>(), 1);
            change(buffer);
            assert_eq!(sender.twice(buffer), [1, 0], "{name}");
        }
    });
}

#[test]
fn memory_that_can_change_with_no_event_is_registered_each_time() {
    watched(|| {
        let (sender, file) =
            (&mut Sender::new(), rustix::fs::memfd_create("", rustix::fs::MemfdFlags::empty()).unwrap());
        rustix::fs::ftruncate(&file, SIZE as u64).unwrap();
        for (flags, file) in [
            (MAP_SHARED, file.as_raw_fd()),
            (MAP_PRIVATE, file.as_raw_fd()),
            (MAP_SHARED | MAP_ANONYMOUS, -1),
        ] {
            assert_eq!(sender.twice(map_with(null_mut(), SIZE, flags, file)), [1, 1]);
        }
        let buffer = map(null_mut(), SIZE);
        assert_eq!(sender.twice(buffer), [1, 0]);
        // SAFETY: the segment replaces a part of the buffer. The kernel reports nothing of that.
        unsafe {
            let (segment, at) = (libc::shmget(libc::IPC_PRIVATE, PAGE, 0o600), buffer.add(PAGE).cast());
            assert_eq!(libc::shmat(segment, at, libc::SHM_REMAP), at);
            libc::shmctl(segment, libc::IPC_RMID, null_mut());
        }
        assert_eq!(sender.twice(buffer), [1, 1]);
    });
}

#[test]
fn thousands_of_buffers_are_kept_and_no_mapping_is_split() {
    watched(|| {
        const COUNT: usize = 2000;
        const SHORT: usize = 48 << 10;
        let (sender, all) = (&mut Sender::new(), map(null_mut(), COUNT * PAGE));
        let mut round =
            || (0..COUNT).map(|number| sender.send(all.wrapping_add(number * PAGE), SHORT)).sum::<u64>();
        let before = lines("/proc/self/maps");
        // A short buffer is copied the first time.
        assert_eq!([round(), round(), round()], [0, COUNT as u64, 0]);
        assert!(lines("/proc/self/maps") < before + 50);
        // SAFETY: the memory is not used again.
        let moved = unsafe { libc::mremap(all.cast(), COUNT * PAGE, 2 * COUNT * PAGE, libc::MREMAP_MAYMOVE) };
        assert_ne!(moved, libc::MAP_FAILED);
    });
}

#[test]
fn a_part_uses_the_registration_of_the_whole_and_an_unmap_spares_its_neighbours() {
    watched(|| {
        let (sender, all) = (&mut Sender::new(), map(null_mut(), 4 * SIZE));
        let at = |halves: usize| all.wrapping_add(halves * SIZE / 2);
        assert_eq!([0, 1, 2, 5].map(|halves| sender.send(at(halves), SIZE)), [1; 4]);
        assert_eq!(sender.send(at(1).wrapping_add(100), SIZE - 200), 0);
        map(at(3), PAGE);
        assert_eq!([0, 1, 2, 5].map(|halves| sender.send(at(halves), SIZE)), [0, 0, 1, 0]);
    });
}

#[test]
fn freed_memory_is_unpinned_with_no_call_and_the_last_context_leaves_nothing() {
    watched(|| {
        let held =
            || ["task", "fd"].map(|what| std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count());
        let (before, mut sender, buffer) = (held(), Sender::new(), map(null_mut(), 2 * SIZE));
        assert_eq!((sender.twice(buffer), sender.kept_bytes()), ([1, 0], SIZE));
        map(buffer, SIZE);
        let deadline = Instant::now() + Duration::from_secs(60);
        let until = |is_over: &dyn Fn() -> bool| {
            while !is_over() {
                assert!(Instant::now() < deadline, "stuck");
                std::thread::yield_now();
            }
        };
        until(&|| sender.kept_bytes() == 0);
        drop(sender);
        until(&|| held() == before);
        assert!(own_userfaultfd(buffer.wrapping_add(SIZE)).is_some());
    });
}

#[test]
fn an_address_that_comes_back_before_its_unmap_is_reported_is_registered_anew() {
    watched(|| {
        let (sender, buffer) = (&mut Sender::new(), map(null_mut(), SIZE));
        let (orders, taken) = channel::<usize>();
        std::thread::spawn(move || taken.into_iter().for_each(|at| _ = map(at as _, SIZE)));
        for _ in 0..100 {
            while sender.send(buffer, SIZE) > 0 {}
            // SAFETY: the place is mapped at all times.
            unsafe {
                buffer.write_volatile(1);
                orders.send(buffer as usize).unwrap();
                while buffer.read_volatile() == 1 {}
            }
            assert_eq!(sender.send(buffer, SIZE), 1);
        }
    });
}

#[test]
fn the_stack_of_a_thread_that_has_ended_is_registered_anew() {
    watched(|| {
        let sender = &mut Sender::new();
        for _ in 0..3 {
            struct Lent<'a>(&'a mut Sender);
            // SAFETY: one thread at a time has it.
            unsafe impl Send for Lent<'_> {}
            let lent = Lent(sender);
            let send = move || {
                let (lent, mut bytes) = (lent, [1u8; SIZE]);
                lent.0.twice(bytes.as_mut_ptr())
            };
            let counts = std::thread::scope(|scope| {
                std::thread::Builder::new().stack_size(8 * SIZE).spawn_scoped(scope, send).unwrap().join()
            });
            assert_eq!(counts.unwrap(), [1, 0]);
        }
    });
}

#[test]
fn a_program_keeps_the_use_of_its_own_userfaultfd() {
    watched(|| {
        let (buffer, early) = (map(null_mut(), SIZE), own_userfaultfd(map(null_mut(), PAGE)));
        let mut sender = Sender::new();
        assert_eq!(sender.twice(buffer), [1, 1]);
        assert!(own_userfaultfd(buffer).is_some());
        drop((sender, early));

        let sender = &mut Sender::new();
        assert_eq!(sender.twice(buffer), [1, 0]);
        let late = own_userfaultfd(map(buffer, SIZE));
        assert_eq!((late.is_some(), sender.twice(buffer)), (true, [1, 1]));
    });
}

#[test]
fn a_forked_child_watches_its_own_memory() {
    watched(|| {
        let (mut sender, buffer) = (Sender::new(), map(null_mut(), SIZE));
        assert_eq!(sender.twice(buffer), [1, 0]);
        let mut status = -1;
        // SAFETY: no other thread of the test holds a lock.
        unsafe {
            if libc::fork() == 0 {
                drop(sender);
                let sender = &mut Sender::new();
                let counts = [sender.twice(buffer), sender.twice(map(buffer, SIZE))];
                libc::_exit(i32::from(counts != [[1, 0]; 2]));
            }
            libc::wait(&mut status);
        }
        assert_eq!((status, sender.twice(buffer), sender.twice(map(buffer, SIZE))), (0, [1, 0], [1, 0]));
    });
}

#[test]
fn an_ordinary_user_keeps_a_quarter_of_the_locked_memory() {
    watched(|| {
        let limit =
            rustix::process::Rlimit { current: Some(8 * SIZE as u64), maximum: Some(8 * SIZE as u64) };
        if rustix::process::setrlimit(rustix::process::Resource::Memlock, limit).is_err() {
            return println!("skipped: the locked-memory limit is lower");
        }
        let mut rights = rustix::thread::capabilities(None).unwrap();
        rights.effective = rustix::thread::CapabilitySet::empty();
        rustix::thread::set_capabilities(None, rights).unwrap();
        let (sender, buffers) = (&mut Sender::new(), [(); 3].map(|()| map(null_mut(), SIZE)));
        assert_eq!([0, 1, 0, 2, 0, 1].map(|at| sender.send(buffers[at], SIZE)), [1, 1, 0, 1, 0, 1]);
        assert_eq!(sender.kept_bytes(), 2 * SIZE);
        // What is kept gives way when the device has no more room.
        sender.pair.network.state.lock().unwrap().lockable = Some(3 * SIZE);
        let more = sender.pair.keep(vec![0; 2 * SIZE]);
        // SAFETY: the pair keeps the bytes.
        unsafe { sender.pair.workers[0].context().map(Backing::Lent(more.0), Default::default()) }.unwrap();
        let registered = sender.pair.network.state.lock().unwrap().registered();
        assert_eq!(registered, 2);
    });
}

/// Has the kernel answer this thread's `userfaultfd` with an error.
fn refuse_userfaultfd(error: i32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO};
    let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_userfaultfd as u32, 1),
        step(BPF_RET, SECCOMP_RET_ERRNO | error as u32, 0),
        step(BPF_RET, SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program outlives the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) }, 0);
}

#[test]
fn without_userfaultfd_only_the_programs_notices_let_a_registration_be_kept() {
    alone(|| {
        // A container's filter, a kernel without the call, and one that does not know its flag.
        for error in [libc::EPERM, libc::ENOSYS, libc::EINVAL] {
            refuse_userfaultfd(error);
            assert_eq!(Sender::new().twice(map(null_mut(), SIZE)), [1, 1]);
        }
        let (sender, buffer) = (&mut Sender::new(), map(null_mut(), SIZE));
        // SAFETY: no registration of the simulated devices goes stale.
        unsafe { ucx_core::unmap::enable_notices() };
        assert_eq!(sender.twice(buffer), [1, 0]);
        ucx_core::unmap::notice(buffer as usize + 500_000, 1);
        assert_eq!(sender.twice(buffer), [1, 0]);
        (0..10_000).for_each(|_| ucx_core::unmap::notice(4096, 1));
        assert_eq!(sender.twice(buffer), [1, 0], "notices that were lost may have been of any memory");
    });
}

#[test]
fn settings_bound_what_a_device_with_paging_keeps() {
    alone(|| {
        let buffers = [(); 2].map(|()| map_with(null_mut(), SIZE, MAP_SHARED | MAP_ANONYMOUS, -1));
        for (setting, counts) in [
            (("RCACHE_ENABLE", "try"), [1, 1, 0, 0]),
            (("RCACHE_ENABLE", "n"), [1, 1, 1, 1]),
            (("RCACHE_MAX_REGIONS", "1"), [1, 1, 0, 1]),
            (("IB_RCACHE_MAX_SIZE", "1500K"), [1, 1, 0, 1]),
        ] {
            let sender = &mut Sender::with(&[setting], |traits| traits.on_demand_paging = true);
            assert_eq!([0, 1, 1, 0].map(|at| sender.send(buffers[at], SIZE)), counts, "{setting:?}");
        }
    });
}

#[test]
fn a_long_buffer_that_cannot_be_kept_is_registered_while_its_first_parts_move() {
    const LONG: usize = 8 * SIZE + 5;
    // The second has room for the peer's side and one part.
    for (lockable, access) in [(None, RemoteAccess::Get), (Some(LONG + 3 * SIZE), RemoteAccess::Put)] {
        let network = Network::new(1, true);
        network.state.lock().unwrap().adapt = Some(|traits| traits.max_transfer = 1 << 30);
        network.state.lock().unwrap().lockable = lockable;
        let pair = &mut Pair::over(network, Medium::Rdma, 1, &[("RCACHE_ENABLE", "n")]);
        let (local, remote) = (pair.noise(LONG), pair.noise(LONG));
        let (_region, key) = pair.expose(remote);
        let request = pair.access(access, &key, remote.0, local.0);
        assert_eq!([pair.wait(request), pair.flush()], [Status::OK; 2]);
        assert!(local.bytes() == remote.bytes());
        let state = pair.network.state.lock().unwrap();
        assert!(state.overlapped >= if lockable.is_some() { 1 } else { 4 }, "{}", state.overlapped);
        assert_eq!(state.registered(), 1);
    }
}
