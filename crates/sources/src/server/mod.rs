//! Catalogs served over the `api.Registry` gRPC protocol, as `spec.address` names them.

mod entries;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryFutureExt, TryStreamExt, future};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use olmfleet_catalog::{BlobSink, LoadError};
use olmfleet_protocol::api::{self, registry_client::RegistryClient};
use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Status};
use tower::ServiceExt;

use self::entries::Item;
use crate::limits::{self, Budget, Exceeded};
use crate::{Stored, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const LOAD_TIMEOUT: Duration = Duration::from_secs(600);
const KEEPALIVE: Duration = Duration::from_secs(20);
const PARALLEL_CALLS: usize = 8;

/// Why a catalog server could not be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum ServerError {
    #[error("{0:?} is not an address: expected HOST:PORT")]
    Address(String),
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: String },
    #[error("the catalog server did not answer in time")]
    Timeout,
    #[error("the catalog server failed: {0}")]
    Call(String),
    #[error(transparent)]
    TooLarge(#[from] Exceeded),
    #[error(transparent)]
    Load(#[from] LoadError),
}

impl From<Status> for ServerError {
    fn from(status: Status) -> Self {
        let said = if status.message().is_empty() {
            status.code().description()
        } else {
            status.message()
        };
        Self::Call(std::error::Error::source(&status).map_or_else(|| said.to_owned(), root_cause))
    }
}

/// Nothing but a host and a port: with `@` or `/`, the text would show one and dial another.
fn parse_address(address: &str) -> Option<Uri> {
    let host = address.trim().trim_start_matches("dns:///").trim_start_matches("http://");
    let host = host.trim_end_matches('/');
    let uri: Uri = format!("http://{host}").parse().ok()?;
    (host == format!("{}:{}", uri.host()?, uri.port()?)).then_some(uri)
}

/// One connection to a catalog server.
pub struct Server {
    client: RegistryClient<Channel>,
    relay: AbortOnDropHandle<()>,
}

impl Server {
    /// Connects to `HOST:PORT`, in plaintext as the protocol has it.
    pub async fn connect(address: &str) -> Result<Self, ServerError> {
        let uri = parse_address(address).ok_or_else(|| ServerError::Address(address.to_owned()))?;
        let failed = |error: &dyn std::error::Error| ServerError::Connect {
            address: address.to_owned(),
            cause: root_cause(error),
        };
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        // Not HTTP/2 pings: Go servers hang up on clients that send them.
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE));
        connector.set_keepalive_retries(Some(3));
        let mut socket = connector.oneshot(uri.clone()).await.map_err(|e| failed(&e))?.into_inner();

        // A channel hides the loss of its connection. Relaying the bytes lets us see it.
        let (near, mut far) = tokio::io::duplex(1 << 16);
        let relay = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = tokio::io::copy_bidirectional(&mut socket, &mut far).await;
        }));
        let mut near = Some(TokioIo::new(near));
        let only_once = tower::service_fn(move |_| future::ready(near.take().ok_or("it hung up")));
        let endpoint = Endpoint::from(uri).timeout(ANSWER_TIMEOUT);
        let channel = endpoint.connect_with_connector(only_once).await.map_err(|e| failed(&e))?;
        let client = RegistryClient::new(channel).max_decoding_message_size(limits::SERVER_MESSAGE);
        Ok(Self { client, relay })
    }

    /// Waits until the connection is lost. Not to be awaited again after that.
    pub async fn closed(&mut self) {
        let _ = (&mut self.relay).await;
    }

    /// Reads the whole catalog into `blobs`.
    pub async fn load(
        &self,
        blobs: Arc<dyn BlobSink + Send + Sync>,
    ) -> Result<Stored, ServerError> {
        let (items, received) = mpsc::channel(PARALLEL_CALLS);
        let built = crate::blocking(move || entries::build(received, &*blobs));
        let read = async move {
            tokio::select! {
                read = timeout(LOAD_TIMEOUT, self.read(&items)) => read,
                () = items.closed() => Ok(Ok(())),
            }
        };
        let (read, built) = tokio::join!(read, built);
        read.map_err(|_| ServerError::Timeout)??;
        built?.ok_or(ServerError::Timeout)
    }

    async fn read(&self, items: &mpsc::Sender<Item>) -> Result<(), ServerError> {
        let mut budget = Budget::new(limits::CATALOG_FILES);
        let mut heads = HashMap::new();
        let names = self.client.clone().list_packages(api::ListPackageRequest {}).await?;
        let names = names.into_inner().map_ok(|name| self.package(name.name));
        let mut packages = names.try_buffered(PARALLEL_CALLS);
        while let Some(package) = next(&mut packages).await? {
            budget.spend(package.encoded_len() as u64 + limits::SERVER_MESSAGE_OVERHEAD)?;
            for channel in &package.channels {
                heads
                    .insert((package.name.clone(), channel.csv_name.clone()), channel.name.clone());
            }
            let _ = items.send(Item::Package(package)).await;
        }

        let entries = self.client.clone().list_bundles(api::ListBundlesRequest {}).await?;
        let waiting = Arc::new(Semaphore::new(limits::SERVER_MESSAGE));
        let entries = entries.into_inner().and_then(|bundle| {
            let size = bundle.encoded_len().min(limits::SERVER_MESSAGE) as u32;
            let room = waiting.clone().acquire_many_owned(size);
            async move { Ok((bundle, room.await.ok())) }
        });
        let entries = entries.map_ok(|(bundle, room)| {
            let head_of = heads.remove(&(bundle.package_name.clone(), bundle.csv_name.clone()));
            self.with_display_fields(bundle, head_of).map_ok(|bundle| (bundle, room))
        });
        let mut bundles = std::pin::pin!(entries.try_buffered(PARALLEL_CALLS));
        while let Some((bundle, room)) = next(&mut bundles).await? {
            budget.spend(bundle.encoded_len() as u64 + limits::SERVER_MESSAGE_OVERHEAD)?;
            let _ = items.send(Item::Entry(Box::new(bundle), room)).await;
        }
        let _ = items.send(Item::End).await;
        Ok(())
    }

    async fn package(&self, name: String) -> Result<api::Package, Status> {
        Ok(self.client.clone().get_package(api::GetPackageRequest { name }).await?.into_inner())
    }

    /// Lists leave out the CSV of a bundle image, but a channel's head is shown to people.
    async fn with_display_fields(
        &self,
        bundle: api::Bundle,
        head_of: Option<String>,
    ) -> Result<api::Bundle, Status> {
        let bare = bundle.csv_json.is_empty() && bundle.object.is_empty();
        let Some(channel_name) = head_of.filter(|_| bare) else { return Ok(bundle) };
        let request =
            api::GetBundleInChannelRequest { pkg_name: bundle.package_name.clone(), channel_name };
        match self.client.clone().get_bundle_for_channel(request).await {
            Ok(head) => Ok(api::Bundle { csv_json: head.into_inner().csv_json, ..bundle }),
            Err(status) if matches!(status.code(), Code::Unavailable | Code::Cancelled) => {
                Err(status)
            }
            Err(_) => Ok(bundle),
        }
    }
}

async fn next<T>(
    stream: &mut (impl futures::Stream<Item = Result<T, Status>> + Unpin),
) -> Result<Option<T>, ServerError> {
    let item = timeout(ANSWER_TIMEOUT, stream.next()).await.map_err(|_| ServerError::Timeout)?;
    Ok(item.transpose()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port() {
        for good in ["a.example:50051", "dns:///a:1", "http://[::1]:1/"] {
            assert!(parse_address(good).is_some(), "{good}");
        }
        for bad in ["a.example", "a:1@b:2", "a:1/b", "a:1?b", "a:1#b"] {
            assert!(parse_address(bad).is_none(), "{bad}");
        }
    }
}
