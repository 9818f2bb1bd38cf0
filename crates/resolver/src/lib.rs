//! Agent streams, catalog refresh and the Fleet service.
//!
//! ```text
//!            ┌─► session (one task per cluster) ─► solver ─► ledger ─► store ─► the agent
//! server ─► access    ▲ catalogs (shared by digest)                      │
//!            ├─► fleet ◄─────────────────────────────────────────────────┘
//!            └─► identity
//! ```
//!
//! A session owns all that is known of its cluster, so sessions wait for nothing of each other's
//! but a turn at the solver. Everything else is in the store, and people are answered from there.

mod audit;
mod catalogs;
mod census;
mod clock;
mod config;
mod error;
mod fleet;
mod identity;
mod labels;
mod limits;
mod metrics;
mod packed;
mod preview;
mod records;
mod replicas;
mod restore;
mod retention;
mod rollouts;
mod server;
mod session;
mod shared;
mod solver;
#[cfg(test)]
mod tests;
mod web;

use std::net::SocketAddr;
use std::sync::Arc;

use olmfleet_protocol::certificate::Credential;
use olmfleet_store::Store;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::config::{Config, ServingFiles, TlsConfig};
pub use self::error::Error;
pub use self::records::REBUILDABLE_TABLES;
pub use self::restore::seal;
pub use self::server::TlsError;
use self::shared::Shared;

/// Why the resolver could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// Plaintext was asked for where others could connect.
    #[error(
        "--insecure is refused on {0}: it turns off encryption and authentication, and whoever \
         can reach the resolver can run anything on every cluster; it is for loopback only"
    )]
    InsecureAddress(SocketAddr),
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] std::io::Error),
    /// A directory catalog cannot be read, and never could.
    #[error("cannot load the catalog {name}: {cause}")]
    Catalog {
        /// Its name.
        name: String,
        /// What is wrong.
        cause: String,
    },
    /// The settings for image registries cannot be used.
    #[error(transparent)]
    Registries(#[from] olmfleet_sources::oci::PullError),
    /// The TLS settings cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// The store or the certificate authority failed.
    #[error(transparent)]
    State(#[from] Error),
    /// The gRPC server failed.
    #[error("the server stopped")]
    Server(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// A resolver that is ready to serve.
pub struct Resolver {
    handle: Handle,
    listener: TcpListener,
    web_listener: Option<TcpListener>,
    background: JoinSet<()>,
}

impl Resolver {
    /// Takes the address and loads the catalogs. Callers wait until [`Resolver::serve`].
    pub async fn start(config: Config, store: Store) -> Result<Self, RunError> {
        let (listener, listen) = bind(&config, config.listen)?;
        let web = config.web_listen.map(|wanted| bind(&config, wanted));
        let (web_listener, web_listen) = web.transpose()?.unzip();
        let shared = Arc::new(Shared::open(Config { listen, web_listen, ..config }, store).await?);
        restore::prepare(&shared).await?;
        let mut background = JoinSet::new();
        background.spawn(shared.census.follow(shared.store.clone()));
        if shared.store.backend().is_shared() {
            background.spawn(replicas::join(shared.clone()).await?);
        } else {
            background.spawn(replicas::succeed(shared.clone()).await);
        }
        background.spawn(session::follow_store(shared.clone()));
        if let Some(tls) = &shared.tls {
            background.spawn(tls.clone().follow_files());
        }
        for (name, path) in &shared.config.catalogs {
            background
                .spawn(catalogs::Directory::offer(&shared.catalogs, name, path).await?.follow());
        }
        background.spawn(catalogs::Declared::open(shared.clone()).await?.follow());
        background.spawn(session::follow_directives(shared.clone()));
        background.spawn(rollouts::drive(shared.clone()));
        background.spawn(retention::run(shared.clone()));
        Ok(Self { handle: Handle(shared), listener, web_listener, background })
    }

    /// What stays usable while it serves.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Serves until `shutdown`, then ends every stream and waits a little for calls under way.
    pub async fn serve(mut self, shutdown: CancellationToken) -> Result<(), RunError> {
        let shared = self.handle.0;
        let served =
            server::serve(shared.clone(), self.listener, self.web_listener, shutdown).await;
        self.background.shutdown().await;
        if shared.store.backend().is_shared() {
            replicas::leave(&shared).await;
        }
        served
    }
}

fn bind(config: &Config, wanted: SocketAddr) -> Result<(TcpListener, SocketAddr), RunError> {
    if config.tls.is_none() && !wanted.ip().is_loopback() {
        return Err(RunError::InsecureAddress(wanted));
    }
    let listener = server::listen(wanted).map_err(|error| RunError::Listen(wanted, error))?;
    let address = listener.local_addr().map_err(|error| RunError::Listen(wanted, error))?;
    Ok((listener, address))
}

/// For the process that runs a [`Resolver`].
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Handle {
    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.0.config.listen
    }

    /// The address of the web page, if it serves one.
    pub fn web_address(&self) -> Option<SocketAddr> {
        self.0.config.web_listen
    }

    /// What clients must trust, in PEM. Empty without TLS.
    pub fn trust_anchor(&self) -> String {
        self.0.trust_anchor()
    }

    /// A credential for the user `admin`, unless the certificate `held` from last time should stay,
    /// or the fleet's admins have removed that user or given the name to another.
    pub async fn admin_credential(&self, held: Option<&str>) -> Result<Option<Credential>, Error> {
        identity::admin_credential(&self.0, held).await
    }

    /// Enrols an agent that runs in this process.
    pub async fn local_agent_credential(&self, cluster: &str) -> Result<Credential, Error> {
        identity::local_agent_credential(&self.0, cluster).await
    }

    /// Its metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.0.metrics.text()
    }

    /// Why it should get no new connections, if there is a reason.
    pub fn readiness(&self) -> Result<(), String> {
        self.0.readiness.lock().clone()
    }
}
