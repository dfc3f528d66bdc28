//! What a section's filters ask about the machine. Nothing is read until one does.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    CpuVendor,
    CpuModel,
    ProductName,
}

impl Property {
    pub const NAMES: [(&str, Self); 3] =
        [("CPU vendor", Self::CpuVendor), ("CPU model", Self::CpuModel), ("Product name", Self::ProductName)];

    pub(super) fn named(key: &str) -> Option<Self> {
        let key = key.split(|c: char| c == '_' || c.is_whitespace()).filter(|word| !word.is_empty());
        let key = key.collect::<Vec<_>>().join(" ");
        Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&key)).map(|&(_, property)| property)
    }

    /// The names that this machine answers to: the short one that site files use, then the maker's own.
    pub fn values(self) -> Vec<String> {
        static CPU: LazyLock<Cpu> = LazyLock::new(Cpu::read);
        let values = match self {
            Self::CpuVendor => [CPU.vendor(), CPU.field("vendor_id")].map(String::from).to_vec(),
            Self::CpuModel => [CPU.model(), CPU.field("model name")].map(String::from).to_vec(),
            Self::ProductName => fs::read_to_string("/sys/class/dmi/id/product_name").into_iter().collect(),
        };
        values.iter().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()).collect()
    }

    pub(super) fn matches(self, glob: &str) -> bool {
        self.values().iter().any(|value| glob_matches(glob, value))
    }
}

pub(super) fn glob_matches(glob: &str, text: &str) -> bool {
    let (Ok(glob), Ok(text)) = (CString::new(glob), CString::new(text)) else { return false };
    // SAFETY: both strings end with NUL and outlive the call.
    unsafe { libc::fnmatch(glob.as_ptr(), text.as_ptr(), libc::FNM_CASEFOLD) == 0 }
}

/// The first processor's lines in `/proc/cpuinfo`.
struct Cpu(Vec<String>);

impl Cpu {
    fn read() -> Self {
        let lines = File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
        Self(lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect())
    }

    fn field(&self, name: &str) -> &str {
        let mut fields = self.0.iter().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
    }

    /// Arm's implementer and part numbers.
    fn arm_core(&self) -> (&str, &str) {
        (self.field("CPU implementer"), self.field("CPU part"))
    }

    fn vendor(&self) -> &'static str {
        match (self.field("vendor_id"), self.arm_core()) {
            ("GenuineIntel", _) => "Intel",
            ("AuthenticAMD", _) => "AMD",
            ("CentaurHauls" | "Shanghai", _) => "Zhaoxin",
            (_, ("0x46", _)) => "Fujitsu ARM",
            (_, ("0x41", "0xd4f") | ("0x4e", _)) => "Nvidia",
            _ if cfg!(target_arch = "aarch64") => "Generic ARM",
            _ if cfg!(target_arch = "powerpc64") => "Generic PPC",
            _ => "unknown",
        }
    }

    fn model(&self) -> &'static str {
        let number = |name| self.field(name).parse().unwrap_or(0u32);
        match (self.vendor(), number("cpu family"), number("model")) {
            ("Intel", 6, 0x1a | 0x1e | 0x1f | 0x2e) => "Nehalem",
            ("Intel", 6, 0x25 | 0x2c | 0x2f) => "Westmere",
            ("Intel", 6, 0x2a | 0x2d) => "SandyBridge",
            ("Intel", 6, 0x3a | 0x3e) => "IvyBridge",
            ("Intel", 6, 0x3c | 0x3f | 0x45 | 0x46) => "Haswell",
            ("Intel", 6, 0x3d | 0x47 | 0x4f | 0x56) => "Broadwell",
            ("Intel", 6, 0x4e | 0x55 | 0x5e) => "Skylake",
            ("Intel", 6, 0x6a | 0x6c | 0x7e) => "Icelake",
            ("Intel", 6, 0x8f) => "Sapphirerapids",
            ("Intel", 6, 0xcf) => "Emeraldrapids",
            ("AMD", 0x17, 0x00..=0x2f) => "Naples",
            ("AMD", 0x17, 0x30..=0x3f) => "Rome",
            ("AMD", 0x19, 0x00..=0x0f) => "Milan",
            ("AMD", 0x19, 0x10..=0x1f | 0xa0..=0xaf) => "Genoa",
            ("AMD", 0x1a, 0x00..=0x1f) => "Turin",
            _ => match self.arm_core() {
                ("0x41", "0xd4f") => "Grace",
                ("0x46", "0x001") => "FUJITSU-A64FX",
                _ if cfg!(target_arch = "aarch64") => "ARM 64-bit",
                _ => "unknown",
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_have_the_names_that_site_files_use() {
        for (lines, vendor, model) in [
            ("vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 1\nmodel name\t: EPYC", "AMD", "Milan"),
            ("vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 85", "Intel", "Skylake"),
            ("CPU implementer\t: 0x41\nCPU part\t: 0xd4f", "Nvidia", "Grace"),
        ] {
            let cpu = Cpu(lines.lines().map(String::from).collect());
            assert_eq!((cpu.vendor(), cpu.model()), (vendor, model));
        }
    }

    #[test]
    fn globs_ignore_case_and_match_the_whole_name() {
        assert!(glob_matches("*epyc 7?63*", "AMD EPYC 7763 64-Core"));
        assert!(!glob_matches("EPYC", "AMD EPYC"));
    }
}
