//! The machine's adapters, and what a transport needs to know of one of their ports.

use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io, slice};

use ucx_plugin_api::{Error, Result, fail};

use crate::address::{FULL_MEMBER, Fabric, Locator};
use crate::alarms::Alarms;
use crate::gid::{self, Gid};
use crate::options::{Attempt, Mtu, PortOptions, Reachability};
use crate::routers::Routers;
use crate::verbs::sys::*;
use crate::verbs::{Object, Shared, failure, newer_call};

/// DSCP 26 with ECN: the class that RoCE fabrics are usually set up to keep lossless.
const ROCE_TRAFFIC_CLASS: u8 = 106;

const MOST_READS: c_int = 16;

pub struct Adapter {
    pub name: String,
    context: Shared<ibv_context>,
    pub pd: Shared<ibv_pd>,
    pub limits: ibv_device_attr,
    /// No other driver leaves its kind of transport unspecified.
    pub is_efa: bool,
    pub sysfs: PathBuf,
    alarms: Arc<Alarms>,
}

/// Before Linux 5.12, a fork can leave the parent with copies of the pages that the device goes on using.
pub fn protect_from_fork(wish: Attempt) -> Result<()> {
    // SAFETY: the symbol, which came with rdma-core 35, is a function of this type.
    let query = unsafe { newer_call::<extern "C" fn() -> u32>(c"ibv_is_fork_initialized") };
    let unneeded = query.is_some_and(|query| query() == IBV_FORK_UNNEEDED);
    if wish != Attempt::No && !unneeded && ibv_fork_init() != 0 && wish == Attempt::Yes {
        fail!(
            IO_ERROR,
            "cannot protect RDMA memory from fork, as some is registered already; set RDMAV_FORK_SAFE=1"
        );
    }
    Ok(())
}

