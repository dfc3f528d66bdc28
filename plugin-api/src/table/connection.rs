//! The part that makes a plugin's [`ConnectionManager`]s.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use abi_stable::StableAbi;

use super::ffi::{Bytes, Callback, Explain, Object, PANICKED, explained, table};
use super::settings::{self, RawSettings};
use crate::settings::Settings;
use crate::{ConnectionEvent, ConnectionManager, Detached, Handle, Introduction, Plugin, Result, Status};

#[derive(Clone, Copy, StableAbi)]
#[repr(C, u8)]
pub enum RawAddress {
    V4 { ip: [u8; 4], port: u16 },
    V6 { ip: [u8; 16], port: u16, flow: u32, scope: u32 },
}

impl From<SocketAddr> for RawAddress {
    fn from(address: SocketAddr) -> Self {
        let port = address.port();
        match address {
            SocketAddr::V4(v4) => Self::V4 { ip: v4.ip().octets(), port },
            SocketAddr::V6(v6) => {
                Self::V6 { ip: v6.ip().octets(), port, flow: v6.flowinfo(), scope: v6.scope_id() }
            }
        }
    }
}

impl From<RawAddress> for SocketAddr {
    fn from(address: RawAddress) -> Self {
        match address {
            RawAddress::V4 { ip, port } => Self::new(IpAddr::from(ip), port),
            RawAddress::V6 { ip, port, flow, scope } => {
                SocketAddrV6::new(Ipv6Addr::from(ip), port, flow, scope).into()
            }
        }
    }
}

#[derive(StableAbi)]
#[repr(C, u8)]
pub enum RawEvent {
    Request {
        listener: Handle,
        connection: Handle,
        local: RawAddress,
        client: RawAddress,
        request: Introduction,
    },
    Accepted {
        connection: Handle,
        local: RawAddress,
        reply: Bytes,
    },
    Ended {
        connection: Handle,
        status: Status,
    },
}

impl RawEvent {
    fn new(event: &ConnectionEvent) -> Self {
        match *event {
            ConnectionEvent::Request { listener, connection, local, client, request } => {
                Self::Request { listener, connection, local: local.into(), client: client.into(), request }
            }
            ConnectionEvent::Accepted { connection, local, ref reply } => {
                Self::Accepted { connection, local: local.into(), reply: Bytes::new(reply) }
            }
            ConnectionEvent::Ended { connection, status } => Self::Ended { connection, status },
        }
    }

    /// # Safety
    /// The event that this was made from is still alive.
    unsafe fn get(self) -> ConnectionEvent {
        match self {
            Self::Request { listener, connection, local, client, request } => ConnectionEvent::Request {
                listener,
                connection,
                local: local.into(),
                client: client.into(),
                request,
            },
            Self::Accepted { connection, local, reply } => {
                // SAFETY: the caller's promise.
                let reply = unsafe { reply.get() }.to_vec();
                ConnectionEvent::Accepted { connection, local: local.into(), reply }
            }
            Self::Ended { connection, status } => ConnectionEvent::Ended { connection, status },
        }
    }
}

#[derive(StableAbi)]
#[repr(C)]
pub struct RawManager {
    object: Object,
    table: &'static ManagerTable,
    name: Bytes,
    max_reply: usize,
    event_fd: RawFd,
}

table! {
    struct ConnectionsPart for &dyn Plugin {
        fn open(&plugin, given: RawSettings, made: Callback<RawManager>, why: Explain) -> Status, else PANICKED, {
            why.status(plugin.connection_manager(&settings::receive(given)).map(|manager| {
                let Some(manager) = manager else { return };
                let (name, max_reply) = (manager.name().to_owned(), manager.max_reply());
                let (event_fd, table) = (manager.event_fd().as_raw_fd(), &ManagerTable::LOCAL);
                let object = Object::own(manager);
                made.call(RawManager { object, table, name: Bytes::of(&name), max_reply, event_fd });
            }))
        }
    }
}

table! {
    struct ManagerTable for Box<dyn ConnectionManager> {
        fn listen(&manager: mut, address: &mut RawAddress, made: &mut Handle, why: Explain)
            -> Status, else PANICKED, {
            let listening = manager.listen((*address).into());
            why.status(listening.map(|(handle, bound)| (*made, *address) = (handle, bound.into())))
        }
        fn connect(
            &manager: mut,
            server: RawAddress,
            from: Option<&RawAddress>,
            request: &Introduction,
            made: &mut Handle,
            why: Explain
        ) -> Status, else PANICKED, {
            let connecting = manager.connect(server.into(), from.map(|&from| from.into()), request);
            why.status(connecting.map(|handle| *made = handle))
        }
        fn accept(&manager: mut, connection: Handle, reply: Bytes, why: Explain) -> Status, else PANICKED, {
            why.status(manager.accept(connection, reply.get()))
        }
        fn reject(&manager: mut, connection: Handle) {
            manager.reject(connection)
        }
        fn close(&manager: mut, handle: Handle) {
            manager.close(handle)
        }
        fn poll(&manager: mut, report: Callback<RawEvent>) {
            if let Some(event) = manager.poll() {
                report.call(RawEvent::new(&event));
            }
        }
    }
}

