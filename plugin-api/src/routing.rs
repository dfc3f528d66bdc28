//! Asking the kernel which route a packet would take, as `ip route get fibmatch` does. See rtnetlink(7).

use std::net::IpAddr;

use bytes::{Buf, BufMut};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::PrivateFd;

/// The sizes of `nlmsghdr`, `rtmsg` and `rtattr`.
const HEADER: usize = 16;
const ROUTE: usize = 12;
const ATTRIBUTE: usize = 4;
/// Asks for the table's entry, and not for the one address that was looked up in it.
const RTM_F_FIB_MATCH: u32 = 0x2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The index of the interface, or for several next hops the first one's.
    pub interface: u32,
    pub is_default: bool,
    pub has_gateway: bool,
    pub table: u32,
}

pub trait RoutingTable {
    /// `None` if there is no route, or if the kernel will not say.
    fn lookup(&mut self, to: IpAddr, from: Option<IpAddr>) -> Option<Route>;
}

#[derive(Default)]
pub struct KernelTable(Option<PrivateFd>);

impl RoutingTable for KernelTable {
    fn lookup(&mut self, to: IpAddr, from: Option<IpAddr>) -> Option<Route> {
        self.lookup_through(to, from, 0)
    }
}

impl KernelTable {
    /// Only among the routes of the interface with this index, unless that is zero.
    pub fn lookup_through(&mut self, to: IpAddr, from: Option<IpAddr>, interface: u32) -> Option<Route> {
        let open = || net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None);
        self.0 = self.0.take().or_else(|| PrivateFd::open(open).ok());
        let socket = self.0.as_ref()?;
        net::send(socket, &request(to, from, interface), SendFlags::empty()).ok()?;
        // The kernel has answered by the time that the request is sent.
        let mut answer = [0; 4096];
        let (length, _) = net::recv(socket, &mut answer, RecvFlags::DONTWAIT).ok()?;
        parse(&answer[..length])
    }
}

fn request(to: IpAddr, from: Option<IpAddr>, interface: u32) -> Vec<u8> {
    let octets = |ip| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let mut attributes = Vec::new();
    let always = [(libc::RTA_DST, octets(to)), (libc::RTA_OIF, interface.to_ne_bytes().into())];
    for (kind, value) in always.into_iter().chain(from.map(|from| (libc::RTA_SRC, octets(from)))) {
        attributes.put_u16_ne((ATTRIBUTE + value.len()) as u16);
        attributes.put_u16_ne(kind);
        attributes.extend(value);
    }
    let mut message = Vec::new();
    message.put_u32_ne((HEADER + ROUTE + attributes.len()) as u32);
    message.put_u16_ne(libc::RTM_GETROUTE);
    message.put_u16_ne(libc::NLM_F_REQUEST as u16);
    message.resize(HEADER, 0);
    let (family, bits) = if to.is_ipv4() { (libc::AF_INET, 32) } else { (libc::AF_INET6, 128) };
    message.put_slice(&[family as u8, bits, from.map_or(0, |_| bits), 0, 0, 0, 0, 0]);
    message.put_u32_ne(RTM_F_FIB_MATCH);
    message.extend(attributes);
    message
}

fn parse(answer: &[u8]) -> Option<Route> {
    let (header, rest) = answer.split_first_chunk::<HEADER>()?;
    let (&[_, prefix, _, _, _, _, _, kind, ..], mut attributes) = rest.split_first_chunk::<ROUTE>()?;
    if header[4..6] != libc::RTM_NEWROUTE.to_ne_bytes()
        || ![libc::RTN_UNICAST, libc::RTN_LOCAL].contains(&kind)
    {
        return None;
    }
    let mut route = Route { interface: 0, is_default: prefix == 0, has_gateway: false, table: 0 };
    while let (Ok(length), Ok(kind)) = (attributes.try_get_u16_ne(), attributes.try_get_u16_ne()) {
        let mut value =
            attributes.split_off(..usize::from(length).checked_sub(ATTRIBUTE)?.next_multiple_of(4))?;
        match kind {
            libc::RTA_OIF => route.interface = value.try_get_u32_ne().ok()?,
            libc::RTA_TABLE => route.table = value.try_get_u32_ne().ok()?,
            libc::RTA_GATEWAY | libc::RTA_VIA => route.has_gateway = true,
            // An `rtnexthop` has its interface after four bytes.
            libc::RTA_MULTIPATH => {
                (route.interface, route.has_gateway) = (value.get(4..)?.try_get_u32_ne().ok()?, true)
            }
            _ => {}
        }
    }
    Some(route)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_reached_by_the_first_interface_and_not_from_a_foreign_address() {
        let (mut table, loopback) = (KernelTable::default(), [127, 0, 0, 1].into());
        assert_eq!(table.lookup(loopback, Some([203, 0, 113, 9].into())), None);
        let route = table.lookup(loopback, None).unwrap();
        assert_eq!((route.interface, route.is_default, route.has_gateway), (1, false, false));
    }
}
