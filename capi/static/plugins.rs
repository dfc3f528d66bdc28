//! Registers the plugins of the static library, before `main`.

/// `ucx-static.pc` names this symbol, so that the linker takes this object however the archive is split.
#[unsafe(no_mangle)]
extern "C" fn ucx_link_plugins() {
    ucx_core::register_static_plugins!();
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = ucx_link_plugins;
