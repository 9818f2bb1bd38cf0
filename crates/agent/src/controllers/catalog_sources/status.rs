//! A CatalogSource's status, from how loading it went.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use olm_api::{
    CatalogSource, CatalogSourceStatus, Condition, ConfigMapReference, ConnectionState, Time,
};
use serde_json::{Value, json};

use super::serving::Endpoint;
use super::template::{self, Filled};
use crate::catalogs::{Origin, Progress, interval_fault};

const CONTENT_VALID: &str = "ContentValid";
const CONTENT_LOADED: &str = "ContentLoaded";
const SERVED: &str = "Served";

/// How clients reach a catalog.
#[derive(Default)]
pub struct Access {
    pub endpoint: Option<Endpoint>,
    /// Why it has no Service, if it should have one.
    pub fault: Option<String>,
    /// Whether the status is known to describe another origin.
    pub has_moved: bool,
}

pub fn desired(
    source: &CatalogSource,
    origin: &Origin,
    progress: &Progress,
    template: Option<&Filled>,
    access: &Access,
    now: Timestamp,
) -> CatalogSourceStatus {
    let (current, loaded_at) = (&source.status, progress.state.loaded_at.map(whole_seconds));
    let address =
        access.endpoint.as_ref().map_or_else(|| origin_address(source, origin), Endpoint::address);
    // After a restart, what was last observed stands until there is news.
    if let Some(observed) = connection_to(source, origin, access)
        && !progress.settled
        && observed.last_observed_state != "CONNECTING"
    {
        return CatalogSourceStatus {
            connection_state: Some(ConnectionState { address, ..observed.clone() }),
            registry_service: service(current.registry_service.get("createdAt").cloned(), access),
            ..current.clone()
        };
    }
    let (state, mut reason, mut message) = health(origin, progress);
    let mut wanted: Vec<_> = template.into_iter().flat_map(Filled::conditions).collect();
    wanted.extend(fault(CONTENT_VALID, "PartsLeftOut", &progress.state.warning));
    wanted.extend(access.fault.as_ref().and_then(|why| fault(SERVED, "NoService", why)));
    if let Some(bad_interval) = interval_fault(&source.spec) {
        // As under OLM it takes the reason, so any other moves to a condition.
        wanted.extend(fault(CONTENT_LOADED, reason, &message).filter(|_| !reason.is_empty()));
        (reason, message) = ("InvalidIntervalError", bad_interval);
    }
    let config_map = config_map_reference(current, origin, progress, now);
    let mut connection = ConnectionState {
        last_observed_state: state.to_owned(),
        address,
        last_connect: current.connection_state.as_ref().and_then(|c| c.last_connect.clone()),
    };
    if current.connection_state.as_ref() != Some(&connection)
        || connection.last_connect < loaded_at
        || config_map != current.config_map_reference
    {
        connection.last_connect = Some(whole_seconds(now)).max(loaded_at.clone());
    }
    let polled = !source.spec.image.is_empty() && source.spec.update_strategy.is_some();
    CatalogSourceStatus {
        reason: reason.to_owned(),
        message,
        connection_state: Some(connection),
        config_map_reference: config_map,
        latest_image_registry_poll: loaded_at.clone().filter(|_| polled),
        registry_service: service(loaded_at.map(|at| json!(at)), access),
        conditions: conditions(&current.conditions, wanted, now),
    }
}

/// Clients know that an edit is served by a `lastConnect` that is later than `lastUpdateTime`.
/// Both are in whole seconds, so a revision is dated a second before it is reported.
fn config_map_reference(
    current: &CatalogSourceStatus,
    origin: &Origin,
    progress: &Progress,
    now: Timestamp,
) -> Option<ConfigMapReference> {
    let reported = current.config_map_reference.clone().filter(|old| is_named(old, origin));
    match &progress.config_map {
        Some(loaded) if !reported.as_ref().is_some_and(|old| is_same_revision(old, loaded)) => {
            let last_update_time = Some(whole_seconds(now - SignedDuration::from_secs(1)));
            Some(ConfigMapReference { last_update_time, ..loaded.clone() })
        }
        _ => reported,
    }
}

pub fn is_named(config_map: &ConfigMapReference, origin: &Origin) -> bool {
    matches!(origin, Origin::ConfigMap(name) if *name == config_map.name)
}

pub fn is_same_revision(a: &ConfigMapReference, b: &ConfigMapReference) -> bool {
    (&a.uid, &a.resource_version) == (&b.uid, &b.resource_version)
}