impl Adapter {
    /// Opens each adapter that is `wanted`.
    pub fn open_all(wanted: impl Fn(&ibv_device) -> bool) -> Vec<Result<Self>> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices, which are valid until it is freed.
        unsafe {
            let list = ibv_get_device_list(&mut count);
            if list.is_null() {
                return Vec::new();
            }
            let devices =
                slice::from_raw_parts(list, count as usize).iter().filter(|&&device| wanted(&*device));
            let adapters = devices.map(|&device| Self::open(device)).collect();
            ibv_free_device_list(list);
            adapters
        }
    }

    /// # Safety
    /// `device` is in a list that has not been freed.
    unsafe fn open(device: *mut ibv_device) -> Result<Self> {
        // SAFETY: as the caller promises.
        let name = &*unsafe { CStr::from_ptr((*device).name.as_ptr()) }.to_string_lossy();
        let mut limits = ibv_device_attr::default();
        // SAFETY: as the caller promises.
        let transport = unsafe { (*device).transport_type };
        let is_efa = transport == IBV_TRANSPORT_UNSPECIFIED;
        // SAFETY: as the caller promises. The context that results stands on its own.
        let (context, sysfs) = unsafe {
            if transport != IBV_TRANSPORT_IB && !is_efa {
                fail!(NO_DEVICE, "{name} is an iWARP or usNIC device, which is used through tcp");
            }
            let context = Object::adopt(ibv_open_device(device), &format!("open {name}"), [])?;
            check(ibv_query_device(context.raw(), &mut limits), name)?;
            (context, OsStr::from_bytes(CStr::from_ptr((*device).ibdev_path.as_ptr()).to_bytes()).into())
        };
        let (pd, alarms) = (context.protection_domain()?, Arc::new(Alarms::new(name, &context)));
        Ok(Self { name: name.into(), pd, context, limits, is_efa, sysfs, alarms })
    }

    pub fn numa_node(&self) -> i32 {
        self.attribute("device/numa_node").trim().parse().unwrap_or(-1)
    }

    /// Empty if this driver does not have it.
    fn attribute(&self, path: &str) -> String {
        fs::read_to_string(self.sysfs.join(path)).unwrap_or_default()
    }

    pub fn port_name(&self, number: u8) -> String {
        format!("{}:{number}", self.name)
    }

    pub fn port(&self, number: u8, options: &PortOptions) -> Result<Port> {
        let name = self.port_name(number);
        let mut port = ibv_port_attr::default();
        // SAFETY: the context is live, and `port` is at least as large as any version of the structure.
        check(unsafe { ibv_query_port(self.context.raw(), number, &mut port) }, &name)?;
        let is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        if port.state != IBV_PORT_ACTIVE {
            let suspect = if is_ethernet { "its network interface" } else { "the subnet manager" };
            fail!(NO_DEVICE, "port {name} is down; check its cable and {suspect}");
        }
        let length = port.gid_tbl_len as usize;
        let table =
            gid::Table { context: &self.context, sysfs: &self.sysfs, port: number, length, is_ethernet };
        let gid = choose_gid(&table, options, &name)?;
        let (partition_index, partition) =
            self.choose_partition(number, port.pkey_tbl_len, options.partition)?;
        let active_mtu = 256 << (port.active_mtu.clamp(IBV_MTU_256, IBV_MTU_256 + 4) - IBV_MTU_256);
        let reads = self.limits.max_qp_rd_atom.min(self.limits.max_qp_init_rd_atom).clamp(0, MOST_READS);
        let locator = Locator {
            fabric: gid.fabric,
            lid: port.lid,
            gid: gid.value,
            prefix: options.prefix_length(&gid).unwrap_or_else(|| gid::prefix_length(&gid)),
            global: is_ethernet || options.global || port.flags & IBV_QPF_GRH_REQUIRED != 0,
            partition,
            mtu: if options.mtu == Mtu::Active {
                active_mtu
            } else {
                active_mtu.min(128 << options.mtu as u8)
            },
            reads: reads as u8,
        };
        let usual_class = match gid.fabric {
            Fabric::RoceV2 => roce_traffic_class(&self.attribute(&format!("tc/{number}/traffic_class"))),
            Fabric::RoceV1 | Fabric::InfiniBand | Fabric::Efa => 0,
        };
        let rate = self.attribute(&format!("ports/{number}/rate"));
        let route = ibv_ah_attr {
            port_num: number,
            sgid_index: gid.index,
            sl: options.service_level.unwrap_or(0),
            traffic_class: options.traffic_class.unwrap_or(usual_class),
            hop_limit: options.hop_limit,
            ..Default::default()
        };
        let interface = self.attribute(&format!("ports/{number}/gid_attrs/ndevs/{}", gid.index));
        let interface =
            fs::read_to_string(format!("/sys/class/net/{}/ifindex", interface.trim())).unwrap_or_default();
        let interface = interface.trim().parse().ok().filter(|_| options.reachability != Reachability::All);
        Ok(Port {
            name,
            pd: self.pd.clone(),
            number,
            locator,
            partition_index,
            atomics: self.limits.atomic_cap != IBV_ATOMIC_NONE,
            writes: true,
            bandwidth: bandwidth(port.active_width, port.active_speed, &rate),
            max_transfer: port.max_msg_sz.min(1 << 30),
            routers: interface.map(Routers::new),
            alarms: self.alarms.clone(),
            route,
        })
    }

    /// Returns the index and the key.
    fn choose_partition(&self, port: u8, length: u16, wanted: Option<u16>) -> Result<(u16, u16)> {
        let keys = (0..length).filter_map(|index| {
            let mut key = 0;
            // SAFETY: the context is live, and `key` is writable.
            let failed = unsafe { ibv_query_pkey(self.context.raw(), port, index.into(), &mut key) } != 0;
            Some((index, u16::from_be(key))).filter(|(_, key)| !failed && key & !FULL_MEMBER != 0)
        });
        let fits = |key: u16| wanted.is_none_or(|wanted| (key ^ wanted) & !FULL_MEMBER == 0);
        let mut fitting = keys.filter(|&(_, key)| fits(key));
        match (fitting.clone().find(|(_, key)| key & FULL_MEMBER != 0).or_else(|| fitting.next()), wanted) {
            (Some(found), _) => Ok(found),
            (None, Some(key)) => {
                fail!(
                    INVALID_PARAM,
                    "port {} is not in partition {key:#x}; correct UCX_IB_PKEY",
                    self.port_name(port)
                )
            }
            (None, None) => fail!(NO_DEVICE, "port {} is in no partition", self.port_name(port)),
        }
    }
}

