//! Endpoints.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use libc::FILE;
use ucx_abi::*;
use ucx_core::Result;
use ucx_core::raw::{Client, DeviceInfo, EndpointId, EndpointInfo};
use ucx_plugin_api::{fail, log};

use super::operation::{Options, operation};
use super::worker::{Held, State, Worker, unpack_address};
use super::{listener, present, required, socket_address, socket_storage};
use crate::ffi::{fixed_text, print, report, text};
use crate::{answer, field};

pub struct Endpoint {
    worker: *const Worker,
    pub id: EndpointId,
    /// Also the argument of the error handler.
    pub user_data: Cell<*mut c_void>,
    on_failure: Cell<ucp_err_handler_cb_t>,
    name: RefCell<Option<String>>,
}

impl Endpoint {
    #[inline(always)]
    pub unsafe fn of<'a>(handle: ucp_ep_h) -> &'a Self {
        // SAFETY: the API's contract.
        unsafe { &*handle.cast() }
    }

    pub fn handle(&self) -> ucp_ep_h {
        ptr::from_ref(self).cast_mut().cast()
    }

    #[inline(always)]
    pub fn worker<'a>(&self) -> &'a Worker {
        // SAFETY: the worker owns the endpoint, and is not destroyed during a call on it.
        unsafe { &*self.worker }
    }

    /// Takes the parameters that can change later.
    pub unsafe fn configure(&self, params: *const ucp_ep_params_t) {
        // SAFETY: the API's contract.
        unsafe {
            if let Some(handler) = field!(params, UCP_EP_PARAM_FIELD_ERR_HANDLER, err_handler) {
                self.on_failure.set(handler.cb);
                self.user_data.set(handler.arg);
            }
            self.user_data
                .set(field!(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data).unwrap_or(self.user_data.get()));
            if let Some(name) = field!(params, UCP_EP_PARAM_FIELD_NAME, name).and_then(|name| text(name)) {
                self.name.replace(Some(name.into()));
            }
        }
    }

    fn name(&self) -> String {
        self.name.borrow().clone().unwrap_or_else(|| format!("{self:p}"))
    }

    fn describe(&self) -> Result<EndpointInfo> {
        self.worker().hold().with(|state| state.core.describe(self.id)).ok_or(Status::NOT_CONNECTED.into())
    }
}

pub unsafe fn worker_of(ep: ucp_ep_h) -> ucp_worker_h {
    // SAFETY: the API's contract.
    unsafe { Endpoint::of(ep) }.worker.cast_mut().cast()
}

impl State {
    /// The one handle of an endpoint, which may first have been given out to reply on.
    pub fn endpoint(&mut self, worker: &Worker, id: EndpointId) -> &Endpoint {
        self.endpoints.entry(id).or_insert_with(|| {
            Rc::new(Endpoint {
                worker,
                id,
                user_data: Cell::default(),
                on_failure: Cell::new(None),
                name: RefCell::default(),
            })
        })
    }

    /// A string that lasts as long as the worker.
    fn lasting(&mut self, name: &str) -> *const c_char {
        let name = CString::new(name).unwrap_or_default();
        self.names.insert(name.clone());
        self.names.get(&name).map_or(ptr::null(), |kept| kept.as_ptr())
    }
}

impl Held<'_> {
    pub fn deliver_failure(&self, id: EndpointId, status: Status, is_orderly: bool) {
        let Some(endpoint) = self.with(|state| state.endpoints.get(&id).cloned()) else { return };
        match endpoint.on_failure.get() {
            // SAFETY: the application gave the handler and its argument.
            Some(handler) => unsafe { handler(endpoint.user_data.get(), endpoint.handle(), status) },
            None if is_orderly => {}
            None => {
                log!(Error, "the endpoint {} has failed, and has no error handler: {status}", endpoint.name())
            }
        }
    }
}

unsafe fn connect(held: &Held<'_>, params: *const ucp_ep_params_t) -> Result<EndpointId> {
    // SAFETY: the API's contract.
    unsafe {
        let flags = field!(params, UCP_EP_PARAM_FIELD_FLAGS, flags).unwrap_or(0);
        if flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER != 0
            && let Some(server) = field!(params, UCP_EP_PARAM_FIELD_SOCK_ADDR, sockaddr)
        {
            let from = field!(params, UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR, local_sockaddr);
            let client = Client {
                server: socket_address(server)?,
                from: from.map(|from| socket_address(from)).transpose()?,
                id: (flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID != 0).then_some(held.worker.client_id),
            };
            held.with(|state| state.core.connect_to_listener(client))
        } else if let Some(request) = field!(params, UCP_EP_PARAM_FIELD_CONN_REQUEST, conn_request) {
            listener::accept(held, request)
        } else if let Some(address) = field!(params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, address) {
            let address = unpack_address(address)?;
            held.with(|state| state.core.connect(address, flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK != 0))
        } else {
            fail!(
                INVALID_PARAM,
                "ucp_ep_create needs a worker's address, a connection request, or a socket address with \
                 UCP_EP_PARAMS_FLAGS_CLIENT_SERVER"
            )
        }
    }
}

