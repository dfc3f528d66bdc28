//! Has the test harness count a test as ignored where the machine is too small for it.

fn main() {
    let memory = std::fs::read_to_string("/proc/meminfo").expect("the tests run on Linux");
    let total = memory
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB")?.trim().parse().ok());
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(little_memory)");
    if total.is_some_and(|kibibytes: u64| kibibytes < 15 << 19) {
        println!("cargo::rustc-cfg=little_memory");
    }
}
