//! `Catalog` objects, kept on offer for as long as they are stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use olmfleet_fleet::{CatalogSpec, Kind, Spec};
use olmfleet_plan::ImageCatalog;
use olmfleet_store::Watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Directory, Offer};
use crate::error::Result;
use crate::records::OBJECTS;
use crate::rollouts::stored_specs;
use crate::shared::Shared;

const RETRY: Duration = Duration::from_secs(2);

pub struct Declared {
    shared: Arc<Shared>,
    changes: Watch,
    /// What is on offer, with the task that follows it if it is a directory.
    offered: BTreeMap<String, (CatalogSpec, Option<AbortOnDropHandle<()>>)>,
}

impl Declared {
    /// Makes the offers, so that no cluster is told that a catalog is missing after a restart.
    pub async fn open(shared: Arc<Shared>) -> Result<Self> {
        let changes = shared.store.watch(&OBJECTS);
        let mut declared = Self { shared, changes, offered: BTreeMap::new() };
        declared.refresh().await?;
        Ok(declared)
    }

    pub async fn follow(mut self) {
        loop {
            self.changes.next().await;
            while let Err(error) = self.refresh().await {
                tracing::warn!(%error, "cannot read the fleet's catalogs");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    async fn refresh(&mut self) -> Result<()> {
        let wanted = stored_specs(&self.shared, Kind::Catalog).await?;
        for (name, _) in self.offered.extract_if(.., |name, _| !wanted.contains_key(name)) {
            self.shared.catalogs.offer(&name, None);
        }
        for (name, spec) in wanted {
            if let Spec::Catalog(spec) = spec
                && self.offered.get(&name).is_none_or(|(old, _)| *old != spec)
            {
                self.offer(name, spec).await?;
            }
        }
        Ok(())
    }

    async fn offer(&mut self, name: String, spec: CatalogSpec) -> Result<()> {
        let Shared { catalogs, images, .. } = &*self.shared;
        let (content, task) = match &spec.directory {
            Some(path) => {
                let directory = Directory::open(catalogs, &name, path).await?;
                (
                    directory.content(),
                    Some(AbortOnDropHandle::new(tokio::spawn(directory.follow()))),
                )
            }
            None => {
                let seconds = spec.poll_interval.unwrap_or_default().as_secs();
                let image = ImageCatalog {
                    image: spec.image.clone().unwrap_or_default(),
                    directory: String::new(),
                    poll_seconds: seconds.try_into().unwrap_or(u32::MAX),
                };
                let image = images.start_using(&image, &catalogs.changed);
                (Box::new(move || image.current()) as _, None)
            }
        };
        let (selector, priority) = (spec.cluster_selector.clone(), spec.priority);
        catalogs.offer(&name, Some(Offer { content, selector, priority }));
        self.offered.insert(name, (spec, task));
        Ok(())
    }
}
