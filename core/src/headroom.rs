//! How much more memory this process can take before something kills it or refuses.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The application keeps an eighth of each limit, up to this much.
const LARGEST_RESERVE: u64 = 1 << 30;

/// The files of a memory cgroup: its folder's root, its limit, its use, and the prefix of its counters.
const CGROUPS: [[&str; 4]; 2] = [
    ["sys/fs/cgroup", "memory.max", "memory.current", ""],
    ["sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Headroom {
    /// What is left when the application's reserve is taken off.
    pub bytes: u64,
    /// The tightest limit.
    pub limit: &'static str,
}

impl Headroom {
    fn under(limit: &'static str, size: u64, used: u64) -> Self {
        Self { bytes: size.saturating_sub(used).saturating_sub(LARGEST_RESERVE.min(size / 8)), limit }
    }

    pub fn now() -> Self {
        let own = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
        Self::read(Path::new("/"), own)
    }

    /// `own` has the process's limits on its address space and its data.
    fn read(root: &Path, own: [Option<u64>; 2]) -> Self {
        let text = |file: &str| fs::read_to_string(root.join(file)).unwrap_or_default();
        let (machine, status) = (text("proc/meminfo"), text("proc/self/status"));
        let bytes = |text: &str, name| Some(number(text, name)? << 10);
        let of_machine = || {
            let free = bytes(&machine, "MemAvailable:")? + bytes(&machine, "SwapFree:")?;
            let size = bytes(&machine, "MemTotal:")? + bytes(&machine, "SwapTotal:")?;
            Some(Self::under("the machine's memory", size, size.saturating_sub(free)))
        };
        let of_commitments = || {
            let size = bytes(&machine, "CommitLimit:")
                .filter(|_| text("proc/sys/vm/overcommit_memory").trim() == "2")?;
            Some(Self::under("the machine's commit limit", size, bytes(&machine, "Committed_AS:")?))
        };
        let of_process = own.into_iter().zip([("ulimit -v", "VmSize:"), ("ulimit -d", "VmData:")]);
        let of_process = of_process
            .filter_map(|(size, (limit, name))| Some(Self::under(limit, size?, bytes(&status, name)?)));
        let memberships = text("proc/self/cgroup");
        let of_cgroups = memberships.lines().flat_map(|line| cgroups(root, line));
        let all = of_process.chain(of_machine()).chain(of_commitments()).chain(of_cgroups);
        all.min().unwrap_or(Self { bytes: u64::MAX, limit: "nothing" })
    }
}

fn number(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// For a line of `/proc/self/cgroup`: that cgroup and those above it. A container may see only the last few.
fn cgroups(root: &Path, line: &str) -> Vec<Headroom> {
    let ([mount, limit, usage, prefix], path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => (CGROUPS[0], path),
        [_, controllers, path] if controllers.split(',').any(|name| name == "memory") => (CGROUPS[1], path),
        _ => return Vec::new(),
    };
    let of_folder = |path: &Path| {
        let text = |file| fs::read_to_string(root.join(mount).join(path).join(file)).ok();
        let (size, used, counters) =
            (number(&text(limit)?, "")?, number(&text(usage)?, "")?, text("memory.stat")?);
        let cache =
            ["active_file ", "inactive_file "].map(|name| number(&counters, &format!("{prefix}{name}")));
        let used = used.saturating_sub(cache.into_iter().flatten().sum());
        Some(Headroom::under("the cgroup's limit", size, used))
    };
    Path::new(path.trim_start_matches('/')).ancestors().filter_map(of_folder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn headroom(files: &[(&str, String)], own: [Option<u64>; 2]) -> (u64, &'static str) {
        let root = tempfile::tempdir().unwrap();
        let machine = "MemTotal: 16777216 kB\nMemFree: 4 kB\nMemAvailable: 8388608 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n";
        let common =
            [("proc/meminfo", machine.into()), ("proc/self/status", "VmSize:\t  102400 kB\n".into())];
        for (name, text) in common.iter().chain(files) {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        let found = Headroom::read(root.path(), own);
        (found.bytes / MIB, found.limit)
    }

    #[test]
    fn the_tightest_limit_counts_less_the_reserve() {
        assert_eq!(headroom(&[], [None; 2]), (7168, "the machine's memory"));
        assert_eq!(headroom(&[], [Some(800 * MIB), None]), (600, "ulimit -v"));
        assert_eq!(headroom(&[], [Some(50 * MIB), None]), (0, "ulimit -v"));
    }

    #[test]
    fn a_parent_cgroup_limits_too_and_its_cache_is_free() {
        let size = |mebibytes: u64| format!("{}\n", mebibytes * MIB);
        let second = [
            ("proc/self/cgroup", "0::/job/step\n".into()),
            ("sys/fs/cgroup/job/step/memory.max", "max\n".into()),
            ("sys/fs/cgroup/job/memory.max", size(1600)),
            ("sys/fs/cgroup/job/memory.current", size(1500)),
            (
                "sys/fs/cgroup/job/memory.stat",
                format!("anon 1\ninactive_file {}active_file {}", size(600), size(100)),
            ),
        ];
        assert_eq!(headroom(&second, [None; 2]), (600, "the cgroup's limit"));
        let first_in_a_container = [
            ("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/1f\n0::/\n".into()),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", size(800)),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", size(500)),
            (
                "sys/fs/cgroup/memory/memory.stat",
                format!("inactive_file 0\ntotal_inactive_file {}", size(100)),
            ),
        ];
        assert_eq!(headroom(&first_in_a_container, [None; 2]), (300, "the cgroup's limit"));
    }
}
