//! Reading a ConfigMap can take a hundred times its size, so one is read at a time.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// Namespaces take turns, however many CatalogSources each has waiting.
#[derive(Default)]
pub struct Turns {
    cluster: Arc<Mutex<()>>,
    namespaces: parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>,
}

pub type Turn = OwnedMutexGuard<()>;

impl Turns {
    /// Taken first, and before the ConfigMap is fetched.
    pub async fn in_namespace(&self, namespace: &str) -> Turn {
        let line = {
            let mut lines = self.namespaces.lock();
            lines.retain(|_, line| line.strong_count() > 0);
            let line = lines.get(namespace).and_then(Weak::upgrade).unwrap_or_default();
            lines.insert(namespace.to_owned(), Arc::downgrade(&line));
            line
        };
        line.lock_owned().await
    }

    pub async fn in_cluster(&self) -> Turn {
        self.cluster.clone().lock_owned().await
    }
}
