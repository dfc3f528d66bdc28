//! Owners of verbs objects. Each keeps alive the objects that it was made from.

use std::ffi::{CStr, c_int};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::{Arc, LazyLock};
use std::{io, process};

use ucx_plugin_api::{Error, KeptFromChildren, Result, fail};

use super::sys::*;

pub trait Resource {
    /// # Safety
    /// `raw` is live, nothing depends on it, and it is not used again.
    unsafe fn destroy(raw: *mut Self);

    /// Makes sure that the kernel's object ends with this process, whatever children it has.
    fn keep_from_children(&self) -> Option<KeptFromChildren> {
        None
    }
}

impl Resource for ibv_context {
    unsafe fn destroy(raw: *mut Self) {
        // SAFETY: as the caller promises.
        unsafe { ibv_close_device(raw) };
    }

    fn keep_from_children(&self) -> Option<KeptFromChildren> {
        super::fork::keep_mappings_from_children();
        // SAFETY: the descriptor is open for as long as the context, whose object drops this first.
        Some(unsafe { KeptFromChildren::new(BorrowedFd::borrow_raw(self.cmd_fd)) })
    }
}

macro_rules! resources {
    ($($type:ty => $destroy:ident,)*) => {
        $(impl Resource for $type {
            unsafe fn destroy(raw: *mut Self) {
                // SAFETY: as the caller promises.
                unsafe { $destroy(raw) };
            }
        })*
    };
}

resources! {
    ibv_pd => ibv_dealloc_pd,
    ibv_mr => ibv_dereg_mr,
    ibv_comp_channel => ibv_destroy_comp_channel,
    ibv_cq => ibv_destroy_cq,
    ibv_srq => ibv_destroy_srq,
    ibv_qp => ibv_destroy_qp,
    ibv_ah => ibv_destroy_ah,
}

pub type Parent = Arc<dyn Send + Sync>;
pub type Shared<T> = Arc<Object<T>>;

pub struct Object<T: Resource> {
    raw: NonNull<T>,
    /// A forked child shares the kernel's object with this process, and must not destroy it.
    creator: u32,
    kept: Option<KeptFromChildren>,
    _parents: Vec<Parent>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T: Resource> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T: Resource> Sync for Object<T> {}

impl<T: Resource> Object<T> {
    /// Takes what a verbs call has just returned. If that is null, `errno` says why it could not do `action`.
    ///
    /// # Safety
    /// `raw` is null or a new object, which depends on nothing but `parents`.
    pub unsafe fn adopt<const N: usize>(
        raw: *mut T,
        action: &str,
        parents: [Parent; N],
    ) -> Result<Shared<T>> {
        let raw = NonNull::new(raw).ok_or_else(|| failure(action, io::Error::last_os_error()))?;
        // SAFETY: the object is new, so nothing else uses it.
        let kept = unsafe { raw.as_ref() }.keep_from_children();
        Ok(Arc::new(Self { raw, creator: process::id(), kept, _parents: parents.into() }))
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T: Resource> Drop for Object<T> {
    fn drop(&mut self) {
        if self.creator == process::id() {
            self.kept = None;
            // SAFETY: whatever depends on this object holds it, so there is nothing of the kind left.
            unsafe { T::destroy(self.raw()) }
        }
    }
}

pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// A failed verbs call. Queues and registrations are locked memory, so a lack of memory names that limit.
pub fn failure(action: &str, cause: io::Error) -> Error {
    let lacks_memory = matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    let mut error = Error::os(action, cause);
    if let Some(limit) = locked_memory_limit().filter(|_| lacks_memory) {
        let kib = limit >> 10;
        error.message += &format!("; the locked-memory limit is {kib} KiB: raise it (ulimit -l unlimited)");
    }
    error
}

/// A function that the oldest supported rdma-core lacks, and that therefore cannot be linked against.
///
/// # Safety
/// `F` is the function's pointer type.
pub unsafe fn newer_call<F>(name: &CStr) -> Option<F> {
    // SAFETY: `name` ends with a null, and the caller vouches for the type.
    unsafe {
        NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())).map(|f| std::mem::transmute_copy(&f))
    }
}

impl Object<ibv_context> {
    pub fn protection_domain(self: &Arc<Self>) -> Result<Shared<ibv_pd>> {
        // SAFETY: the context is live, and is the new object's parent.
        unsafe { Object::adopt(ibv_alloc_pd(self.raw()), "make an RDMA protection domain", [self.clone()]) }
    }
}

impl Object<ibv_pd> {
    pub fn context(&self) -> *mut ibv_context {
        // SAFETY: the domain is live, and the field never changes.
        unsafe { (*self.raw()).context }
    }