/// How long `desired` must wait, if two revisions of a ConfigMap would otherwise share a time.
pub fn wait_before(
    current: &CatalogSourceStatus,
    desired: &CatalogSourceStatus,
    now: Timestamp,
) -> Option<Duration> {
    let (old, new) =
        current.config_map_reference.as_ref().zip(desired.config_map_reference.as_ref())?;
    let passed = Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into());
    (old != new && old.last_update_time == new.last_update_time)
        .then(|| Duration::from_secs(1) - passed)
}

/// When the status says that the content from `origin` was loaded.
pub fn loaded_at(source: &CatalogSource, origin: &Origin, access: &Access) -> Option<Timestamp> {
    connection_to(source, origin, access)?;
    source.status.registry_service.get("createdAt")?.as_str()?.parse().ok()
}

/// The connection in the status, unless it is to something other than `origin`.
fn connection_to<'a>(
    source: &'a CatalogSource,
    origin: &Origin,
    access: &Access,
) -> Option<&'a ConnectionState> {
    let connection = source.status.connection_state.as_ref().filter(|_| !access.has_moved)?;
    let named = source.status.registry_service.get("serviceName");
    let is_ours = named
        .zip(access.endpoint.as_ref())
        .is_some_and(|(named, ours)| *named == ours.service.name);
    (is_ours || connection.address == origin_address(source, origin)).then_some(connection)
}

fn service<T: FromIterator<(String, Value)>>(created_at: Option<Value>, access: &Access) -> T {
    let mut fields = Vec::from_iter(created_at.map(|at| ("createdAt", at)));
    if let Some(Endpoint { service, port }) = &access.endpoint {
        fields.push(("serviceName", json!(service.name)));
        fields.push(("serviceNamespace", json!(service.namespace)));
        fields.push(("port", json!(port.to_string())));
    }
    if !fields.is_empty() {
        fields.push(("protocol", json!("grpc")));
    }
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The connection state, the reason and the message.
fn health(
    origin: &Origin,
    Progress { state, settled, .. }: &Progress,
) -> (&'static str, &'static str, String) {
    if *origin == Origin::Undecided {
        return ("CONNECTING", "", "waiting for the resolver, which may fetch this image".into());
    }
    if !settled {
        return ("CONNECTING", "", String::new());
    }
    let Some(failure) = &state.failure else { return ("READY", "", String::new()) };
    let reason = match origin {
        Origin::Invalid(_) => "SpecInvalidError",
        Origin::ConfigMap(_) => "ConfigMapError",
        _ => "RegistryServerError",
    };
    let kept = if state.index.is_some() { "; the last good content is still served" } else { "" };
    ("TRANSIENT_FAILURE", reason, format!("{}{kept}", failure.message))
}

pub fn origin_address(source: &CatalogSource, origin: &Origin) -> String {
    match origin {
        Origin::Server { address, .. } => address.clone(),
        Origin::ConfigMap(name) => format!("configmap/{name}"),
        _ => source.spec.image.clone(),
    }
}

/// A false condition, unless there is nothing to say.
fn fault(type_: &str, reason: &str, message: &str) -> Option<Condition> {
    (!message.is_empty()).then(|| Condition {
        type_: type_.into(),
        status: false.into(),
        reason: reason.into(),
        message: message.into(),
        ..Condition::default()
    })
}

/// Replaces our conditions with those `wanted`. Other writers' stay as they are.
fn conditions(current: &[Condition], mut wanted: Vec<Condition>, now: Timestamp) -> Vec<Condition> {
    let is_ours = |type_: &str| {
        [CONTENT_VALID, CONTENT_LOADED, SERVED].contains(&type_)
            || template::CONDITIONS.contains(&type_)
    };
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
        let written = json!(desired(&source, &origin, &progress, None, &Access::default(), at(20)));
        source.status = serde_json::from_value(written).unwrap();
        assert_eq!(source.status.registry_service["createdAt"], "1970-01-01T00:00:10Z");
        assert_eq!(
            desired(&source, &origin, &progress, None, &Access::default(), at(30)),
            source.status
        );

        progress.state.failure = Some(CatalogFailure { since: at(40), message: "gone".into() });
        let failing = desired(&source, &origin, &progress, None, &Access::default(), at(40));
        assert_eq!(failing.reason, "ConfigMapError");
        assert_eq!(failing.message, "gone; the last good content is still served");
        assert_eq!(failing.connection_state.unwrap().last_connect, Some(whole_seconds(at(40))));
    }
}