/// Makes an endpoint. It can be used at once, and connects in the background. Whatever its error mode, a
/// failure of the peer ends its requests.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_create(
    worker: ucp_worker_h,
    params: *const ucp_ep_params_t,
    ep: *mut ucp_ep_h,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let held = required::<Worker>(worker, "worker")?.hold();
        present(params, "struct of parameters").and(present(ep, "place for the endpoint"))?;
        let id = connect(&held, params)?;
        held.with(|state| {
            let mode = field!(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode);
            if mode == Some(UCP_ERR_HANDLING_MODE_FAILOVER) {
                state.core.enable_failover(id);
            }
            if let Some(UCP_ERR_HANDLING_MODE_PEER | UCP_ERR_HANDLING_MODE_FAILOVER) = mode {
                state.core.watch(id);
                state.start_heartbeat();
                held.worker.handles_errors.store(true, Relaxed);
                let is_by_address = (*params).field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS != 0;
                held.worker.handles_errors_by_address.fetch_or(is_by_address, Relaxed);
            }
            let endpoint = state.endpoint(held.worker, id);
            endpoint.configure(params);
            ep.write(endpoint.handle());
        });
        Ok(())
    })
}

/// Closes an endpoint, and ends once what it has sent has left. `UCP_EP_CLOSE_FLAG_FORCE` cancels that
/// instead. The handle is gone when the call returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_close_nbx(
    ep: ucp_ep_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the API's contract.
    operation(|| unsafe {
        let endpoint = ep.cast::<Endpoint>().as_ref().ok_or(Status::INVALID_PARAM)?;
        let (held, id, options) = (endpoint.worker().hold(), endpoint.id, Options::new(param));
        let is_forced = options.flag(UCP_EP_CLOSE_FLAG_FORCE);
        if is_forced {
            held.reporting_at_once(|state| state.core.close_by_force(id));
        }
        held.start_plain(options, |state, completion| {
            state.endpoints.remove(&id);
            if is_forced {
                state.core.complete(completion, Status::OK, 0)
            } else {
                state.core.close(id, completion)
            }
        })
    })
}

unsafe fn list_transports(endpoint: &Endpoint, room: &mut ucp_transports_t) -> Result<()> {
    let devices: Vec<DeviceInfo> = endpoint.describe()?.devices;
    room.num_entries = room.num_entries.min(devices.len() as u32);
    for (index, device) in devices.iter().take(room.num_entries as usize).enumerate() {
        let [transport_name, device_name] = [&device.transport, &device.name]
            .map(|name| endpoint.worker().hold().with(|state| state.lasting(name)));
        let entry = ucp_transport_entry_t { transport_name, device_name };
        // SAFETY: the caller has room for this many entries of its own size.
        unsafe {
            let place = room.entries.byte_add(index * room.entry_size).cast::<u8>();
            place.copy_from_nonoverlapping(
                ptr::from_ref(&entry).cast(),
                room.entry_size.min(size_of_val(&entry)),
            );
        }
    }
    Ok(())
}

/// Fills the fields of `attr` that its mask names. Socket addresses give `UCS_ERR_NOT_CONNECTED` unless the
/// endpoint is connected through a listener.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_query(ep: ucp_ep_h, attr: *mut ucp_ep_attr_t) -> Status {
    let mut status = Status::OK;
    // SAFETY: the API's contract.
    let checked = report(|| unsafe {
        let endpoint: &Endpoint = required(ep, "endpoint")?;
        present(attr, "place for the attributes")?;
        let held = endpoint.worker().hold();
        answer!(attr, UCP_EP_ATTR_FIELD_NAME, name = fixed_text(&endpoint.name()));
        answer!(attr, UCP_EP_ATTR_FIELD_USER_DATA, user_data = endpoint.user_data.get());
        if (*attr).field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS != 0 {
            list_transports(endpoint, &mut (*attr).transports)?;
        }
        if let Some((local, remote)) = held.with(|state| state.core.socket_addresses(endpoint.id)) {
            answer!(attr, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR, local_sockaddr = socket_storage(local));
            answer!(attr, UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR, remote_sockaddr = socket_storage(remote));
        } else if (*attr).field_mask & (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)
            != 0
        {
            // An answer, and nothing to log.
            status = Status::NOT_CONNECTED;
        }
        Ok(())
    });
    checked.check().and(status.check()).into()
}

/// Estimates how long a message of some size takes to arrive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_evaluate_perf(
    ep: ucp_ep_h,
    param: *const ucp_ep_evaluate_perf_param_t,
    attr: *mut ucp_ep_evaluate_perf_attr_t,
) -> Status {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let endpoint: &Endpoint = required(ep, "endpoint")?;
        present(param, "struct of parameters").and(present(attr, "place for the attributes"))?;
        let Some(size) = field!(param, UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, message_size) else {
            fail!(INVALID_PARAM, "ucp_ep_evaluate_perf needs UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE");
        };
        answer!(
            attr,
            UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME,
            estimated_time = endpoint.describe()?.estimate(size)
        );
        Ok(())
    })
}

/// Describes the endpoint's transports and protocols.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_print_info(ep: ucp_ep_h, stream: *mut FILE) {
    // SAFETY: the API's contract.
    report(|| unsafe {
        let endpoint: &Endpoint = required(ep, "endpoint")?;
        let _held = endpoint.worker().hold();
        let lines: String =
            endpoint.describe()?.to_string().lines().map(|line| format!("#   {line}\n")).collect();
        print(stream, format_args!("#\n# UCP endpoint {}\n#\n{lines}#\n", endpoint.name()));
        Ok(())
    });
}
