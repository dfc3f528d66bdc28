//! What the `ConnectionManager` trait promises, through the kernel's connection manager.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;

use ucx_ib::events;
use ucx_plugin_api::{ConnectionEvent, ConnectionManager, Handle, Plugin, Result, Status};

use crate::{TIME_LIMIT, settings};

type Manager = Box<dyn ConnectionManager>;

fn manager() -> Result<Manager> {
    Ok(ucx_rdmacm::RdmaCm.connection_manager(&settings())?.expect("rdmacm is a connection manager"))
}

/// The next event of `awaited`. `other` is polled too, and must have none.
fn next(awaited: &mut Manager, mut other: Option<&mut Manager>) -> ConnectionEvent {
    loop {
        if let Some(event) = awaited.poll() {
            return event;
        }
        assert!(other.as_mut().and_then(|other| other.poll()).is_none());
        let descriptors = [Some(awaited.event_fd()), other.as_ref().map(|other| other.event_fd())];
        let mut descriptors = descriptors.iter().flatten().map(AsRawFd::as_raw_fd).collect();
        events::keep_readable(&mut descriptors, TIME_LIMIT);
        assert!(!descriptors.is_empty(), "no event came");
    }
}

fn end_of(manager: &mut Manager, handle: Handle) -> Status {
    match next(manager, None) {
        ConnectionEvent::Ended { connection, status } if connection == handle => status,
        other => panic!("expected an end, but got {other:?}"),
    }
}

/// Returns the connection's handle at the client and at the server.
fn request(client: &mut Manager, server: &mut Manager, to: SocketAddr) -> Result<(Handle, Handle)> {
    let dialled = client.connect(to, None, &[9; 40])?;
    let ConnectionEvent::Request { connection, local, client, request, .. } = next(server, Some(client))
    else {
        panic!("expected a request")
    };
    assert_eq!((local, client.ip(), request), (to, to.ip(), [9; 40]));
    Ok((dialled, connection))
}

/// `address` is that of an RDMA device. The machine has no route to anywhere else.
pub fn check(address: IpAddr) -> Result<()> {
    let (mut server, mut client) = (manager()?, manager()?);
    let (listener, bound) = server.listen((Ipv4Addr::UNSPECIFIED, 0).into())?;
    let to = SocketAddr::new(address, bound.port());
    assert_eq!(manager()?.listen(to).unwrap_err().status, Status::BUSY);

    for (length, server_leaves) in [(1, false), (5000, true)] {
        let sent: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
        let (dialled, accepted) = request(&mut client, &mut server, to)?;
        server.accept(accepted, &sent)?;
        let ConnectionEvent::Accepted { connection, local, reply } = next(&mut client, None) else {
            panic!("expected an acceptance")
        };
        assert_eq!((connection, local.ip(), reply), (dialled, address, sent));
        let mut sides = [(&mut client, dialled), (&mut server, accepted)];
        sides.rotate_left(server_leaves.into());
        let [(leaver, left), (other, kept)] = sides;
        leaver.close(left);
        assert_eq!(end_of(other, kept), Status::CONNECTION_RESET);
    }
    println!("ok rdmacm accepts and disconnects");

    let (dialled, accepted) = request(&mut client, &mut server, to)?;
    server.reject(accepted);
    assert_eq!(end_of(&mut client, dialled), Status::REJECTED);
    let (dialled, accepted) = request(&mut client, &mut server, to)?;
    client.close(dialled);
    let outcome =
        server.accept(accepted, &[0]).map_or_else(|error| error.status, |()| end_of(&mut server, accepted));
    assert_eq!(outcome, Status::CONNECTION_RESET);
    println!("ok rdmacm rejects, and tells of a client that left");

    server.close(listener);
    let dialled = client.connect(to, None, &[0; 40])?;
    assert_eq!(end_of(&mut client, dialled), Status::NOT_CONNECTED);
    let nowhere = client.connect((Ipv4Addr::new(203, 0, 113, 1), 1).into(), None, &[0; 40]);
    assert_eq!(
        nowhere.map_or_else(|error| error.status, |dialled| end_of(&mut client, dialled)),
        Status::UNREACHABLE
    );
    println!("ok rdmacm tells a closed port from an address with no route");
    Ok(())
}