fn check(code: c_int, name: &str) -> Result<(), Error> {
    if code == 0 {
        Ok(())
    } else {
        Err(failure(&format!("query {name}"), io::Error::from_raw_os_error(code)))
    }
}

fn choose_gid(table: &gid::Table<'_>, options: &PortOptions, port: &str) -> Result<Gid> {
    let wanted = options.gid_index;
    let found = wanted.map_or_else(|| table.entries(), |index| table.get(index).into_iter().collect());
    let (allowed, others): (Vec<_>, Vec<_>) = found.into_iter().partition(|gid| options.allows(gid));
    if let Some(gid) = gid::best(&allowed) {
        return Ok(gid);
    } else if !others.is_empty() {
        fail!(NO_DEVICE, "UCX_IB_ROCE_SUBNETS or UCX_IB_SUBNET_PREFIX leaves port {port} no address");
    }
    let valid: Vec<_> = table.entries().iter().map(|gid| format!("{} ({})", gid.index, gid.value)).collect();
    match wanted {
        Some(index) if !valid.is_empty() => {
            let valid = valid.join(", ");
            fail!(
                INVALID_PARAM,
                "port {port} has no GID {index}; set UCX_IB_GID_INDEX to auto, or to one of {valid}"
            )
        }
        _ => fail!(NO_DEVICE, "port {port} has no GID; give its network interface an address"),
    }
}

/// The class that the administrator has given the whole port, among the rules that its driver lists.
fn roce_traffic_class(rules: &str) -> u8 {
    let global = rules.lines().find_map(|rule| rule.strip_prefix("Global tclass=")?.trim().parse().ok());
    global.unwrap_or(ROCE_TRAFFIC_CLASS)
}

/// Bytes per second, after line coding, from the codes that a port reports and its rate in words.
fn bandwidth(width: u8, speed: u8, rate: &str) -> u64 {
    const LANES: [u64; 5] = [1, 4, 8, 12, 2];
    const MEGABITS: [u64; 8] = [2_000, 4_000, 8_000, 10_000, 13_636, 25_000, 50_000, 100_000];
    let lanes = LANES.get(width.trailing_zeros() as usize).unwrap_or(&1);
    // XDR does not fit the field, so the kernel puts NDR there.
    let coded = MEGABITS.get(speed.trailing_zeros() as usize).filter(|_| !rate.contains("XDR"));
    lanes * coded.unwrap_or(&200_000) * 125_000
}

/// A port that is up, with the GID and the partition that a transport uses on it.
pub struct Port {
    pub name: String,
    pub pd: Shared<ibv_pd>,
    pub number: u8,
    pub locator: Locator,
    pub partition_index: u16,
    pub atomics: bool,
    /// Whether peers can write to its memory.
    pub writes: bool,
    pub bandwidth: u64,
    pub max_transfer: u32,
    /// `None` if every other subnet is worth trying.
    routers: Option<Routers>,
    pub(crate) alarms: Arc<Alarms>,
    route: ibv_ah_attr,
}

impl Port {
    /// For a peer on another subnet.
    pub fn is_routed_to(&self, peer: &Locator) -> bool {
        self.routers.as_ref().is_none_or(|routers| routers.lead(&self.locator, peer))
    }

    pub fn route(&self, peer: &Locator) -> ibv_ah_attr {
        let is_global = (self.locator.global || peer.global).into();
        ibv_ah_attr { dlid: peer.lid, dgid: peer.gid.octets(), is_global, ..self.route }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn bandwidth_follows_width_and_speed() {
        let gigabits = |width, speed| super::bandwidth(width, speed, "") * 8 / 1_000_000_000;
        assert_eq!([gigabits(1, 1), gigabits(2, 32), gigabits(16, 64), gigabits(2, 128)], [2, 100, 100, 400]);
        assert_eq!(super::bandwidth(2, 128, "800 Gb/sec (4X XDR)\n"), 100_000_000_000);
    }

    #[test]
    fn a_ports_own_traffic_class_comes_before_the_usual_one() {
        let rules = ["", "Global tclass=160\n", "Global tclass=-1\n", "dst_ip=10.0.0.1,tclass=8\n"];
        assert_eq!(rules.map(super::roce_traffic_class), [106, 160, 106, 106]);
    }
}
