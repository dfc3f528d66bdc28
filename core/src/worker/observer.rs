//! What the profiler and `ucx_vfs` are told of a worker's calls.

use slotmap::SecondaryMap;

use crate::context::Context;
use crate::endpoint::{EndpointId, Io};
use crate::memory::RemoteAccess;
use crate::profile;
use crate::vfs::Folder;

const WORKER_COUNTERS: [&str; 2] = ["receives_posted", "progress_events"];
const ENDPOINT_COUNTERS: [&str; 4] = ["messages_sent", "bytes_sent", "remote_accesses", "remote_bytes"];

pub struct Observer {
    pub is_profiled: bool,
    /// Each with the number of its calls.
    endpoints: SecondaryMap<EndpointId, (Folder, u64)>,
    folder: Option<Folder>,
}

/// A call by the application, with its name in a profile.
#[derive(Clone, Copy)]
pub enum Call {
    Send(&'static str, EndpointId, usize),
    Access(RemoteAccess, EndpointId, usize),
    Receive(&'static str),
    Flush,
    Progress,
    /// One that is not recorded.
    Other,
}

impl Call {
    pub fn name(self) -> &'static str {
        match self {
            Self::Send(name, ..) | Self::Receive(name) => name,
            Self::Access(RemoteAccess::Put, ..) => "put",
            Self::Access(RemoteAccess::Get, ..) => "get",
            Self::Access(RemoteAccess::Atomic(_), ..) => "atomic",
            Self::Flush => "flush",
            Self::Progress => "progress",
            Self::Other => "other",
        }
    }
}

impl Observer {
    pub fn new(context: &Context) -> Option<Box<Self>> {
        let folder = context.folder.as_ref().map(|folder| folder.child("worker", &WORKER_COUNTERS));
        let is_profiled = profile::is_on();
        (is_profiled || folder.is_some())
            .then(|| Box::new(Self { is_profiled, endpoints: SecondaryMap::new(), folder }))
    }

    pub fn endpoint(&mut self, id: EndpointId) -> Option<&mut (Folder, u64)> {
        let worker = self.folder.as_ref()?;
        Some(self.endpoints.entry(id)?.or_insert_with(|| (worker.child("ep", &ENDPOINT_COUNTERS), 0)))
    }

    pub fn forget(&mut self, id: EndpointId) {
        self.endpoints.remove(id);
    }

    pub fn count(&mut self, io: &mut Io, call: Call, amount: usize) -> Option<()> {
        let (id, amounts) = match call {
            Call::Send(_, id, length) => (id, [1, length, 0, 0]),
            Call::Access(_, id, length) => (id, [0, 0, 1, length]),
            Call::Receive(_) => return self.folder.as_mut().map(|folder| folder.count([1, 0])),
            Call::Progress => return self.folder.as_mut().map(|folder| folder.count([0, amount])),
            Call::Flush | Call::Other => return None,
        };
        let (folder, calls) = self.endpoint(id)?;
        folder.count(amounts);
        *calls += 1;
        // The devices change while an endpoint connects, and seldom afterwards.
        if calls.is_power_of_two() {
            folder.set_devices(&io.describe(id)?.devices);
        }
        Some(())
    }
}
