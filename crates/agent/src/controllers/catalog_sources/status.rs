//! A CatalogSource's status, from how loading it went.

use jiff::Timestamp;
use olm_api::{
    CatalogSource, CatalogSourceStatus, Condition, ConfigMapReference, ConnectionState, Time,
};
use serde_json::json;

use super::template::{self, Filled};
use crate::catalogs::{Origin, Progress, interval_fault};

const CONTENT_VALID: &str = "ContentValid";

pub fn desired(
    source: &CatalogSource,
    origin: &Origin,
    progress: &Progress,
    template: Option<&Filled>,
    now: Timestamp,
) -> CatalogSourceStatus {
    let (current, loaded_at) = (&source.status, progress.state.loaded_at.map(whole_seconds));
    // After a restart, what was last observed stands until there is news.
    let observed =
        current.connection_state.as_ref().filter(|c| c.last_observed_state != "CONNECTING");
    if !progress.settled && observed.is_some_and(|c| c.address == address(source, origin)) {
        return current.clone();
    }
    let (state, reason, message) = health(source, origin, progress);
    let mut connection = ConnectionState {
        last_observed_state: state.to_owned(),
        address: address(source, origin),
        last_connect: current.connection_state.as_ref().and_then(|c| c.last_connect.clone()),
    };
    if current.connection_state.as_ref() != Some(&connection) || connection.last_connect < loaded_at
    {
        connection.last_connect = Some(whole_seconds(now)).max(loaded_at.clone());
    }
    let service =
        loaded_at.iter().flat_map(|at| [("protocol", json!("grpc")), ("createdAt", json!(at))]);
    let polled = !source.spec.image.is_empty() && source.spec.update_strategy.is_some();
    let read_at = |read| ConfigMapReference { last_update_time: loaded_at.clone(), ..read };
    let wanted = template.into_iter().flat_map(Filled::conditions);
    let wanted = wanted.chain(left_out(&progress.state.warning)).collect();
    CatalogSourceStatus {
        reason: reason.to_owned(),
        message,
        connection_state: Some(connection),
        config_map_reference: progress.config_map.clone().map(read_at),
        latest_image_registry_poll: loaded_at.clone().filter(|_| polled),
        registry_service: service.map(|(key, value)| (key.to_owned(), value)).collect(),
        conditions: conditions(&current.conditions, wanted, now),
    }
}

/// When the status says that the content from `origin` was loaded.
pub fn loaded_at(source: &CatalogSource, origin: &Origin) -> Option<Timestamp> {
    let status = &source.status;
    status.connection_state.as_ref().filter(|c| c.address == address(source, origin))?;
    status.registry_service.get("createdAt")?.as_str()?.parse().ok()
}

/// The connection state, the reason and the message.
fn health(
    source: &CatalogSource,
    origin: &Origin,
    Progress { state, settled, .. }: &Progress,
) -> (&'static str, &'static str, String) {
    if *origin == Origin::Undecided {
        return ("CONNECTING", "", "waiting for the resolver, which may fetch this image".into());
    }
    if !settled {
        return ("CONNECTING", "", String::new());
    }
    let Some(failure) = &state.failure else {
        let fault = interval_fault(&source.spec);
        return fault
            .map_or(("READY", "", String::new()), |f| ("READY", "InvalidIntervalError", f));
    };
    let reason = match origin {
        Origin::Invalid(_) => "SpecInvalidError",
        Origin::ConfigMap(_) => "ConfigMapError",
        _ => "RegistryServerError",
    };
    let kept = if state.index.is_some() { "; the last good content is still served" } else { "" };
    ("TRANSIENT_FAILURE", reason, format!("{}{kept}", failure.message))
}

fn address(source: &CatalogSource, origin: &Origin) -> String {
    match origin {
        Origin::Server { address, .. } => address.clone(),
        Origin::ConfigMap(name) => format!("configmap/{name}"),
        _ => source.spec.image.clone(),
    }
}

fn left_out(warning: &str) -> Option<Condition> {
    (!warning.is_empty()).then(|| Condition {
        type_: CONTENT_VALID.into(),
        status: false.into(),
        reason: "PartsLeftOut".into(),
        message: warning.into(),
        ..Condition::default()
    })
}

/// Replaces our conditions with those `wanted`. Other writers' stay as they are.
fn conditions(current: &[Condition], mut wanted: Vec<Condition>, now: Timestamp) -> Vec<Condition> {
    let is_ours = |type_: &str| type_ == CONTENT_VALID || template::CONDITIONS.contains(&type_);
    for new in &mut wanted {
        let old = current.iter().find(|old| (&old.type_, &old.status) == (&new.type_, &new.status));
        let since = old.and_then(|old| old.last_transition_time.clone());
        new.last_transition_time = since.or(Some(whole_seconds(now)));
    }
    current.iter().filter(|old| !is_ours(&old.type_)).cloned().chain(wanted).collect()
}

/// As the API stores it, so that what is read back compares equal.
fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

#[cfg(test)]
mod tests {
    use olmfleet_model::{CatalogFailure, CatalogState, Digest};

    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::new(seconds, 500).unwrap()
    }

    #[test]
    fn the_status_changes_only_with_the_state() {
        let origin = Origin::ConfigMap("catalog".into());
        let state = CatalogState {
            index: Some(Digest::of(b"")),
            loaded_at: Some(at(10)),
            warning: "a is broken".into(),
            ..CatalogState::default()
        };
        let mut progress = Progress { state, settled: true, config_map: None };
        let mut source = CatalogSource::default();
        let written = json!(desired(&source, &origin, &progress, None, at(20)));
        source.status = serde_json::from_value(written).unwrap();
        assert_eq!(source.status.registry_service["createdAt"], "1970-01-01T00:00:10Z");
        assert_eq!(desired(&source, &origin, &progress, None, at(30)), source.status);

        progress.state.failure = Some(CatalogFailure { since: at(40), message: "gone".into() });
        let failing = desired(&source, &origin, &progress, None, at(40));
        assert_eq!(failing.reason, "ConfigMapError");
        assert_eq!(failing.message, "gone; the last good content is still served");
        assert_eq!(failing.connection_state.unwrap().last_connect, Some(whole_seconds(at(40))));
    }
}
