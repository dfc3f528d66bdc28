fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(linked_plugins)");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libucp.so.0");
    // The service thread, thread-local destructors and plugins point into the library, so `dlclose` must
    // leave it mapped.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // UCC's tl/ucp calls `pow` without naming libm, as the C original brings that in.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--push-state,--no-as-needed,-lm,--pop-state");
}
