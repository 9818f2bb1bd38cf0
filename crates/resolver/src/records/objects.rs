//! Catalogs and FleetSubscriptions as they are stored.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use olmfleet_fleet::{Kind, Spec};
use olmfleet_store::{Revision, Scan, Store};

use super::OBJECTS;
use crate::error::Result;

/// The key of a FleetSubscription.
pub fn object_key(name: &str) -> String {
    format!("{}/{name}", Kind::FleetSubscription)
}

/// The stored objects of one kind, by name.
pub async fn stored_specs(store: &Store, kind: Kind) -> Result<BTreeMap<String, (Revision, Spec)>> {
    let prefix = format!("{kind}/");
    let mut records = store.scan(&OBJECTS, Scan::prefix(&prefix));
    let mut specs = BTreeMap::new();
    while let Some(record) = records.try_next().await? {
        let spec = Spec::parse(kind, &record.value.read()?)?;
        specs.insert(record.key[prefix.len()..].to_owned(), (record.revision, spec));
    }
    Ok(specs)
}
