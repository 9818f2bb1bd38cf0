//! PackageManifests, served as the aggregated API `packages.operators.coreos.com/v1`.
//!
//! ```text
//! kubectl ─> API server ─> server ─> auth ─> routes ─> manifest
//!                ^                              ^
//!           registration                      shelf <─ catalogs, resolver
//! ```
//!
//! An APIService that does not answer keeps every namespace from being deleted. So answers come
//! from disk alone, and the APIService exists only while the API server can reach this process.

mod auth;
mod exposure;
mod manifest;
mod registration;
mod routes;
mod selector;
mod server;
mod shelf;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kube_cache::Cache;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::auth::FrontProxy;
use self::exposure::Exposure;
use self::shelf::Shelf;
use crate::context::Context;

pub use registration::withdraw;

const GROUP: &str = "packages.operators.coreos.com";
const API_VERSION: &str = "packages.operators.coreos.com/v1";

/// Each read holds one catalog's summaries and its answer in memory.
const CONCURRENT_READS: usize = 2;
const START_AGAIN_AFTER: Duration = Duration::from_secs(10);

/// What the parts of the API share.
struct Packages {
    ctx: Arc<Context>,
    front_proxy: Cache<FrontProxy>,
    exposure: Exposure,
    shelf: Shelf,
    reads: Semaphore,
}

/// Serves PackageManifests for ever, if the agent was given an address for them.
pub async fn run(ctx: Arc<Context>) {
    let Some(address) = ctx.config.packages_address else {
        return registration::remove_ours(&ctx.api).await;
    };
    loop {
        if let Err(error) = serve(ctx.clone(), address).await {
            tracing::warn!(%address, %error, "cannot serve PackageManifests; trying again");
        }
        registration::remove_ours(&ctx.api).await;
        tokio::time::sleep(START_AGAIN_AFTER).await;
    }
}

async fn serve(ctx: Arc<Context>, address: SocketAddr) -> std::io::Result<()> {
    let mut watches = JoinSet::new();
    let listener = TcpListener::bind(address).await?;
    let packages = Arc::new(Packages {
        exposure: Exposure::new(ctx.own_namespace(), listener.local_addr()?)?,
        shelf: Shelf::open(ctx.config.data_dir.join("packages-v1")).await?,
        front_proxy: FrontProxy::cache(&ctx.api, &mut watches),
        reads: Semaphore::new(CONCURRENT_READS),
        ctx,
    });
    tokio::join!(
        packages.shelf.keep_current(&packages.ctx),
        server::accept(listener, &packages),
        registration::keep_registered(&packages, &mut watches),
    );
    Ok(())
}
