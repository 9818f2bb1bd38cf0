//! What becomes of an installation's objects once its CSV has gone.

use std::fmt;

use serde_json::Value;

use super::{Entry, InventorySpec, Origin, Phase};
use crate::{
    fields::{self, is_item, parts},
    labels::operator_label,
    steps::CRD,
};

/// What exists around an inventory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    /// Its CSV.
    pub csv: bool,
    /// A Subscription to its package.
    pub subscription: bool,
    /// An unfinished plan for its CSV.
    pub plan: bool,
    /// Another version of its operator, whose plan has written everything.
    pub successor: bool,
}

/// What is to be done with an inventory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing.
    Keep,
    /// Dispose of its objects, then delete it.
    Retire,
    /// Note that no plan is applying it any more.
    Abandon,
    /// Delete it: it lists nothing that an uninstall would have left to do.
    Forget,
}

impl InventorySpec {
    /// Deleting a CSV by hand is no uninstall: operands may go on using what came with it.
    pub fn next(&self, around: Presence) -> Next {
        let has_gone_with_csv = |entry: &Entry| {
            entry.generated
                || entry.kind == CRD
                || entry.kind.goes_with_csv() && entry.origin == Origin::Created
        };
        match self.phase {
            _ if around.csv => Next::Keep,
            Phase::Uninstalling => Next::Retire,
            _ if around.plan => Next::Keep,
            _ if around.successor => Next::Retire,
            Phase::Applying => Next::Abandon,
            _ if !around.subscription && self.objects.iter().all(has_gone_with_csv) => Next::Forget,
            _ => Next::Keep,
        }
    }

    /// Whether its operator runs or is about to, so that others must leave it what it lists.
    pub fn is_in_use(&self, around: Presence) -> bool {
        match self.phase {
            Phase::Applying => true,
            Phase::Installed => around.csv || around.subscription && !around.successor,
            Phase::Uninstalling => around.csv,
        }
    }
}

/// A CSV whose inventory is missing or partial.
#[derive(Clone, Debug)]
pub struct Unlisted {
    /// Where it is.
    pub namespace: String,
    /// Its package, or else its name.
    pub package: String,
    /// Its name.
    pub csv: String,
}

/// The installations that stay when some leave.
#[derive(Debug, Default)]
pub struct Holders<'a> {
    /// The inventories that are in use.
    pub inventories: Vec<&'a InventorySpec>,
    /// The CSVs of which it is not known what they use.
    pub unlisted: Vec<Unlisted>,
}

/// What is done with one object.
#[derive(Clone, Debug, PartialEq)]
pub enum Disposal {
    /// It is deleted, unless something that no installation made turns out to use it.
    Delete,
    /// It stays. If the installation's share is to be taken out of it, it is replaced by this.
    Retain(Retained, Option<Value>),
}

/// Why an object stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retained {
    /// Another inventory lists it.
    Shared(String),
    /// An installation whose objects are not known may have shipped it too.
    MaybeShared(String),
    /// No installation is known to have made it.
    NotCreated,
    /// It holds keys, values or subjects that no bundle shipped.
    Edited,
    /// Rules or subjects that the bundle shipped may have been somebody else's first.
    FoundRights,
    /// This binding or pod refers to it.
    UsedBy(String),
}

impl fmt::Display for Retained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared(csv) => write!(f, "also part of {csv}"),
            Self::MaybeShared(csv) => write!(f, "may also be part of {csv}"),
            Self::NotCreated => f.write_str("not known to have been created by this operator"),
            Self::Edited => f.write_str("holds what the bundle did not ship"),
            Self::FoundRights => {
                f.write_str("keeps rules or subjects that may predate the operator")
            }
            Self::UsedBy(object) => write!(f, "used by {object}"),
        }
    }
}

impl Holders<'_> {
    /// Decides on an entry of `leaving`, whose object is `live`.
    pub fn dispose(&self, leaving: &InventorySpec, entry: &Entry, live: &Value) -> Disposal {
        if !entry.is_of(live) {
            return Disposal::Retain(Retained::NotCreated, None);
        }
        let sharers: Vec<_> = (self.inventories.iter())
            .filter_map(|other| {
                Some((other, other.entry(entry.kind, &leaving.namespace, &entry.name)?))
            })
            .collect();
        let without_ours = || {
            let theirs = Vec::from_iter(sharers.iter().map(|(_, entry)| *entry));
            Some(take_back(entry, &theirs, live)).filter(|rest| rest != live)
        };
        if let Some(other) = self.may_use(leaving, entry, live) {
            let csv = format!("{}/{}", other.namespace, other.csv);
            Disposal::Retain(Retained::MaybeShared(csv), None)
        } else if let Some((other, _)) = sharers.first() {
            let is_listed = |path| sharers.iter().any(|(_, other)| other.fields.contains_key(path));
            let why = match entry.found.iter().any(|path| is_item(path) && !is_listed(path)) {
                true => Retained::FoundRights,
                false => Retained::Shared(other.to_string()),
            };
            Disposal::Retain(why, without_ours())
        } else if entry.origin == Origin::Found {
            Disposal::Retain(Retained::NotCreated, without_ours())
        } else if entry.binds_others(live) {
            Disposal::Retain(Retained::Edited, without_ours())
        } else if leaving.phase != Phase::Uninstalling && entry.is_edited(live) {
            Disposal::Retain(Retained::Edited, None)
        } else {
            Disposal::Delete
        }
    }

    fn may_use(&self, leaving: &InventorySpec, entry: &Entry, live: &Value) -> Option<&Unlisted> {
        let reaches =
            |other: &Unlisted| !entry.kind.namespaced || other.namespace == leaving.namespace;
        let is_labelled = |other: &Unlisted| {
            live["metadata"]["labels"][operator_label(&other.package, &other.namespace)].is_string()
        };
        let is_namesake =
            |other: &Unlisted| other.package == leaving.package || other.csv == leaving.csv;
        let mut others = self.unlisted.iter().filter(|_| !entry.generated);
        others.find(|other| reaches(other) && (is_namesake(other) || is_labelled(other)))
    }
}

impl Entry {
    /// Whether somebody has added subjects to a shipped binding.
    fn binds_others(&self, live: &Value) -> bool {
        let is_added =
            |path: &String| path.starts_with("subjects/") && !self.fields.contains_key(path);
        !self.generated && parts(live).keys().any(is_added)
    }

    /// Whether a ConfigMap, Secret or ServiceAccount holds what the bundle did not ship.
    fn is_edited(&self, live: &Value) -> bool {
        // Kubernetes fills in a Secret's type and an account's tokens.
        let is_data = |path: &str| {
            ["data/", "binaryData/", "imagePullSecrets/"].iter().any(|map| path.starts_with(map))
        };
        let is_token = live["type"] == "kubernetes.io/service-account-token";
        let mut there = fields::fingerprint(live).into_iter();
        !is_token
            && there.any(|(path, hash)| is_data(&path) && self.fields.get(&path) != Some(&hash))
    }
}

/// `live` without the parts that only `entry` put there.
fn take_back(entry: &Entry, sharers: &[&Entry], live: &Value) -> Value {
    let mut rest = live.clone();
    for (path, value) in parts(live) {
        let Some(shipped) = entry.fields.get(&path) else { continue };
        let is_ours = !entry.found.contains(&path)
            && !sharers.iter().any(|other| other.fields.contains_key(&path))
            && (is_item(&path) || *shipped == fields::hash(value));
        if is_ours {
            fields::remove(&mut rest, &path);
        }
    }
    rest
}
