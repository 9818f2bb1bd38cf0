//! Watches which Secrets exist, only in namespaces where a Subscription names some.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube_cache::{Api, ApiError, Cache, Path, Queue, Source};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(5);

/// Nothing of a Secret is kept: its annotations may repeat its data.
#[derive(Deserialize)]
pub struct Exists {}

/// Dropping the tasks ends it.
type Watch = (Cache<Exists>, JoinSet<()>);

pub struct SecretWatches {
    api: Api,
    queue: Queue<String>,
    /// By namespace.
    watches: Mutex<HashMap<String, Watch>>,
}

impl SecretWatches {
    /// A Secret that comes or goes adds its namespace to `queue`.
    pub fn new(api: Api, queue: Queue<String>) -> Self {
        Self { api, queue, watches: Mutex::default() }
    }

    /// Starts or ends the watch of a namespace, and returns what it shows.
    pub async fn follow(
        &self,
        namespace: &str,
        is_wanted: bool,
    ) -> Result<Cache<Exists>, ApiError> {
        if !is_wanted {
            self.watches.lock().remove(namespace);
            return Ok(Cache::default());
        }
        let secrets = {
            let mut watches = self.watches.lock();
            watches.entry(namespace.to_owned()).or_insert_with(|| self.start(namespace)).0.clone()
        };
        let late = |_| ApiError::Transient(format!("the Secrets of {namespace} are not read yet"));
        timeout(PATIENCE, secrets.synced()).await.map_err(late)?;
        Ok(secrets)
    }

    fn start(&self, namespace: &str) -> Watch {
        let mut tasks = JoinSet::new();
        let source = Source::new(Path::all::<Secret>().within(namespace));
        let secrets = Cache::start(&self.api, source.metadata_only().advisory(), &mut tasks);
        let queue = self.queue.clone();
        secrets.subscribe(move |key, old: Option<&Exists>, new| {
            if old.is_some() != new.is_some() {
                queue.add(key.namespace.clone());
            }
        });
        (secrets, tasks)
    }
}
