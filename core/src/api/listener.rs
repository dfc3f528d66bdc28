use std::net::SocketAddr;

use super::handle::Handle;
use super::{Endpoint, Local, Sharing};
use crate::Result;
use crate::raw::ListenerId;

/// Takes connections at an IP address. Data then flows over whichever transport suits the two workers.
///
/// ```
/// # use ucx_core::{Context, block_on, config::Config};
/// # let worker = Context::new(&Config::default().with("NET_DEVICES", "lo")?)?.worker()?;
/// let mut listener = worker.listen(([127, 0, 0, 1], 0).into())?;
/// let to_server = worker.dial(listener.address(), None)?;
/// block_on(async {
///     let (to_client, _) = listener.accept().await;
///     to_server.write("a stream").await?;
///     assert_eq!(to_client.read(vec![0; 5]).await?, b"a str");
///     Ok::<(), ucx_core::Error>(())
/// })?;
/// # Ok::<(), ucx_core::Error>(())
/// ```
pub struct Listener<S: Sharing = Local> {
    worker: Handle<S>,
    id: ListenerId,
    address: SocketAddr,
}

impl<S: Sharing> Listener<S> {
    pub(super) fn new(worker: &Handle<S>, address: SocketAddr) -> Result<Self> {
        let (id, address) = worker.act(|state| {
            state.raw.listen(address).inspect(|&(id, _)| drop(state.listeners.insert(id, Default::default())))
        })?;
        Ok(Self { worker: worker.clone(), id, address })
    }

    /// The address as bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The next client, and its address.
    pub async fn accept(&mut self) -> (Endpoint<S>, SocketAddr) {
        let request = self.worker.until(|state| state.listeners.get_mut(&self.id)?.pop_front()).await;
        let client = request.client;
        (Endpoint::new(&self.worker, self.worker.act(|state| state.raw.accept(request, None))), client)
    }
}

impl<S: Sharing> Drop for Listener<S> {
    fn drop(&mut self) {
        self.worker.act(|state| {
            state.raw.stop_listening(self.id);
            for request in state.listeners.remove(&self.id).into_iter().flatten() {
                state.raw.reject(request);
            }
        });
    }
}
