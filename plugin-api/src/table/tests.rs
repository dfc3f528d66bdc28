//! Every call goes through the tables here, with both sides in one program.

use std::io::{Stdin, stdin};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::settings::{Count, Text};
use crate::*;

const PANIC: u8 = 99;

settings! {
    struct Options {
        /// How many devices there are.
        devices: Count<u8> = "DEVICES", "2";
    }
}

/// Hands each frame back to its sender.
struct Mirror;

struct MirrorDevice(DeviceInfo);

struct MirrorTransport {
    frames: Vec<(Token, u8, Vec<u8>, Vec<u8>)>,
    has_fast_paths: bool,
}

/// The longest body of the mirror's fast paths.
const ROOM: usize = 4;

struct MirrorManager(Stdin, Option<ConnectionEvent>);

impl Plugin for Mirror {
    fn settings(&self) -> Vec<Declaration> {
        Options::declare(&["MIRROR_", "ANY_"])
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Box<dyn Device>>> {
        assert_eq!(settings.get::<Text>("PANIC")?, None);
        let device = |index| {
            let traits = Traits::messages(Scope::Host, 7, 1000);
            Box::new(MirrorDevice(DeviceInfo {
                transport: "mirror".into(),
                name: format!("m{index}"),
                traits,
            })) as _
        };
        Ok((0..Options::read(settings, &["MIRROR_", "ANY_"])?.devices).map(device).collect())
    }

    fn connection_manager(&self, _: &Settings) -> Result<Option<Box<dyn ConnectionManager>>> {
        Ok(Some(Box::new(MirrorManager(stdin(), None))))
    }
}

impl Device for MirrorDevice {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn open(&self, _: WorkerInfo) -> Result<Box<dyn Transport>> {
        Ok(Box::new(MirrorTransport { frames: Vec::new(), has_fast_paths: self.0.name == "m0" }))
    }
}

impl Transport for MirrorTransport {
    fn address(&self) -> &[u8] {
        b"here"
    }

    fn reach(&self, address: &[u8]) -> Reach {
        if address == b"here" { Reach::Direct } else { Reach::No }
    }

    fn connect(&mut self, address: &[u8], dial: &Dial) -> Result<Lane> {
        match address {
            b"here" => Ok(Lane(dial.token.0 as u32)),
            _ => fail!(UNREACHABLE, "not here"),
        }
    }

    fn send(&mut self, lane: Lane, frame: Frame<'_>) -> Sent {
        assert_ne!(frame.kind, PANIC);
        self.frames.push((Token(lane.0.into()), frame.kind, frame.head.into(), frame.body.into()));
        Sent::Gathered(frame.body.len())
    }

    fn progress(&mut self, sink: &mut dyn Sink) -> usize {
        let frames = self.frames.drain(..);
        frames
            .map(|(lane, kind, head, body)| sink.frame(lane, Frame { kind, head: &head, body: &body }))
            .count()
    }

    fn tick(&mut self, sink: &mut dyn Sink) -> usize {
        let token = sink.accept(Lane(50), &[3; 48]).unwrap();
        sink.fill(token, &mut |room| room.iter_mut().take(2).map(|byte| *byte = 9).count()).into()
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self) -> bool {
        self.frames.is_empty()
    }

    fn close(&mut self, _: Lane) {}

    fn short_send(&mut self) -> Option<&mut dyn ShortSend> {
        self.has_fast_paths.then_some(self)
    }

    fn in_place(&mut self) -> Option<&mut dyn InPlace> {
        self.has_fast_paths.then_some(self)
    }
}

impl ShortSend for MirrorTransport {
    fn send_short(&mut self, lane: Lane, frame: Frame<'_>, prefix: &[u8]) -> bool {
        let body = &[prefix, frame.body].concat();
        body.len() <= ROOM && self.send(lane, Frame { body, ..frame }) != Sent::Busy
    }
}

impl InPlace for MirrorTransport {
    fn room(&mut self, _: Lane, length: usize) -> Option<usize> {
        self.frames.is_empty().then_some(length.min(ROOM))
    }

    fn send_in_place(&mut self, lane: Lane, length: usize, fill: &mut Fill<'_>) {
        let mut body = [0; ROOM];
        if let Some((head, length)) = body.get_mut(..length).and_then(fill) {
            self.send(lane, head.frame(&body[..length]));
        }
    }
}

impl ConnectionManager for MirrorManager {
    fn name(&self) -> &str {
        "mirror"
    }

    fn max_reply(&self) -> usize {
        196
    }

    fn listen(&mut self, address: SocketAddr) -> Result<(Handle, SocketAddr)> {
        Ok((Handle(1), SocketAddr::new(address.ip(), 77)))
    }

