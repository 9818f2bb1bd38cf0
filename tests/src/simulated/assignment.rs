//! The Subscription that a fleet assignment stands for.

use olmfleet_plan::annotations::{FLEET_REVISION, VERSION};
use olmfleet_protocol::v1::{Assignment, Departure};

use super::Namespace;
use crate::{Value, text};

/// Makes a namespace agree with an assignment, or says what is in the way.
pub fn keep_up(namespace: &mut Namespace, told: &Assignment) -> Result<(), String> {
    let existing = namespace.view.subscriptions.get(&told.name);
    let is_ours = existing.is_some_and(|it| it.annotations.contains_key(FLEET_REVISION));
    if told.departure() != Departure::Unspecified {
        if is_ours {
            depart(namespace, told);
        }
        return Ok(());
    }
    if existing.is_some() && !is_ours && !told.adopt {
        return Err(format!("the local Subscription {} is in the way", told.name));
    }
    let spec: Value = serde_json::from_str(&told.subscription_spec).map_err(|e| e.to_string())?;
    let new = namespace.subscription(text(&spec["name"]), text(&spec["source"]));
    let (package, catalog) = (new.package.clone(), new.catalog.clone());
    let it = namespace.view.subscriptions.entry(told.name.clone()).or_insert(new);
    (it.package, it.catalog, it.manual) = (package, catalog, false);
    it.channel = spec["channel"].as_str().map(Into::into);
    it.annotations.clone_from(&told.annotations);
    Ok(())
}

fn depart(namespace: &mut Namespace, told: &Assignment) {
    let view = &mut namespace.view;
    let Some(mut subscription) = view.subscriptions.remove(&told.name) else { return };
    let installed = subscription.installed_csv.clone().unwrap_or_default();
    if told.departure() == Departure::Uninstall {
        view.csvs.remove(&installed);
        return;
    }
    let pin = view.csvs.get(&installed).map(|csv| (VERSION.to_owned(), csv.version.clone()));
    subscription.annotations = pin.into_iter().collect();
    view.subscriptions.insert(told.name.clone(), subscription);
}
