//! PackageManifests, served as the aggregated API `packages.operators.coreos.com/v1`.
//!
//! ```text
//! kubectl ─> API server ─> server ─> auth ─> routes ─> manifest
//!                ^                              ^
//!           registration                      cache <─ catalogs, resolver
//! ```
//!
//! An APIService that does not answer keeps every namespace from being deleted. So answers come
//! from disk alone, and the APIService exists only while the API server can reach this process.

mod auth;
mod cache;
mod exposure;
mod manifest;
mod openapi;
mod registration;
mod routes;
mod selector;
mod server;
mod status;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube_cache::{Api, Cache};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::auth::FrontProxy;
use self::cache::PackageCache;
use self::exposure::Exposure;
use crate::catalogs::Catalogs;
use crate::link::Link;
use crate::state::Caches;

pub use registration::withdraw;

const GROUP: &str = "packages.operators.coreos.com";
const API_VERSION: &str = "packages.operators.coreos.com/v1";

/// Each read holds one catalog's summaries and its answer in memory.
const CONCURRENT_READS: usize = 2;
const START_AGAIN_AFTER: Duration = Duration::from_secs(10);

pub struct Settings {
    /// Without one, nothing is served.
    pub address: Option<SocketAddr>,
    /// Where the Service is.
    pub namespace: String,
    /// Where package summaries are kept.
    pub directory: PathBuf,
}

/// What the parts of the API share.
struct Packages {
    caches: Arc<Caches>,
    api: Api,
    front_proxy: Cache<FrontProxy>,
    exposure: Exposure,
    cache: PackageCache,
    reads: Semaphore,
}

/// Serves PackageManifests for ever, if the agent was given an address for them.
pub async fn run(
    settings: Settings,
    caches: Arc<Caches>,
    api: Api,
    link: Arc<Link>,
    catalogs: Arc<Catalogs>,
) {
    let Some(address) = settings.address else {
        return registration::remove_ours(&api).await;
    };
    loop {
        let serve = async {
            let mut watches = JoinSet::new();
            let listener = TcpListener::bind(address).await?;
            let sources = caches.catalog_sources.clone();
            let packages = Arc::new(Packages {
                exposure: Exposure::new(&settings.namespace, listener.local_addr()?)?,
                cache: PackageCache::open(
                    settings.directory.clone(),
                    sources,
                    catalogs.global_namespace.clone(),
                )
                .await?,
                front_proxy: FrontProxy::cache(&api, &mut watches),
                reads: Semaphore::new(CONCURRENT_READS),
                caches: caches.clone(),
                api: api.clone(),
            });
            tokio::join!(
                packages.cache.keep_current(&catalogs, &link),
                server::accept(listener, &packages),
                registration::keep_registered(&packages, &mut watches),
            );
            std::io::Result::Ok(())
        };
        if let Err(error) = serve.await {
            tracing::warn!(%address, %error, "cannot serve PackageManifests; trying again");
        }
        registration::remove_ours(&api).await;
        tokio::time::sleep(START_AGAIN_AFTER).await;
    }
}
