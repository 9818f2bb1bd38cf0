//! What all sessions and calls share.

use std::sync::Arc;

use futures::TryStreamExt;
use olmfleet_store::{Order, Scan, Store};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::RunError;
use crate::catalogs::{Catalogs, Images};
use crate::census::Census;
use crate::clock::Ids;
use crate::config::Config;
use crate::error::Result;
use crate::identity::{Authority, random_id};
use crate::limits::MAX_WATCHES;
use crate::metrics::Metrics;
use crate::packed::SharedTraits;
use crate::records::{DECISIONS, SessionRecord};
use crate::replicas::Duties;
use crate::rollouts::MemberCache;
use crate::server::Tls;
use crate::session::{DirectiveAlerts, LiveSessions};
use crate::solver::Solver;

pub struct Shared {
    pub config: Config,
    pub store: Store,
    /// Names this process among those that ever used the store. Never zero.
    pub replica: u64,
    pub duties: Duties,
    pub ids: Ids,
    pub authority: Authority,
    pub tls: Option<Arc<Tls>>,
    pub catalogs: Arc<Catalogs>,
    pub images: Arc<Images>,
    pub solver: Solver,
    pub traits: SharedTraits,
    pub census: Census,
    pub members: MemberCache,
    pub sessions: LiveSessions,
    pub directives: DirectiveAlerts,
    /// Places for people's watches.
    pub watches: Arc<Semaphore>,
    pub metrics: Metrics,
    pub readiness: Mutex<Result<(), String>>,
    pub shutdown: CancellationToken,
}

impl Shared {
    pub async fn open(config: Config, store: Store) -> Result<Self, RunError> {
        let authority = Authority::open(&store).await?;
        let tls = config.tls.clone().map(|tls| Tls::new(tls, &authority, config.listen));
        let replica = number(&random_id()?[..16]).max(1);
        let metrics = Metrics::new();
        let duties = Duties::new(store.clone(), replica);
        let (catalogs, shutdown) =
            (Arc::new(Catalogs::new(store.clone(), duties.clone())), CancellationToken::new());
        Ok(Self {
            ids: Ids::new(replica, last_decision(&store).await?),
            tls: tls.transpose()?.map(Arc::new),
            images: Arc::new(Images::new(&config, catalogs.clone(), shutdown.clone())?),
            catalogs,
            solver: Solver::new(metrics.clone()),
            census: Census::default(),
            members: MemberCache::default(),
            traits: SharedTraits::default(),
            sessions: LiveSessions::default(),
            directives: DirectiveAlerts::default(),
            watches: Arc::new(Semaphore::new(MAX_WATCHES)),
            readiness: Mutex::new(Ok(())),
            shutdown,
            config,
            store,
            replica,
            duties,
            authority,
            metrics,
        })
    }

    /// Whether the stream that a record describes is still open. Replicas end the records of one
    /// that is gone. On a store that is not shared, any other process is gone.
    pub fn is_connected(&self, cluster: &str, session: &SessionRecord) -> bool {
        match session.replica {
            0 => false,
            holder if holder == self.replica => self.sessions.contains(cluster),
            _ => self.store.backend().is_shared(),
        }
    }

    pub fn trust_anchor(&self) -> String {
        self.tls.as_ref().map(|tls| tls.anchor()).unwrap_or_default()
    }
}

fn number(hex: &str) -> u64 {
    u64::from_str_radix(hex, 16).unwrap_or_default()
}

async fn last_decision(store: &Store) -> Result<u64> {
    let newest_first = Scan { order: Order::Descending, ..Scan::default() };
    let last = store.scan(&DECISIONS, newest_first).try_next().await?;
    Ok(last.map_or(0, |record| number(&record.key)))
}
