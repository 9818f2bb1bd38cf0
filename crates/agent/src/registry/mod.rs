//! Serves catalogs over gRPC, as `api.Registry`.
//!
//! ```text
//! a catalog's port ─> gate ─> rpcs ─> queries, messages
//!                               └───> shelf <─ catalogs
//! ```
//!
//! The port alone says which catalog is meant: a caller can claim any host name. Like OLM's pod it
//! asks for no credential, and it never pulls an image for a caller.

mod gate;
mod messages;
mod queries;
mod rpcs;
mod shelf;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::middleware::from_fn_with_state;
use axum::{Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use kube_cache::Key;
use olmfleet_protocol::DESCRIPTORS;
use olmfleet_protocol::api::registry_server::{RegistryServer, SERVICE_NAME};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use self::gate::{Connection, Gate, LONGEST_CALL};
use self::rpcs::Rpcs;
use crate::catalogs::Catalogs;

const REQUEST_BYTES: usize = 4096;
const CALLS_ON_CONNECTION: u32 = 16;
const BUFFER_BYTES: u32 = 64 << 10;
/// Then the client is asked to connect again, so that forgotten connections keep no place.
const CONNECTION_AGE: Duration = Duration::from_secs(600);

/// What the ports of all catalogs share.
#[derive(Clone)]
pub struct Server {
    router: Router,
    gate: Arc<Gate>,
}

impl Server {
    pub async fn new(catalogs: Arc<Catalogs>) -> Result<Self, tonic_reflection::server::Error> {
        let (reporter, health) = tonic_health::server::health_reporter();
        // The gate answers for a catalog that has no content. OLM's tools ask for `Registry`.
        for name in [SERVICE_NAME, "Registry"] {
            reporter.set_service_status(name, ServingStatus::Serving).await;
        }
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(SERVICE_NAME)
                .with_service_name("grpc.health.v1.Health")
        };
        let registry = RegistryServer::new(Rpcs::new(catalogs.clone()));
        let routes = Routes::new(registry.max_decoding_message_size(REQUEST_BYTES))
            .add_service(health.max_decoding_message_size(REQUEST_BYTES))
            .add_service(reflection().build_v1()?.max_decoding_message_size(REQUEST_BYTES))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(REQUEST_BYTES));
        let gate = Arc::new(Gate::new(catalogs));
        let router = routes.into_axum_router().layer(from_fn_with_state(gate.clone(), gate::admit));
        Ok(Self { router, gate })
    }

    /// Serves the CatalogSource with this UID. Dropping the future ends its connections too.
    pub async fn serve(self, listener: TcpListener, catalog: Key, uid: String) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                // Out of file descriptors, most likely.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let Some(place) = self.gate.place_for(peer.ip()) else { continue };
            let hang_up = CancellationToken::new();
            let connection =
                Connection { catalog: catalog.clone(), uid: uid.clone(), hang_up: hang_up.clone() };
            let router = self.router.clone().layer(Extension(connection));
            connections.spawn(async move {
                let _place = place;
                hang_up.run_until_cancelled(answer(stream, router)).await;
            });
        }
    }
}

/// How a connection ends is its client's business.
async fn answer(stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    let mut builder = auto::Builder::new(TokioExecutor::new()).http2_only();
    builder
        .http2()
        .max_concurrent_streams(CALLS_ON_CONNECTION)
        .initial_connection_window_size(BUFFER_BYTES)
        .max_send_buf_size(BUFFER_BYTES as usize);
    let service = TowerToHyperService::new(router);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(CONNECTION_AGE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LONGEST_CALL, connection).await;
    }
}
