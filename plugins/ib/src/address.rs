//! A transport's address: where its datagram queue is, and the limits that a peer must keep.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use ucx_plugin_api::Reach;

use crate::nic::Service;
use crate::wire::{self, Reader};

/// Changes whenever the address or the packets do.
const FORMAT: u8 = 1;

/// The upper half of the GIDs of an InfiniBand fabric whose manager has been given none.
const DEFAULT_SUBNET: u128 = 0xfe80 << 48;

/// The bit of a partition key that marks a full member.
pub const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Fabric {
    InfiniBand,
    RoceV1,
    RoceV2,
    Efa,
}

/// A port's place in its fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locator {
    pub fabric: Fabric,
    pub lid: u16,
    pub gid: Ipv6Addr,
    /// The bits of `gid` that name the subnet.
    pub prefix: u8,
    /// Whether packets to the port need a global route header.
    pub global: bool,
    pub partition: u16,
    pub mtu: u16,
    /// The reads and atomics that the port serves at once on a connection.
    pub reads: u8,
}

impl Locator {
    pub fn shares_subnet(&self, other: &Self) -> bool {
        (self.gid.to_bits() ^ other.gid.to_bits()).leading_zeros() >= self.prefix.into()
    }

    fn reach(&self, other: &Self) -> Reach {
        let same_partition = (self.partition ^ other.partition) & !FULL_MEMBER == 0
            && (self.partition | other.partition) & FULL_MEMBER != 0;
        if self.fabric != other.fabric || !same_partition {
            return Reach::No;
        }
        let family = |gid: Ipv6Addr| (gid.to_ipv4_mapped().is_some(), gid.is_unicast_link_local());
        match self.fabric {
            Fabric::RoceV1 | Fabric::Efa => Reach::Direct,
            _ if self.shares_subnet(other) => Reach::Direct,
            Fabric::InfiniBand if self.global => Reach::Routed,
            Fabric::RoceV2 if family(self.gid) == family(other.gid) => Reach::Routed,
            _ => Reach::No,
        }
    }
}

impl fmt::Display for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fabric {
            Fabric::InfiniBand => write!(f, "LID {}", self.lid),
            Fabric::RoceV1 => write!(f, "{} (RoCE v1)", self.gid),
            Fabric::RoceV2 => write!(f, "{} (RoCE v2)", self.gid.to_canonical()),
            Fabric::Efa => write!(f, "{} (EFA)", self.gid),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub service: Service,
    pub port: Locator,
    pub number: u32,
    /// A random queue key, so that the device drops what was meant for an earlier owner of `number`.
    pub key: u32,
    /// The longest packet that may be sent here.
    pub packet_size: u16,
    /// The data packets that a lane may send before it hears that some were consumed.
    pub window: u16,
}

impl Address {
    pub fn write(&self, out: &mut Vec<u8>) {
        let port = &self.port;
        out.extend([
            FORMAT,
            self.service as u8,
            port.fabric as u8,
            port.prefix,
            port.global.into(),
            port.reads,
        ]);
        out.extend(port.gid.octets());
        for value in [port.lid, port.partition, port.mtu, self.packet_size, self.window] {
            out.extend(value.to_le_bytes());
        }
        out.extend(self.number.to_le_bytes());
        out.extend(self.key.to_le_bytes());
    }

