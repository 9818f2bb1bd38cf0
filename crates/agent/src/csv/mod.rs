//! Takes ClusterServiceVersions through their phases, and keeps up what they run with.
//!
//! The unit of work is a namespace, so that two versions of an operator never write at once.

mod apply;
mod configs;
mod discovery;
mod memory;
mod observed;
mod pass;
mod removal;
mod triggers;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::task::JoinSet;

pub use self::configs::AppliedConfigs;
use self::{discovery::Discovery, memory::Memory, observed::Mirrors, pass::Pass};
use crate::{
    cluster::{ApiError, Key},
    context::Context,
    queue::Queue,
};

const WORKERS: usize = 8;

struct Controller {
    ctx: Arc<Context>,
    mirrors: Mirrors,
    discovery: Arc<Discovery>,
    queue: Queue<String>,
    /// By namespace, then by the CSV's UID.
    memories: Mutex<HashMap<String, HashMap<String, Memory>>>,
}

/// Runs the controller for ever.
pub async fn run(ctx: Arc<Context>) {
    let mut watches = JoinSet::new();
    let controller = Controller {
        mirrors: Mirrors::start(&ctx, &mut watches).await,
        discovery: Arc::default(),
        queue: Queue::new("clusterserviceversions"),
        memories: Mutex::default(),
        ctx,
    };
    triggers::subscribe(&controller);
    controller.queue.run(WORKERS, |namespace| controller.reconcile(namespace)).await;
}

impl Controller {
    /// Gives each CSV its turn, whatever became of those before it.
    async fn reconcile(&self, namespace: String) -> Result<(), ApiError> {
        let mut earlier = self.memories.lock().remove(&namespace).unwrap_or_default();
        let mut memories = HashMap::new();
        let mut outcome = Ok(());
        let configs = configs::snapshot(&self.ctx.subscriptions.within(&namespace));
        let mut turns = Vec::new();
        for listed in self.ctx.csvs.within(&namespace) {
            let Some(csv) = self.ctx.csvs.get(&Key::of(&listed.metadata)) else { continue };
            let uid = csv.metadata.uid.clone().unwrap_or_default();
            let mut memory = earlier.remove(&uid).unwrap_or_default();
            let turn = if csv.metadata.deletion_timestamp.is_some() {
                removal::finalize(self, &csv).await
            } else if self.ctx.is_active(&namespace) {
                Pass::new(self, csv, &mut memory).run().await
            } else {
                Ok(())
            };
            turns.push((Key::of(&listed.metadata).name, turn.is_ok() && memory.is_settled()));
            outcome = outcome.and(turn);
            memories.insert(uid, memory);
        }
        self.ctx.applied_configs.record(&namespace, &configs, turns);
        if !memories.is_empty() {
            self.memories.lock().insert(namespace.clone(), memories);
        }
        outcome.and(removal::sweep(self, &namespace).await)
    }
}