    /// A channel whose descriptor never blocks.
    pub fn channel(self: &Arc<Self>) -> Result<Shared<ibv_comp_channel>> {
        // SAFETY: the domain keeps its context alive, and the descriptor is the new channel's.
        unsafe {
            let raw = ibv_create_comp_channel(self.context());
            let channel = Object::adopt(raw, "make an RDMA completion channel", [self.clone()])?;
            libc::fcntl((*raw).fd, libc::F_SETFL, libc::O_NONBLOCK);
            Ok(channel)
        }
    }

    /// One that raises no events.
    pub fn polled_completion_queue(self: &Arc<Self>, depth: usize) -> Result<Shared<ibv_cq>> {
        // SAFETY: the domain keeps its context alive, and is the new object's parent.
        unsafe {
            let raw = ibv_create_cq(self.context(), depth as c_int, ptr::null_mut(), ptr::null_mut(), 0);
            Object::adopt(raw, "make an RDMA completion queue", [self.clone()])
        }
    }

    pub fn shared_receive_queue(self: &Arc<Self>, depth: usize) -> Result<Shared<ibv_srq>> {
        let mut attributes = ibv_srq_init_attr { max_wr: depth as u32, max_sge: 1, ..Default::default() };
        // SAFETY: the domain is live, and is the new object's parent.
        unsafe {
            Object::adopt(
                ibv_create_srq(self.raw(), &mut attributes),
                "make an RDMA receive queue",
                [self.clone()],
            )
        }
    }

    pub fn address_handle(
        self: &Arc<Self>,
        mut attributes: ibv_ah_attr,
        action: &str,
    ) -> Result<Shared<ibv_ah>> {
        // SAFETY: the domain is live, and is the new object's parent.
        unsafe { Object::adopt(ibv_create_ah(self.raw(), &mut attributes), action, [self.clone()]) }
    }

    /// # Safety
    /// Until the registration is dropped, the device may touch the range as `access` allows. `owner` is kept
    /// for as long.
    pub unsafe fn register(
        self: &Arc<Self>,
        address: *mut u8,
        length: usize,
        access: u32,
        owner: Option<Parent>,
    ) -> Result<Shared<ibv_mr>> {
        let parents: [Parent; 2] = [self.clone(), owner.unwrap_or_else(|| self.clone())];
        type Register = unsafe extern "C" fn(*mut ibv_pd, *mut u8, usize, u64, u32) -> *mut ibv_mr;
        // SAFETY: that is the function's type.
        static NEWER: LazyLock<Option<Register>> =
            LazyLock::new(|| unsafe { newer_call(c"ibv_reg_mr_iova2") });
        let strict = access & !IBV_ACCESS_RELAXED_ORDERING;
        // SAFETY: the domain is live, and the caller vouches for the range.
        unsafe {
            // Only this call, which came with rdma-core 28, leaves the flag out for a kernel that lacks it.
            let raw = match NEWER.filter(|_| strict != access) {
                Some(register) => register(self.raw(), address, length, address as u64, access),
                None => ibv_reg_mr(self.raw(), address.cast(), length, strict),
            };
            Object::adopt(raw, "register memory with an RDMA device", parents)
        }
    }

    /// Transfers name the first byte by `address`.
    ///
    /// # Safety
    /// As for `register`.
    pub unsafe fn register_dma_buf(
        self: &Arc<Self>,
        (file, offset): (BorrowedFd<'_>, u64),
        address: u64,
        length: usize,
        access: u32,
    ) -> Result<Shared<ibv_mr>> {
        type Register = unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, u32) -> *mut ibv_mr;
        // SAFETY: that is the function's type, the domain is live, and the caller vouches for the range.
        unsafe {
            let Some(register) = newer_call::<Register>(c"ibv_reg_dmabuf_mr") else {
                fail!(UNSUPPORTED, "registering a dma-buf needs rdma-core 34");
            };
            let raw = register(self.raw(), offset, length, address, file.as_raw_fd(), access);
            Object::adopt(raw, "register a dma-buf with an RDMA device", [self.clone()])
        }
    }