    pub fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let [format, service, fabric, prefix, global, reads] = reader.array()?;
        let service = *[Service::Rc, Service::Ud, Service::Dc, Service::Srd].get(usize::from(service))?;
        let fabric =
            *[Fabric::InfiniBand, Fabric::RoceV1, Fabric::RoceV2, Fabric::Efa].get(usize::from(fabric))?;
        let gid = Ipv6Addr::from(reader.array::<16>()?);
        let (lid, partition, mtu) = (reader.u16()?, reader.u16()?, reader.u16()?);
        let (packet_size, window) = (reader.u16()?, reader.u16()?);
        let (number, key) = (reader.u32()?, reader.u32()?);
        let sound = format == FORMAT
            && mtu.is_power_of_two()
            && (256..=4096).contains(&mtu)
            && usize::from(packet_size) >= wire::MIN_PACKET
            && window > 0
            && number < 1 << 24
            && key < 1 << 31;
        let port = Locator { fabric, lid, gid, prefix, global: global != 0, partition, mtu, reads };
        sound.then_some(Self { service, port, number, key, packet_size, window })
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Self::read(&mut reader).filter(|_| reader.0.is_empty())
    }

    /// What differs between the ports of a uniform cluster, if a peer can tell the rest by its own.
    pub fn abridge(&self) -> Option<Vec<u8>> {
        let Locator { fabric, lid, gid, global, .. } = self.port;
        let place = match (fabric, gid.to_ipv4_mapped()) {
            (Fabric::InfiniBand, _) if global || gid.to_bits() >> 64 != DEFAULT_SUBNET => return None,
            (Fabric::InfiniBand, _) => lid.to_le_bytes().to_vec(),
            (_, Some(ip)) => ip.octets().to_vec(),
            (_, None) => gid.octets().to_vec(),
        };
        Some([&self.number.to_le_bytes()[..3], &self.key.to_le_bytes(), &place].concat())
    }

    /// A peer's address, whole or abridged.
    pub fn parse_peer(&self, bytes: &[u8]) -> Option<Self> {
        Self::parse(bytes).or_else(|| {
            let (mut reader, mut port) = (Reader(bytes), self.port);
            self.abridge().filter(|own| own.len() == bytes.len())?;
            let ([low, middle, high], key) = (reader.array()?, reader.u32().filter(|key| key >> 31 == 0)?);
            match reader.0.len() {
                2 => port.lid = reader.u16()?,
                4 => port.gid = Ipv4Addr::from(reader.array()?).to_ipv6_mapped(),
                _ => port.gid = reader.array::<16>()?.into(),
            }
            Some(Self { port, number: u32::from_le_bytes([low, middle, high, 0]), key, ..*self })
        })
    }

    pub fn has_limits_of(&self, other: &Self) -> bool {
        let limits = |it: &Self| (it.packet_size, it.window, it.port.mtu, it.port.reads);
        limits(self) == limits(other)
    }

    pub fn reach(&self, peer: &Self) -> Reach {
        // An initiator has one MTU for all of its peers.
        let same_mtu = self.service != Service::Dc || self.port.mtu == peer.port.mtu;
        if self.service == peer.service && same_mtu { self.port.reach(&peer.port) } else { Reach::No }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn locator(fabric: Fabric, gid: &str, prefix: u8) -> Locator {
        let gid = gid.parse().unwrap();
        Locator { fabric, lid: 1, gid, prefix, global: false, partition: 0xffff, mtu: 1024, reads: 4 }
    }

    #[test]
    fn ports_reach_each_other_within_a_fabric_family_and_partition() {
        let roce = |gid| locator(Fabric::RoceV2, gid, 120);
        let here = roce("::ffff:192.0.2.1");
        assert_eq!(here.reach(&roce("::ffff:192.0.2.200")), Reach::Direct);
        assert_eq!(here.reach(&roce("::ffff:198.51.100.1")), Reach::Routed);
        assert_eq!(here.reach(&roce("2001:db8::1")), Reach::No);
        assert_eq!(roce("2001:db8::1").reach(&roce("fe80::1")), Reach::No);
        assert_eq!(here.reach(&Locator { fabric: Fabric::RoceV1, ..here }), Reach::No);

        let here = locator(Fabric::InfiniBand, "fe80::1", 64);
        let elsewhere = locator(Fabric::InfiniBand, "fec0::2", 64);
        let limited = Locator { partition: 0x7fff, ..here };
        assert_eq!(here.reach(&elsewhere), Reach::No);
        assert_eq!(Locator { global: true, ..here }.reach(&elsewhere), Reach::Routed);
        assert_eq!(here.reach(&limited), Reach::Direct);
        assert_eq!(limited.reach(&limited), Reach::No);
        assert_eq!(here.reach(&Locator { partition: 0x8001, ..here }), Reach::No);
    }

    #[test]
    fn an_abridged_address_means_something_only_to_a_port_of_its_kind() {
        let address = |fabric, gid, number| {
            let port = Locator {
                lid: if fabric == Fabric::InfiniBand { number as u16 } else { 0 },
                ..locator(fabric, gid, 64)
            };
            Address { service: Service::Rc, port, number, key: number + 1, packet_size: 8192, window: 64 }
        };
        let kinds = [
            (Fabric::InfiniBand, "fe80::1", "fe80::1"),
            (Fabric::RoceV2, "::ffff:192.0.2.1", "::ffff:198.51.100.7"),
            (Fabric::Efa, "fe80::1", "fe80::2"),
        ];
        for (fabric, _, there) in kinds {
            let peer = address(fabric, there, 0xabcdef);
            for (own, here, _) in kinds {
                let parsed = address(own, here, 5).parse_peer(&peer.abridge().unwrap());
                assert_eq!(parsed, (own == fabric).then_some(peer));
            }
        }
        assert_eq!(address(Fabric::InfiniBand, "fec0::1", 5).abridge(), None);
    }

    #[test]
    fn an_address_survives_the_wire_and_a_cut_or_padded_one_is_refused() {
        let port = locator(Fabric::RoceV2, "2001:db8::7", 64);
        let address =
            Address { service: Service::Dc, port, number: 77, key: 9, packet_size: 8192, window: 64 };
        let mut bytes = Vec::new();
        address.write(&mut bytes);
        assert_eq!(Address::parse(&bytes), Some(address));
        assert!((0..bytes.len()).all(|length| Address::parse(&bytes[..length]).is_none()));
        bytes.push(0);
        assert_eq!(Address::parse(&bytes), None);
    }
}
