//! What the API server serves, asked only when the caches cannot tell.

use std::collections::HashMap;
use std::time::Duration;

use kube_cache::{Api, ApiError, Key, Path};
use olm_api::{ClusterServiceVersion, CsvPhase, GroupVersionKind};
use olmfleet_lifecycle::csv::Kind;
use olmfleet_lifecycle::json::{items, text};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::Controller;

/// An aggregated API that hangs must not hold up its namespace for long.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often a CSV that waits for a newer Kubernetes looks for one.
pub const VERSION_INTERVAL: Duration = Duration::from_secs(300);

/// Answers so far.
#[derive(Default)]
pub struct Discovery {
    /// By the name of the APIService.
    kinds: Mutex<HashMap<String, Vec<String>>>,
    version: Mutex<Option<(Instant, String)>>,
}

/// The answers for one CSV.
#[derive(Default)]
pub struct Served {
    pub apis: Vec<GroupVersionKind>,
    pub version: String,
    /// Whether an API is registered and does not list its kind. No watch shows that change.
    pub is_incomplete: bool,
}

/// The kinds that a CSV needs to find in discovery.
pub fn named_by(csv: &ClusterServiceVersion) -> impl Iterator<Item = GroupVersionKind> {
    let aggregated = csv.spec.api_services.owned.iter().chain(&csv.spec.api_services.required);
    let aggregated = aggregated.map(|api| GroupVersionKind {
        group: api.group.clone(),
        version: api.version.clone(),
        kind: api.kind.clone(),
    });
    aggregated.chain(csv.spec.native_apis.iter().cloned())
}

/// Every group and version that is served has an APIService, built-in ones too.
pub fn api_service_of(api: &GroupVersionKind) -> String {
    format!("{}.{}", api.version, api.group)
}

impl Discovery {
    pub fn forget(&self, api_service: &str) {
        self.kinds.lock().remove(api_service);
    }

    async fn lists(&self, client: &Api, api: &GroupVersionKind) -> Result<bool, ApiError> {
        let name = api_service_of(api);
        if self.kinds.lock().get(&name).is_some_and(|kinds| kinds.contains(&api.kind)) {
            return Ok(true);
        }
        let path = Path::new(format!("{}/{}", api.group, api.version).trim_start_matches('/'), "");
        let answer = timeout(PATIENCE, client.get::<Value>(&path)).await;
        let answer =
            answer.map_err(|late| ApiError::Transient(late.to_string()))??.unwrap_or_default();
        let kinds: Vec<_> =
            items(&answer["resources"]).iter().map(|r| text(&r["kind"]).to_owned()).collect();
        let is_listed = kinds.contains(&api.kind);
        self.kinds.lock().insert(name, kinds);
        Ok(is_listed)
    }

    async fn version(&self, client: &Api, may_be_old: bool) -> Result<String, ApiError> {
        let known = self.version.lock().clone();
        if let Some((_, version)) =
            known.filter(|(at, _)| may_be_old || at.elapsed() < VERSION_INTERVAL)
        {
            return Ok(version);
        }
        let failed = |cause: String| {
            ApiError::Transient(format!("cannot read the Kubernetes version: {cause}"))
        };
        let request = http::Request::get("/version").body(Vec::new());
        let request = request.map_err(|error| failed(error.to_string()))?;
        let answer = timeout(PATIENCE, client.client().request::<Value>(request)).await;
        let answer = answer.map_err(|late| failed(late.to_string()))?;
        let version = effective_version(&answer.map_err(|error| failed(error.to_string()))?);
        *self.version.lock() = Some((Instant::now(), version.clone()));
        Ok(version)
    }
}

/// The version whose APIs are served: the program's, or the older `vMAJOR.MINOR` that it emulates.
fn effective_version(info: &Value) -> String {
    let number = |text: &str| text.trim_matches(['v', '+']).parse::<u32>().ok();
    let pair =
        |major: &str, minor: &str| number(text(&info[major])).zip(number(text(&info[minor])));
    let program = text(&info["gitVersion"]);
    let mut parts = program.split('.').map(number);
    let release = parts.next().flatten().zip(parts.next().flatten());
    // Before 1.33, the emulated version took the place of `major` and `minor`.
    match pair("emulationMajor", "emulationMinor").or_else(|| pair("major", "minor")) {
        Some((major, minor)) if Some((major, minor)) < release => format!("v{major}.{minor}"),
        _ => program.to_owned(),
    }
}

pub async fn ask(controller: &Controller, csv: &ClusterServiceVersion) -> Result<Served, ApiError> {
    let Controller { discovery, workloads, .. } = controller;
    let is_running = csv.status.phase == Some(CsvPhase::Succeeded);
    let mut served = Served::default();
    if !csv.spec.min_kube_version.is_empty() {
        served.version = discovery.version(&controller.api, is_running).await?;
    }
    for api in named_by(csv) {
        let registration = workloads.get(Kind::ApiService, &Key::new("", &api_service_of(&api)));
        let is_up =
            |condition: &Value| condition["type"] == "Available" && condition["status"] == "True";
        if !registration
            .is_some_and(|found| items(&found["status"]["conditions"]).iter().any(is_up))
        {
            continue;
        }
        let is_listed = discovery.lists(&controller.api, &api).await;
        served.is_incomplete |= is_listed != Ok(true);
        // No answer is no news.
        if is_listed.unwrap_or(is_running) {
            served.apis.push(api);
        }
    }
    Ok(served)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_emulated_version_goes_before_the_programs() {
        for (program, minor, emulated, expected) in [
            ("v1.34.1", "34", Some("32"), "v1.32"),
            ("v1.34.1", "34", Some("34"), "v1.34.1"),
            ("v1.32.4", "31", None, "v1.31"),
            ("v1.30.2-eks-1", "30+", None, "v1.30.2-eks-1"),
            ("v1.30.2", "", None, "v1.30.2"),
        ] {
            let info = json!({
                "gitVersion": program, "major": "1", "minor": minor,
                "emulationMajor": emulated.map(|_| "1"), "emulationMinor": emulated,
            });
            assert_eq!(effective_version(&info), expected);
        }
    }
}