    /// Registers new, zeroed pages. Returns their address too.
    pub fn allocate(self: &Arc<Self>, length: usize, access: u32) -> Result<(Shared<ibv_mr>, usize)> {
        let pages = Pages::map(length)?;
        let address = pages.address;
        // SAFETY: the pages are used for nothing else, and last as long as the registration.
        Ok((unsafe { self.register(address as *mut u8, length, access, Some(Arc::new(pages))) }?, address))
    }
}

/// Whole pages, so that protecting them from `fork` takes nothing of the heap from a child.
struct Pages {
    address: usize,
    length: usize,
    creator: u32,
}

impl Pages {
    fn map(length: usize) -> Result<Self> {
        let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping replaces nothing.
        match unsafe { libc::mmap(ptr::null_mut(), length, rights, flags, -1, 0) } {
            libc::MAP_FAILED => Err(Error::os("allocate RDMA buffers", io::Error::last_os_error())),
            address => Ok(Self { address: address as usize, length, creator: process::id() }),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // In a child the range may have been left out, and reused since.
        if self.creator == process::id() {
            // SAFETY: the mapping is ours, and its registration is gone.
            unsafe { libc::munmap(self.address as *mut _, self.length) };
        }
    }
}

impl Object<ibv_mr> {
    /// The local key and the remote key.
    #[inline]
    pub fn keys(&self) -> (u32, u32) {
        // SAFETY: the registration is live, and its keys never change.
        unsafe { ((*self.raw()).lkey, (*self.raw()).rkey) }
    }
}

impl Object<ibv_comp_channel> {
    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).fd) }
    }

    pub fn completion_queue(self: &Arc<Self>, depth: usize) -> Result<Shared<ibv_cq>> {
        // SAFETY: the channel keeps its context alive, and is the new object's parent.
        unsafe {
            let raw = ibv_create_cq((*self.raw()).context, depth as c_int, ptr::null_mut(), self.raw(), 0);
            Object::adopt(raw, "make an RDMA completion queue", [self.clone()])
        }
    }

    /// Takes and acknowledges an event, if there is one.
    pub fn take_event(&self) -> bool {
        let (mut cq, mut user) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and a queue cannot be destroyed before its event is acknowledged.
        unsafe {
            let taken = ibv_get_cq_event(self.raw(), &mut cq, &mut user) == 0;
            if taken {
                ibv_ack_cq_events(cq, 1);
            }
            taken
        }
    }
}

impl Object<ibv_cq> {
    pub fn request_event(&self) {
        // SAFETY: the queue is live, and so is its context, whose table never changes.
        unsafe { (*(*self.raw()).context).req_notify_cq.map(|request| request(self.raw(), 0)) };
    }
}

/// What a queue pair is made from.
pub struct QpPlan<'a> {
    pub kind: u32,
    pub cq: &'a Shared<ibv_cq>,
    pub srq: Option<&'a Shared<ibv_srq>>,
    /// What is asked for. Making the pair changes it to what was granted.
    pub capacity: ibv_qp_cap,
}

impl QpPlan<'_> {
    pub fn attributes(&self) -> ibv_qp_init_attr {
        ibv_qp_init_attr {
            send_cq: self.cq.raw(),
            recv_cq: self.cq.raw(),
            srq: self.srq.map_or(ptr::null_mut(), |srq| srq.raw()),
            cap: self.capacity,
            qp_type: self.kind,
            ..Default::default()
        }
    }

    /// For a kind of pair that only its provider's library can make.
    pub fn driver_attributes(&self, pd: &Shared<ibv_pd>) -> ibv_qp_init_attr_ex {
        let ibv_qp_init_attr { send_cq, recv_cq, srq, cap, .. } = self.attributes();
        let (qp_type, comp_mask) = (IBV_QPT_DRIVER, IBV_QP_INIT_ATTR_PD);
        ibv_qp_init_attr_ex {
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            comp_mask,
            pd: pd.raw(),
            ..Default::default()
        }
    }

    pub fn parents(&self, pd: &Shared<ibv_pd>) -> [Parent; 3] {
        [pd.clone(), self.cq.clone(), self.srq.map_or(pd.clone() as Parent, |srq| srq.clone())]
    }

    pub fn create(&mut self, pd: &Shared<ibv_pd>) -> Result<Shared<ibv_qp>> {
        let (mut attributes, parents) = (self.attributes(), self.parents(pd));
        // SAFETY: all that the attributes point to is among the parents.
        let qp = unsafe {
            Object::adopt(ibv_create_qp(pd.raw(), &mut attributes), "make an RDMA queue pair", parents)
        };
        self.capacity = attributes.cap;
        qp
    }
}

impl Object<ibv_qp> {
    pub fn number(&self) -> u32 {
        // SAFETY: the pair is live.
        unsafe { (*self.raw()).qp_num }
    }

    /// Moves to `state`, and sets the attributes that `mask` names.
    pub fn enter(&self, state: u32, attributes: &ibv_qp_attr, mask: c_int) -> Result<()> {
        let mut attributes = ibv_qp_attr { qp_state: state, ..*attributes };
        // SAFETY: the pair is live, and the attributes hold no pointer.
        match unsafe { ibv_modify_qp(self.raw(), &mut attributes, mask | IBV_QP_STATE) } {
            0 => Ok(()),
            code => Err(failure("connect an RDMA queue pair", io::Error::from_raw_os_error(code))),
        }
    }
}
