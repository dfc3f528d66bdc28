//! Where devices are, from sysfs: how far from the calling thread's cores, and from a GPU.

use std::fs;
use std::path::{Path, PathBuf};

use ucx_plugin_api::PciAddress;

/// The distance from a NUMA node to itself.
pub const LOCAL: u32 = 10;

/// The sysfs that has a device's folder.
fn root(device: &Path) -> Option<&Path> {
    device.ancestors().find(|folder| folder.ends_with("devices"))?.parent()
}

/// A PCI function's folder in the sysfs that has `device`, with no link in the path.
pub fn pci_folder(device: &Path, address: PciAddress) -> Option<PathBuf> {
    root(device)?.join(format!("bus/pci/devices/{address}")).canonicalize().ok()
}

/// Greater for devices that are nearer: how many bridges they have in common, and whether they share a NUMA node.
pub fn closeness(one: &Path, other: &Path) -> (usize, bool) {
    let node =
        |folder: &Path| folder.ancestors().find_map(|it| fs::read_to_string(it.join("numa_node")).ok());
    (one.iter().zip(other).take_while(|(one, other)| one == other).count(), node(one) == node(other))
}

/// Whether the calling thread may run on any core of a list such as `0-15,64-79`.
fn has_own_core(list: &str) -> bool {
    // SAFETY: a set of cores is plain bits, and the call writes no more than the size that it is given.
    let allowed = unsafe {
        let mut allowed: [libc::c_ulong; 128] = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), allowed.as_mut_ptr().cast());
        allowed
    };
    let bits = libc::c_ulong::BITS as usize;
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse::<usize>().ok()?..=last.parse::<usize>().ok()?.min(allowed.len() * bits - 1))
    };
    list.trim()
        .split(',')
        .filter_map(range)
        .flatten()
        .any(|core| allowed[core / bits] >> (core % bits) & 1 != 0)
}

/// For each NUMA node, its distance from the nearest on which the calling thread may run.
#[derive(Default)]
pub struct Distances(Vec<(i32, u32)>);

impl Distances {
    /// `device` is any device's folder.
    pub fn read(device: &Path) -> Self {
        let folder = root(device).unwrap_or("/sys".as_ref()).join("devices/system/node");
        let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok();
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let mut nodes: Vec<_> = entries.filter_map(number).map(|node: i32| (node, u32::MAX)).collect();
        nodes.sort_unstable();
        for (from, _) in nodes.clone() {
            let read =
                |file| fs::read_to_string(folder.join(format!("node{from}/{file}"))).unwrap_or_default();
            if has_own_core(&read("cpulist")) {
                for ((_, nearest), distance) in nodes.iter_mut().zip(read("distance").split_whitespace()) {
                    *nearest = distance.parse().unwrap_or(u32::MAX).min(*nearest);
                }
            }
        }
        Self(nodes)
    }

    /// What is not known counts as near.
    pub fn to(&self, node: i32) -> u32 {
        self.0.iter().find(|known| known.0 == node && known.1 != u32::MAX).map_or(LOCAL, |known| known.1)
    }
}
