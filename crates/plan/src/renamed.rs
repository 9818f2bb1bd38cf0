//! A Subscription whose `spec.name` was changed, and whose CSV is of the package that it had before.

use olmfleet_catalog::{Entry, Package};
use olmfleet_model::{NamespaceView, PackageName, SubscriptionView};

use crate::csv::{Csv, describe};

/// Whether a CSV is of a package that no Subscription here asks for.
pub(crate) fn is_left_behind(csv: Csv, view: &NamespaceView) -> bool {
    let is_wanted =
        |package: &PackageName| view.subscriptions.values().any(|other| other.package == *package);
    !csv.view.incomplete && csv.package().is_some_and(|package| !is_wanted(package))
}

/// Whether the Subscription's new package says that it continues `csv`. A `skipRange` names no
/// package, so alone it would let any operator take the place of an unrelated one.
pub(crate) fn continues(package: &Package, subscription: &SubscriptionView, csv: Csv) -> bool {
    let old = describe(csv, None);
    let leads_on = |entry: &Entry| {
        let provided = entry.bundle.properties.provides();
        let shares_an_api = old.properties.provides().iter().any(|api| provided.contains(api));
        entry.bundle.name == old.name
            || entry.upgrades(old.name.as_str(), Some(&old.version).filter(|_| shares_an_api))
    };
    (package.channels().iter())
        .filter(|channel| subscription.channel.as_ref().is_none_or(|name| *name == channel.name))
        .any(|channel| channel.entries().iter().any(leads_on))
}
