//! What the inventories say of one object, and what a bundle may therefore write to it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Entry, Origin};
use crate::{
    fields::{self, is_item, parts},
    json::{items, text},
    steps::{CRD, CSV, Step},
};

/// Annotation on a CRD that an installation created. A CRD outlives every inventory that lists it.
pub const CREATED: &str = "olmfleet.io/created";

/// The entries that inventories have for one object.
#[derive(Clone, Debug, Default)]
pub struct Claims {
    /// Those that a new bundle takes over from: of its own operator, and of any that has gone.
    pub earlier: Vec<Entry>,
    /// Those of other installations, which may be using what they list.
    pub others: Vec<Entry>,
}

/// Whether the garbage collector deletes the object along with some CSV.
pub(crate) fn is_owned_by_a_csv(live: &Value) -> bool {
    items(&live["metadata"]["ownerReferences"]).iter().any(|owner| owner["kind"] == CSV.name)
}

impl Entry {
    /// Whether this is the entry of that very object, and not of an earlier one of its name.
    pub(super) fn is_of(&self, live: &Value) -> bool {
        match &self.uid {
            Some(uid) => uid == text(&live["metadata"]["uid"]),
            // Its plan was cut short, or is still at work.
            None => fields::has_only_installers(live),
        }
    }
}

impl Claims {
    fn all(&self) -> impl Iterator<Item = &Entry> {
        self.earlier.iter().chain(&self.others)
    }

    pub(crate) fn origin(&self, step: &Step, live: &Value) -> Origin {
        let mut known = self.all().filter(|entry| entry.is_of(live)).peekable();
        let is_created = step.is_generated_rbac()
            || step.kind == CRD && live["metadata"]["annotations"][CREATED].is_string()
            || known.peek().is_none() && is_owned_by_a_csv(live)
            || known.any(|entry| entry.origin == Origin::Created);
        if is_created { Origin::Created } else { Origin::Found }
    }

    /// Whether the step may delete the object, to create it anew.
    pub(crate) fn may_replace(&self, step: &Step, live: &Value) -> bool {
        self.others.is_empty() && self.origin(step, live) == Origin::Created
    }

    /// Whether a part that the object has was put there by no installation.
    fn is_found(&self, path: &str, live: &Value) -> bool {
        let written = || self.all().filter(|entry| entry.uid.is_some() || entry.is_of(live));
        written().any(|entry| entry.found.contains(path))
            || !written().any(|entry| entry.fields.contains_key(path))
    }

    /// The step's entry, given its object before the step is written.
    pub fn entry(&self, step: &Step, live: Option<&Value>) -> Entry {
        let fields = step.fields();
        let found = live.map_or_else(BTreeSet::new, |live| {
            let there = parts(live).into_keys();
            there.filter(|path| fields.contains_key(path) && self.is_found(path, live)).collect()
        });
        Entry {
            kind: step.kind,
            version: step.version.clone(),
            name: step.name.clone(),
            uid: live.map(|live| text(&live["metadata"]["uid"]).to_owned()),
            origin: live.map_or(Origin::Created, |live| self.origin(step, live)),
            generated: step.is_generated_rbac(),
            fields,
            found,
        }
    }

    /// `live` with what the step may add, change and remove.
    pub(crate) fn merge(&self, step: &Step, live: &Value) -> Value {
        let (there, shipped) = (parts(live), parts(&step.manifest));
        let mut merged = live.clone();
        // Dropped items and keys stay until the old version has gone, which may be using them.
        if !step.kind.holds_user_data() {
            let dropped = |path: &&String| !is_item(path) && !shipped.contains_key(*path);
            for path in there.keys().filter(dropped) {
                let is_used = self.others.iter().any(|other| other.fields.contains_key(path));
                if !is_used && !self.is_found(path, live) {
                    fields::remove(&mut merged, path);
                }
            }
        }
        let aggregates = |role: &Value| role["aggregationRule"].is_object();
        if aggregates(live) && !aggregates(&merged) {
            merged["rules"] = Value::Null;
        }
        for (path, value) in &shipped {
            let may_write = match there.get(path) {
                // A PriorityClass's value cannot change, and aggregation overwrites every rule.
                _ if ["value", "aggregationRule"].contains(&path.as_str()) => {
                    self.may_replace(step, live)
                }
                None => !(path.starts_with("rules/") && aggregates(&merged)),
                Some(current) => {
                    !is_item(path) && self.may_overwrite(step, path, current, value, live)
                }
            };
            if may_write {
                fields::put(&mut merged, path, value);
            }
        }
        merged
    }

    fn may_overwrite(
        &self,
        step: &Step,
        path: &str,
        current: &Value,
        wanted: &Value,
        live: &Value,
    ) -> bool {
        let (current, wanted) = (fields::hash(current), fields::hash(wanted));
        let mut theirs = self.others.iter().filter_map(|other| other.fields.get(path));
        if theirs.any(|theirs| *theirs != wanted) {
            return false;
        }
        let is_as_shipped =
            self.earlier.iter().any(|entry| entry.fields.get(path) == Some(&current));
        let is_guarded = step.kind.holds_user_data()
            || self.origin(step, live) == Origin::Found && self.is_found(path, live);
        is_as_shipped || !is_guarded
    }

    /// The fields in which the object keeps another value than the step's.
    pub fn overruled(&self, step: &Step, live: &Value) -> Vec<String> {
        if !step.is_merged() {
            return Vec::new();
        }
        let merged = fields::fingerprint(&self.merge(step, live));
        let differs = |(path, hash): &(String, String)| {
            !path.starts_with("metadata.") && !is_item(path) && merged.get(path) != Some(hash)
        };
        step.fields()
            .into_iter()
            .filter(differs)
            .map(|(path, _)| path.replacen('/', ".", 1))
            .collect()
    }
}
