//! A port's table of global identifiers, and the choice among them.

use std::net::Ipv6Addr;
use std::path::Path;
use std::{fs, iter, ptr};

use crate::address::Fabric;
use crate::verbs::Object;
use crate::verbs::sys::{ibv_context, ibv_query_gid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub index: u8,
    pub value: Ipv6Addr,
    pub fabric: Fabric,
}

pub struct Table<'a> {
    pub context: &'a Object<ibv_context>,
    pub sysfs: &'a Path,
    pub port: u8,
    pub length: usize,
    pub is_ethernet: bool,
}

impl Table<'_> {
    pub fn get(&self, index: u8) -> Option<Gid> {
        let mut words = [0; 2];
        // SAFETY: the context is live, and `words` has the size and alignment of a GID.
        let failed = unsafe { ibv_query_gid(self.context.raw(), self.port, index.into(), &mut words) } != 0;
        if failed || usize::from(index) >= self.length || words[1] == 0 {
            return None;
        }
        let [high, low] = words.map(|word| u128::from(u64::from_be(word)));
        // Kernels without this file know only v1.
        let kind = self.sysfs.join(format!("ports/{}/gid_attrs/types/{index}", self.port));
        let fabric = match self.is_ethernet {
            false => Fabric::InfiniBand,
            true if fs::read_to_string(kind).is_ok_and(|kind| kind.trim() == "RoCE v2") => Fabric::RoceV2,
            true => Fabric::RoceV1,
        };
        Some(Gid { index, value: Ipv6Addr::from_bits(high << 64 | low), fabric })
    }

    /// Addresses that have come and gone, as those of containers do, leave gaps of any length.
    pub fn entries(&self) -> Vec<Gid> {
        let indexes = (0..=u8::MAX).take(if self.is_ethernet { self.length } else { 1 });
        indexes.filter_map(|index| self.get(index)).collect()
    }
}

/// An address that somebody configured is likelier to reach the peers than one that the link made up.
pub fn best(entries: &[Gid]) -> Option<Gid> {
    entries.iter().copied().min_by_key(|gid| {
        let ipv4 = gid.value.to_ipv4_mapped();
        let link_local = ipv4.map_or(gid.value.is_unicast_link_local(), |address| address.is_link_local());
        (link_local, gid.fabric != Fabric::RoceV2, ipv4.is_none())
    })
}

/// The bits of a GID that name its subnet. On RoCE v2, the interface with that IP address knows.
pub fn prefix_length(gid: &Gid) -> u8 {
    if gid.fabric != Fabric::RoceV2 || gid.value.is_unicast_link_local() {
        return 64;
    }
    let mut list = ptr::null_mut();
    // SAFETY: the list and the addresses in it are valid until it is freed. On failure it stays null.
    unsafe {
        libc::getifaddrs(&mut list);
        let mask = iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref())
            .find(|entry| ip_address(entry.ifa_addr) == Some(gid.value))
            .and_then(|entry| ip_address(entry.ifa_netmask));
        libc::freeifaddrs(list);
        mask.map_or(128, |mask| 128 - mask.to_bits().trailing_zeros() as u8)
    }
}

/// # Safety
/// `address` is null or points to a whole socket address.
unsafe fn ip_address(address: *const libc::sockaddr) -> Option<Ipv6Addr> {
    // SAFETY: as the caller promises.
    match unsafe { crate::socket_address(address) }?.ip() {
        std::net::IpAddr::V4(address) => Some(address.to_ipv6_mapped()),
        std::net::IpAddr::V6(address) => Some(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Fabric::{RoceV1, RoceV2};

    #[test]
    fn the_choice_prefers_configured_addresses_then_v2_then_ipv4() {
        let ranking = [
            ("::ffff:192.0.2.1", RoceV2),
            ("2001:db8::1", RoceV2),
            ("::ffff:192.0.2.1", RoceV1),
            ("::ffff:169.254.0.1", RoceV2),
            ("fe80::1", RoceV2),
            ("fe80::1", RoceV1),
        ];
        let mut table = Vec::new();
        assert_eq!(best(&table), None);
        for (index, (value, fabric)) in (0..).zip(ranking.into_iter().rev()) {
            table.push(Gid { index, value: value.parse().unwrap(), fabric });
            assert_eq!(best(&table), table.last().copied());
        }
    }

    #[test]
    fn the_subnet_of_a_v2_gid_is_that_of_its_interface() {
        let prefix =
            |value: &str| prefix_length(&Gid { index: 0, value: value.parse().unwrap(), fabric: RoceV2 });
        assert_eq!(prefix("::ffff:127.0.0.1"), 96 + 8);
        assert_eq!(prefix("2001:db8::dead"), 128);
    }
}
