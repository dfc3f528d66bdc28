//! Components, memory domains and interfaces. Every handle points into one list that is made on first use
//! and never freed, so the calls that release a handle have nothing to do.

use std::ffi::{c_char, c_uint, c_void};
use std::ptr;
use std::sync::LazyLock;

use ucx_abi::*;
use ucx_core::Result;
use ucx_core::config::Config;
use ucx_core::raw::{Context, ContextOptions};
use ucx_plugin_api::{DeviceInfo, Scope, fail};

use super::empty_handle;
use crate::ffi::{fixed_text, report, text};
use crate::{answer, field};

/// What the handles of a component and of its memory domain point to.
struct Component {
    name: String,
    interfaces: Vec<Interface>,
    resources: Vec<uct_tl_resource_desc_t>,
}

impl Component {
    /// # Safety
    /// `handle` came from `uct_query_components` or `uct_md_open`.
    unsafe fn of<T>(handle: *mut T) -> &'static Self {
        // SAFETY: both give out pointers into the list.
        unsafe { &*handle.cast() }
    }
}

/// The caller's inline functions call through the table at the start of an interface.
#[repr(C)]
struct Interface {
    operations: [extern "C" fn() -> Status; 64],
    device: DeviceInfo,
}

/// Nothing is ever written through a handle.
fn handle<T, Opaque>(object: &'static T) -> *mut Opaque {
    ptr::from_ref(object).cast_mut().cast()
}

static COMPONENTS: LazyLock<Result<Vec<&'static Component>>> = LazyLock::new(|| {
    let mut components: Vec<Component> = Vec::new();
    for device in devices()? {
        let index = components.iter().position(|known| known.name == device.transport).unwrap_or_else(|| {
            components.push(Component {
                name: device.transport.clone(),
                interfaces: vec![],
                resources: vec![],
            });
            components.len() - 1
        });
        components[index].resources.push(uct_tl_resource_desc_t {
            tl_name: fixed_text(&device.transport),
            dev_name: fixed_text(&device.name),
            dev_type: match device.traits.scope {
                Scope::Worker => UCT_DEVICE_TYPE_SELF,
                Scope::Host => UCT_DEVICE_TYPE_SHM,
                Scope::Network => UCT_DEVICE_TYPE_NET,
            },
            sys_device: UCS_SYS_DEVICE_ID_UNKNOWN,
        });
        components[index].interfaces.push(Interface { operations: [unsupported; 64], device });
    }
    Ok(components.leak().iter().collect())
});

fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(Context::new(&Config::load()?, ContextOptions::default())?.devices().cloned().collect())
}

extern "C" fn unsupported() -> Status {
    Status::UNSUPPORTED
}

/// Lists the transports that have a usable device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_query_components(list: *mut *mut uct_component_h, count: *mut c_uint) -> Status {
    report(|| {
        let components = COMPONENTS.as_ref().map_err(Clone::clone)?;
        // SAFETY: both pointers are writable.
        unsafe {
            (list.write(components.as_ptr().cast_mut().cast()), count.write(components.len() as c_uint))
        };
        Ok(())
    })
}

/// Tells a component's name and its one memory domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_component_query(
    component: uct_component_h,
    attr: *mut uct_component_attr_t,
) -> Status {
    // SAFETY: the handle is ours, and `attr` has the fields that it names, with room for one domain.
    unsafe {
        let name = &Component::of(component).name;
        answer!(attr, UCT_COMPONENT_ATTR_FIELD_NAME, name = fixed_text(name));
        answer!(attr, UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT, md_resource_count = 1);
        answer!(attr, UCT_COMPONENT_ATTR_FIELD_FLAGS, flags = 0);
        if let Some(room) = field!(attr, UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES, md_resources) {
            room.write(uct_md_resource_desc_t { md_name: fixed_text(name) });
        }
    }
    Status::OK
}

/// Gives the settings of a memory domain, of which there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_config_read(
    _component: uct_component_h,
    _prefix: *const c_char,
    _file: *const c_char,
    config: *mut *mut uct_md_config_t,
) -> Status {
    // SAFETY: `config` is writable.
    unsafe { empty_handle(config) }
}

/// Gives the settings of an interface, of which there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_iface_config_read(
    _domain: uct_md_h,
    _transport: *const c_char,
    _prefix: *const c_char,
    _file: *const c_char,
    config: *mut *mut uct_iface_config_t,
) -> Status {
    // SAFETY: `config` is writable.
    unsafe { empty_handle(config) }
}

