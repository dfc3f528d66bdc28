//! Where a worker accepts TCP connections.

use std::net::{IpAddr, Ipv6Addr};

use bytes::{Buf, BufMut};
use ucx_plugin_api::MAX_ADDRESS;

use super::proof::Key;
use super::reactor::TaskId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TcpAddress {
    /// Names the worker's network namespace among all.
    pub host: u64,
    pub key: Key,
    pub port: u16,
    pub connection: Option<OpenConnection>,
    /// The likeliest to be of use come first.
    pub ips: Vec<IpAddr>,
}

/// The connection by which a client has reached the worker's listener. It is a path too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct OpenConnection {
    pub task: TaskId,
    pub local: IpAddr,
    pub remote: IpAddr,
}

/// What the first IP address is told apart from.
const ORIGIN: [u8; 16] = Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0, 0).octets();

fn octets(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

fn ip(octets: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(octets).to_canonical()
}

impl TcpAddress {
    /// Also returns how many of the IP addresses had room.
    ///
    /// Each is given by the run of bytes in which it differs from the one before, after a byte that places the
    /// run. A host's addresses are much alike, so most take two or three bytes.
    pub fn encode(&self) -> (Vec<u8>, usize) {
        let mut bytes = borsh::to_vec(&(self.host, self.key, self.port, self.connection)).unwrap_or_default();
        let mut previous = ORIGIN;
        for (count, next) in self.ips.iter().copied().map(octets).enumerate() {
            let differs = |&at: &usize| next[at] != previous[at];
            let (first, last) = ((0..16).find(differs).unwrap_or(0), (0..16).rfind(differs).unwrap_or(0));
            if bytes.len() + 2 + last - first > MAX_ADDRESS {
                return (bytes, count);
            }
            bytes.put_u8((first << 4 | last) as u8);
            bytes.put_slice(&next[first..=last]);
            previous = next;
        }
        (bytes, self.ips.len())
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let (host, key, port, connection) = borsh::BorshDeserialize::deserialize(&mut bytes).ok()?;
        let (mut ips, mut current) = (Vec::new(), ORIGIN);
        while let Ok(place) = bytes.try_get_u8() {
            let run = current.get_mut(usize::from(place >> 4)..=usize::from(place & 15))?;
            bytes.try_copy_to_slice(run).ok()?;
            ips.push(ip(current));
        }
        Some(Self { host, key, port, connection, ips })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(ips: Vec<IpAddr>) -> TcpAddress {
        TcpAddress { host: 1, key: Key([2; 16]), port: 3, connection: None, ips }
    }

    #[test]
    fn any_addresses_come_back_in_order_as_far_as_they_had_room() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut any_ip = || match random.u8(..4) {
                0 => ip(random.u128(..).to_be_bytes()),
                1 => IpAddr::from(random.u32(..).to_be_bytes()),
                _ => IpAddr::from([10, random.u8(..2), random.u8(..2), 1]),
            };
            let mut address = with((0..seed).map(|_| any_ip()).collect());
            address.connection =
                (seed % 2 == 0).then(|| OpenConnection { task: seed, local: any_ip(), remote: any_ip() });
            let (bytes, count) = address.encode();
            assert!(bytes.len() <= MAX_ADDRESS && count >= address.ips.len().min(40), "seed {seed}");
            address.ips.truncate(count);
            assert_eq!(TcpAddress::decode(&bytes), Some(address), "seed {seed}");

            let noise: Vec<u8> = (0..seed).map(|_| random.u8(..)).collect();
            TcpAddress::decode(&noise);
        }
    }

    #[test]
    fn a_host_with_a_subnet_for_each_of_250_containers_is_named_in_full() {
        let (bytes, count) = with((0..250).map(|pod| [172, 20, pod, 1].into()).collect()).encode();
        assert!(count == 250 && bytes.len() < 540, "{count} in {} bytes", bytes.len());
    }
}