table! {
    /// Further calls on the managers that [`ConnectionsPart`] makes.
    struct RequestsPart for Box<dyn ConnectionManager> {
        fn detach(&manager: mut, connection: Handle, made: Callback<Object>, why: Explain) -> Status, else PANICKED, {
            why.status(manager.detach(connection).map(|detached| made.call(Object::own(Some(detached)))))
        }
        fn attach(&manager: mut, connection: &Object, made: &mut Handle, why: Explain) -> Status, else PANICKED, {
            let detached = (*connection.pointer::<Option<Detached>>()).take().ok_or(Status::INVALID_PARAM.into());
            why.status(detached.and_then(|detached| manager.attach(detached)).map(|handle| *made = handle))
        }
        fn device(&manager, connection: Handle, name: Callback<Bytes>) {
            manager.device(connection).inspect(|device| name.call(Bytes::of(device)));
        }
    }
}

/// A plugin's [`Detached`], and the part that made it.
struct RawDetached(Object, &'static RequestsPart);

// SAFETY: the object is a `Detached`, which is `Send`.
unsafe impl Send for RawDetached {}

impl ConnectionsPart {
    /// # Safety
    /// `plugin`, `requests` and `self` come from one entry.
    pub unsafe fn manager(
        &self,
        plugin: &Object,
        requests: Option<&'static RequestsPart>,
        given: &Settings,
    ) -> Result<Option<Box<dyn ConnectionManager>>> {
        let mut manager: Option<Box<dyn ConnectionManager>> = None;
        let mut made = |raw: RawManager| {
            // SAFETY: the name is lent for the length of the callback.
            manager = Some(Box::new(ManagerProxy { name: unsafe { raw.name.text() }, raw, requests }));
        };
        settings::lend(given, |given| {
            // SAFETY: the caller's promise.
            explained(|why| unsafe { (self.open)(plugin, given, Callback::new(&mut made), why) })
        })?;
        Ok(manager)
    }
}

struct ManagerProxy {
    raw: RawManager,
    requests: Option<&'static RequestsPart>,
    name: String,
}

// SAFETY: the object is a `ConnectionManager`, which is `Send`, and `raw.name` is never read again.
unsafe impl Send for ManagerProxy {}

impl ConnectionManager for ManagerProxy {
    fn name(&self) -> &str {
        &self.name
    }

    fn max_reply(&self) -> usize {
        self.raw.max_reply
    }

    fn listen(&mut self, address: SocketAddr) -> Result<(Handle, SocketAddr)> {
        let (mut address, mut made) = (address.into(), Handle(0));
        // SAFETY: the plugin paired the object with its table.
        explained(|why| unsafe { (self.raw.table.listen)(&self.raw.object, &mut address, &mut made, why) })?;
        Ok((made, address.into()))
    }

    fn connect(
        &mut self,
        server: SocketAddr,
        from: Option<SocketAddr>,
        request: &Introduction,
    ) -> Result<Handle> {
        let (from, mut made) = (from.map(RawAddress::from), Handle(0));
        // SAFETY: the plugin paired the object with its table.
        explained(|why| unsafe {
            (self.raw.table.connect)(&self.raw.object, server.into(), from.as_ref(), request, &mut made, why)
        })?;
        Ok(made)
    }

    fn accept(&mut self, connection: Handle, reply: &[u8]) -> Result<()> {
        // SAFETY: the plugin paired the object with its table.
        explained(|why| unsafe {
            (self.raw.table.accept)(&self.raw.object, connection, Bytes::new(reply), why)
        })
    }

    fn reject(&mut self, connection: Handle) {
        // SAFETY: the plugin paired the object with its table.
        unsafe { (self.raw.table.reject)(&self.raw.object, connection) }
    }

    fn close(&mut self, handle: Handle) {
        // SAFETY: the plugin paired the object with its table.
        unsafe { (self.raw.table.close)(&self.raw.object, handle) }
    }

    fn poll(&mut self) -> Option<ConnectionEvent> {
        let mut event = None;
        // SAFETY: the event is lent for the length of the callback.
        let mut report = |raw: RawEvent| event = Some(unsafe { raw.get() });
        // SAFETY: the plugin paired the object with its table.
        unsafe { (self.raw.table.poll)(&self.raw.object, Callback::new(&mut report)) };
        event
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: a manager keeps one descriptor for its whole life.
        unsafe { BorrowedFd::borrow_raw(self.raw.event_fd) }
    }

    fn detach(&mut self, connection: Handle) -> Result<Detached> {
        let (part, mut detached) = (self.requests.ok_or(Status::UNSUPPORTED)?, None);
        let mut made = |object| detached = Some(RawDetached(object, part));
        // SAFETY: the part and the object come from one plugin.
        explained(|why| unsafe {
            (part.detach)(&self.raw.object, connection, Callback::new(&mut made), why)
        })?;
        Ok(Box::new(detached.ok_or(PANICKED)?))
    }

    fn attach(&mut self, connection: Detached) -> Result<Handle> {
        // Another context may have loaded another file of the same name.
        let is_ours = |raw: &RawDetached| self.requests.is_some_and(|part| std::ptr::eq(part, raw.1));
        let raw = connection
            .downcast::<RawDetached>()
            .ok()
            .filter(|raw| is_ours(raw))
            .ok_or(Status::UNSUPPORTED)?;
        let mut made = Handle(0);
        // SAFETY: the part and both objects come from one plugin.
        explained(|why| unsafe { (raw.1.attach)(&self.raw.object, &raw.0, &mut made, why) })?;
        Ok(made)
    }

    fn device(&self, connection: Handle) -> Option<String> {
        let mut device = None;
        // SAFETY: the name is lent for the length of the callback.
        let mut name = |name: Bytes| device = Some(unsafe { name.text() });
        // SAFETY: the part and the object come from one plugin.
        unsafe { (self.requests?.device)(&self.raw.object, connection, Callback::new(&mut name)) };
        device
    }
}