/// Opens a component's memory domain by its name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_open(
    component: uct_component_h,
    name: *const c_char,
    _config: *const uct_md_config_t,
    domain: *mut uct_md_h,
) -> Status {
    // SAFETY: the handle is ours, `name` is a string, and `domain` is writable.
    report(|| unsafe {
        let (component, name) = (Component::of(component), text(name).unwrap_or_default());
        if name != component.name {
            fail!(NO_DEVICE, "the component {} has no memory domain {name:?}", component.name);
        }
        domain.write(handle(component));
        Ok(())
    })
}

/// Tells that a memory domain neither allocates nor registers memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query(domain: uct_md_h, attr: *mut uct_md_attr_t) -> Status {
    // SAFETY: the handle is ours, `attr` is writable, and zero is a value of each field.
    unsafe {
        attr.write_bytes(0, 1);
        (*attr).component_name = fixed_text(&Component::of(domain).name);
        (*attr).local_cpus.ucs_bits.fill(!0);
    }
    Status::OK
}

/// Lists the devices of a memory domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query_tl_resources(
    domain: uct_md_h,
    list: *mut *mut uct_tl_resource_desc_t,
    count: *mut c_uint,
) -> Status {
    // SAFETY: the handle is ours, and both pointers are writable.
    unsafe {
        let resources = &Component::of(domain).resources;
        list.write(resources.as_ptr().cast_mut());
        count.write(resources.len() as c_uint);
    }
    Status::OK
}

/// Gives a worker that never has anything to progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_create(
    _background: *mut ucs_async_context_t,
    _threads: ucs_thread_mode_t,
    worker: *mut uct_worker_h,
) -> Status {
    /// The caller's inline progress walks a list of callbacks here, up to the first null one.
    static NO_CALLBACKS: [usize; 17] = [0; 17];
    // SAFETY: `worker` is writable.
    unsafe { worker.write(handle(&NO_CALLBACKS)) };
    Status::OK
}

/// Opens a device for `uct_iface_query`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_open(
    domain: uct_md_h,
    _worker: uct_worker_h,
    params: *const uct_iface_params_t,
    _config: *const uct_iface_config_t,
    interface: *mut uct_iface_h,
) -> Status {
    // SAFETY: the handle is ours, `params` has the fields that it names, and `interface` is writable.
    report(|| unsafe {
        let (domain, mode) = (Component::of(domain), field!(params, UCT_IFACE_PARAM_FIELD_DEVICE, mode));
        let Some(name) = mode.and_then(|mode| text(mode.device.dev_name)) else {
            fail!(INVALID_PARAM, "uct_iface_open needs UCT_IFACE_PARAM_FIELD_DEVICE");
        };
        match domain.interfaces.iter().find(|known| known.device.name == name) {
            Some(found) => interface.write(handle(found)),
            None => fail!(NO_DEVICE, "the transport {} has no device {name:?}", domain.name),
        }
        Ok(())
    })
}

/// Tells a device's latency and bandwidth, and that the interface offers no operation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_query(interface: uct_iface_h, attr: *mut uct_iface_attr_t) -> Status {
    // SAFETY: the handle is ours, `attr` is writable, and zero is a value of each field.
    unsafe {
        let traits = (*interface.cast::<Interface>()).device.traits;
        attr.write_bytes(0, 1);
        (*attr).bandwidth.shared = traits.bandwidth as f64;
        (*attr).latency.c = f64::from(traits.latency_ns) * 1e-9;
        (*attr).ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
        (*attr).dev_num_paths = 1;
    }
    Status::OK
}

/// Ends the use of the list of components.
#[unsafe(no_mangle)]
pub extern "C" fn uct_release_component_list(_list: *mut uct_component_h) {}

/// Ends the use of a list of devices.
#[unsafe(no_mangle)]
pub extern "C" fn uct_release_tl_resource_list(_list: *mut uct_tl_resource_desc_t) {}

/// Ends the use of settings.
#[unsafe(no_mangle)]
pub extern "C" fn uct_config_release(_config: *mut c_void) {}

/// Ends the use of a memory domain.
#[unsafe(no_mangle)]
pub extern "C" fn uct_md_close(_domain: uct_md_h) {}

/// Ends the use of a worker.
#[unsafe(no_mangle)]
pub extern "C" fn uct_worker_destroy(_worker: uct_worker_h) {}

/// Ends the use of an interface.
#[unsafe(no_mangle)]
pub extern "C" fn uct_iface_close(_interface: uct_iface_h) {}