    fn connect(
        &mut self,
        local: SocketAddr,
        from: Option<SocketAddr>,
        request: &Introduction,
    ) -> Result<Handle> {
        let (listener, connection, client) = (Handle(1), Handle(2), from.ok_or(Status::INVALID_ADDR)?);
        self.1 = Some(ConnectionEvent::Request { listener, connection, local, client, request: *request });
        Ok(Handle(3))
    }

    fn accept(&mut self, connection: Handle, reply: &[u8]) -> Result<()> {
        self.1 =
            Some(ConnectionEvent::Accepted { connection, local: ([0; 4], 0).into(), reply: reply.into() });
        Ok(())
    }

    fn reject(&mut self, connection: Handle) {
        self.1 = Some(ConnectionEvent::Ended { connection, status: Status::REJECTED });
    }

    fn close(&mut self, _: Handle) {}

    fn poll(&mut self) -> Option<ConnectionEvent> {
        self.1.take()
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[derive(Default)]
struct Events(Vec<String>);

impl Sink for Events {
    fn accept(&mut self, lane: Lane, hello: &Hello) -> Result<Token, Status> {
        Ok(Token(u64::from(lane.0) + u64::from(hello[47])))
    }

    fn established(&mut self, _: Token) {}

    fn frame(&mut self, lane: Token, frame: Frame<'_>) {
        assert_ne!(frame.body, b"panic");
        self.0.push(format!("{} {} {:?} {:?}", lane.0, frame.kind, frame.head, frame.body));
    }

    fn fill(&mut self, lane: Token, read: &mut dyn FnMut(&mut [u8]) -> usize) -> bool {
        let mut room = [0; 3];
        let filled = read(&mut room);
        self.0.push(format!("{} filled {filled} of {room:?}", lane.0));
        true
    }

    fn ended(&mut self, lane: Token, _: Status) {
        self.0.push(format!("{} ended", lane.0));
    }

    fn transferred(&mut self, _: Token, _: Status) {}
}

fn linked_with(parts: &'static [Part]) -> Linked {
    static PLUGIN: &dyn Plugin = &Mirror;
    Linked(Box::leak(Box::new(Entry { parts: Span::new(parts), ..Entry::new(&PLUGIN) })))
}

fn connected() -> (Box<dyn Transport>, Lane) {
    connected_by(&linked_with(PARTS), 0)
}

fn connected_by(plugin: &Linked, device: usize) -> (Box<dyn Transport>, Lane) {
    let devices = plugin.devices(&Settings::default()).unwrap();
    let mut transport =
        devices[device].open(WorkerInfo { id: 1, may_sleep: false, expected_peers: 1 }).unwrap();
    let dial = Dial { hello: [0; 48], token: Token(5), has_alternative: false };
    assert_eq!(transport.connect(b"there", &dial).unwrap_err(), Error::new(Status::UNREACHABLE, "not here"));
    let lane = transport.connect(b"here", &dial).unwrap();
    (transport, lane)
}

#[test]
fn settings_and_devices_cross() {
    let plugin = linked_with(PARTS);
    assert_eq!(plugin.settings(), Mirror.settings());
    let devices = plugin.devices(&Settings::of(&[("MIRROR_DEVICES", "3"), ("ANY_DEVICES", "1")])).unwrap();
    assert_eq!((devices.len(), &*devices[2].info().name, devices[2].info().traits.latency_ns), (3, "m2", 7));
    let error = plugin.devices(&Settings::of(&[("ANY_DEVICES", "x")])).err().unwrap();
    assert!(error.status == Status::INVALID_PARAM && error.message.contains("UCX_ANY_DEVICES"));
    assert!(plugin.single_copy(&Settings::default()).unwrap().is_none());
}

#[test]
fn frames_cross() {
    let ((mut transport, lane), mut events) = (connected(), Events::default());
    assert_eq!(transport.reach(transport.address()), Reach::Direct);
    assert_eq!(transport.send(lane, Frame { kind: 4, head: &[1], body: &[2, 3] }), Sent::Gathered(2));
    assert!(!transport.arm() && transport.event_fd().is_none());
    assert_eq!(transport.progress(&mut events) + transport.tick(&mut events), 2);
    assert_eq!(events.0, ["5 4 [1] [2, 3]", "53 filled 2 of [9, 9, 0]"]);
}

#[test]
fn connections_cross() {
    let mut manager = linked_with(PARTS).connection_manager(&Settings::default()).unwrap().unwrap();
    let [server, from] = ["10.0.0.1:77", "[fe80::1%3]:9"].map(|text| text.parse::<SocketAddr>().unwrap());
    assert_eq!((manager.name(), manager.max_reply()), ("mirror", 196));
    assert_eq!(manager.listen(SocketAddr::new(server.ip(), 0)).unwrap(), (Handle(1), server));
    assert_eq!(manager.connect(server, None, &[8; 40]).unwrap_err().status, Status::INVALID_ADDR);
    assert_eq!(manager.connect(server, Some(from), &[8; 40]).unwrap(), Handle(3));
    let Some(ConnectionEvent::Request { local, client, request, .. }) = manager.poll() else { panic!() };
    assert_eq!((local, client, request), (server, from, [8; 40]));
    manager.accept(Handle(2), b"yes").unwrap();
    assert!(matches!(manager.poll(), Some(ConnectionEvent::Accepted { reply, .. }) if reply == b"yes"));
    manager.reject(Handle(2));
    assert!(matches!(manager.poll(), Some(ConnectionEvent::Ended { status: Status::REJECTED, .. })));
    assert!(manager.poll().is_none());
}

#[test]
fn a_plugin_that_panics_loses_its_lanes_and_nothing_else() {
    let error = linked_with(PARTS).devices(&Settings::of(&[("PANIC", "y")])).err().unwrap();
    assert_eq!(error.message, "the plugin panicked");

    let ((mut transport, lane), mut events) = (connected(), Events::default());
    transport.tick(&mut Events::default());
    assert_eq!(transport.send(lane, Frame { kind: PANIC, head: &[], body: &[] }), Sent::Busy);
    assert_eq!((transport.progress(&mut events), transport.progress(&mut events)), (2, 0));
    assert_eq!(events.0, ["5 ended", "53 ended"]);
}

#[test]
fn a_panic_in_the_core_comes_out_on_its_own_side() {
    let (mut transport, lane) = connected();
    transport.send(lane, Frame::continuation(b"panic"));
    assert!(catch_unwind(AssertUnwindSafe(|| transport.progress(&mut Events::default()))).is_err());
}

#[test]
fn a_missing_part_is_unsupported_and_an_unknown_one_is_ignored() {
    const NEWER: &[Part] = &[Part { number: 1000, layout: u8::LAYOUT, table: ptr::null() }];
    assert!(linked_with(NEWER).devices(&Settings::default()).unwrap().is_empty());
}

#[test]
fn a_part_with_another_layout_is_never_called() {
    const CHANGED: &[Part] =
        &[Part { number: DevicesPart::NUMBER, layout: SingleCopyPart::LAYOUT, table: ptr::null() }];
    let error = linked_with(CHANGED).devices(&Settings::default()).err().unwrap();
    assert!(error.message.contains("table for devices differs"), "{error}");
}

/// [`PARTS`], with `edit` made.
fn parts_with(edit: impl FnOnce(&mut Vec<Part>)) -> &'static [Part] {
    let mut parts = PARTS.iter().map(|part| Part { ..*part }).collect();
    edit(&mut parts);
    parts.leak()
}

fn link(entry: Entry) -> Result<Linked> {
    unsafe extern "C" fn ignore(_: Level, _: *const u8, _: usize) {}
    Box::leak(Box::new(entry)).link(Level::Warn, ignore)
}

fn of_release(release: &'static str, parts: &'static [Part]) -> Entry {
    static PLUGIN: &dyn Plugin = &Mirror;
    Entry { release: VersionStrings::new(release), parts: Span::new(parts), ..Entry::new(&PLUGIN) }
}

const FRAME: Frame<'_> = Frame { kind: 4, head: &[1], body: &[2, 3] };

#[test]
fn short_sends_cross() {
    let ((mut transport, lane), mut events) = (connected(), Events::default());
    let short = transport.short_send().unwrap();
    assert!(short.send_short(lane, FRAME, &[7, 8]) && !short.send_short(lane, FRAME, &[7, 8, 9]));
    transport.progress(&mut events);
    assert_eq!(events.0, ["5 4 [1] [7, 8, 2, 3]"]);
}

#[test]
fn writes_in_place_cross() {
    let ((mut transport, lane), mut events) = (connected(), Events::default());
    let in_place = transport.in_place().unwrap();
    assert_eq!(in_place.room(lane, 9), Some(ROOM));
    in_place.send_in_place(lane, ROOM + 1, &mut |_| panic!("there is no such room"));
    in_place.send_in_place(lane, 3, &mut |_| None);
    in_place.send_in_place(lane, 3, &mut |body| {
        body.copy_from_slice(&[7, 8, 9]);
        Some((Head::new(6, &[1u64.to_le()]), 2))
    });
    assert_eq!(in_place.room(lane, 9), None);
    transport.progress(&mut events);
    assert_eq!(events.0, ["5 6 [1, 0, 0, 0, 0, 0, 0, 0] [7, 8]"]);

    let panicking = || transport.in_place().unwrap().send_in_place(lane, 1, &mut |_| panic!());
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    assert_eq!(transport.send(lane, FRAME), Sent::Gathered(2));
}

#[test]
fn a_panic_on_a_fast_path_closes_both_and_ends_the_lanes() {
    let ((mut transport, lane), mut events) = (connected(), Events::default());
    assert!(!transport.short_send().unwrap().send_short(lane, Frame { kind: PANIC, ..FRAME }, &[]));
    assert!(!transport.short_send().unwrap().send_short(lane, FRAME, &[]));
    assert_eq!(transport.in_place().unwrap().room(lane, 1), None);
    transport.progress(&mut events);
    assert_eq!(events.0, ["5 ended"]);
}

#[test]
fn each_transport_has_only_the_fast_paths_that_it_offers() {
    let (mut transport, _) = connected_by(&linked_with(PARTS), 1);
    assert!(transport.short_send().is_none() && transport.in_place().is_none());
}

#[test]
fn a_plugin_of_an_earlier_release_works_without_the_later_parts() {
    for last in [RequestsPart::NUMBER, ShortSendPart::NUMBER] {
        let parts = parts_with(|parts| parts.retain(|part| part.number <= last));
        let (mut transport, lane) = connected_by(&link(of_release("1.0.0", parts)).unwrap(), 0);
        assert_eq!(transport.short_send().is_some(), last == ShortSendPart::NUMBER);
        assert!(transport.in_place().is_none());
        assert_eq!(transport.send(lane, FRAME), Sent::Gathered(2));
        assert_eq!(transport.progress(&mut Events::default()), 1);
    }
}

#[test]
fn a_plugin_of_a_later_release_works_with_the_parts_that_this_one_knows() {
    let parts =
        parts_with(|parts| parts.insert(0, Part { number: 1000, layout: u8::LAYOUT, table: ptr::null() }));
    let (mut transport, lane) = connected_by(&link(of_release("1.99.0", parts)).unwrap(), 0);
    assert!(transport.short_send().unwrap().send_short(lane, FRAME, &[]));
    assert_eq!(transport.progress(&mut Events::default()), 1);
}

/// The layout of a [`ShortSendPart`] that has these further functions, and whose frames have these fields.
macro_rules! short_send_part {
    ({ $($field:ident: $type:ty),* } $($function:ident)*) => {{
        #[derive(StableAbi)]
        #[repr(C)]
        struct RawFrame {
            $($field: $type),*
        }
        #[derive(StableAbi)]
        #[repr(C)]
        struct ShortSendPart {
            is_offered: unsafe extern "C" fn(&Object) -> bool,
            send: unsafe extern "C" fn(&Object, Lane, &RawFrame, Span<u8>) -> bool,
            $($function: unsafe extern "C" fn(&Object),)*
        }
        ShortSendPart::LAYOUT
    }};
}

#[test]
fn an_appended_function_or_a_change_inside_an_argument_is_refused() {
    let problem = |layout| {
        let parts = parts_with(|parts| {
            parts.iter_mut().find(|part| part.number == ShortSendPart::NUMBER).unwrap().layout = layout;
        });
        linked_with(parts).devices(&Settings::default()).err()
    };
    assert_eq!(problem(short_send_part!({ kind: u8, head: Span<u8>, body: Span<u8> })), None);
    for changed in [
        short_send_part!({ kind: u8, head: Span<u8>, body: Span<u8> } flush),
        short_send_part!({ kind: u8, body: Span<u8>, head: Span<u8> }),
        short_send_part!({ kind: i8, head: Span<u8>, body: Span<u8> }),
        short_send_part!({ kind: u8, head: Span<u64>, body: Span<u8> }),
    ] {
        assert!(problem(changed).unwrap().message.contains("table for short sends differs"));
    }
}

#[test]
fn a_plugin_of_another_major_release_is_refused() {
    let error = link(of_release("11.0.0", PARTS)).err().unwrap();
    assert!(error.message.contains("built for ucx 11.0.0"), "{error}");
}

#[test]
fn layouts_of_another_abi_stable_are_never_read() {
    let mut entry = of_release("1.0.0", PARTS);
    entry.header.abi_minor += 1;
    let error = link(entry).err().unwrap();
    assert!(error.message.contains("another version of abi_stable"), "{error}");
}
