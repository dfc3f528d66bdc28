//! The flags of C and C++ compilers, for our own builds and for the exported recipes.

use std::env;

use crate::plan::Plan;
use crate::target::Arch;

/// What Debian, Fedora and SUSE have in common. Some builds read no CPPFLAGS, so the macro is here.
pub const HARDENING: &str =
    "-fstack-protector-strong -Wformat -Wformat-security -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2";
pub const LINK_HARDENING: &str = "-Wl,-z,relro,-z,now";
/// Debug packages are found by build id, and rpmlint wants the System V hash table beside GNU's.
pub const LINK_FLAGS: &str = "-Wl,--build-id=sha1,--hash-style=both";
pub const OPTIMISED: &str = "-O2 -g";

pub fn is_hardened(plan: &Plan) -> bool {
    plan.manifest.build.hardening != Some(false)
}

/// The flags of the variable `name`, or else `usual`, after those that harden. A distribution's own flags
/// are left as they are.
pub fn for_compiler(plan: &Plan, name: &str, usual: &str, is_host: bool) -> String {
    let given = env::var(name).unwrap_or_else(|_| usual.to_owned());
    let fortifies = |flags: &str| flags.contains("_FORTIFY_SOURCE");
    if !is_hardened(plan) || fortifies(&given) {
        return given;
    }
    let mut flags: Vec<_> = HARDENING.split(' ').collect();
    if env::var("CPPFLAGS").is_ok_and(|it| fortifies(&it)) || usual.is_empty() {
        // The macro needs optimisation, of which only `usual` assures us.
        flags.retain(|flag| !fortifies(flag));
    }
    // gcc has these since version 9, which came with glibc 2.29.
    if is_host && crate::host::glibc() >= "2.29".parse().ok() {
        flags.push("-fstack-clash-protection");
        flags.extend(match plan.target.arch {
            Arch::X86_64 => Some("-fcf-protection"),
            Arch::Aarch64 => Some("-mbranch-protection=standard"),
            Arch::Ppc64le | Arch::S390x => None,
        });
    }
    format!("{} {given}", flags.join(" "))
}

pub fn for_linker(plan: &Plan) -> String {
    let hardening = if is_hardened(plan) { LINK_HARDENING } else { "" };
    format!("{hardening} {} {LINK_FLAGS}", env::var("LDFLAGS").unwrap_or_default())
}
