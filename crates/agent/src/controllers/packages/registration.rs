//! Keeps the APIService in existence exactly while the API server can use it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube_cache::{Api, ApiError, Backoff, Cache, Key, Path, Source};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Packages;
use super::auth::FrontProxy;
use super::exposure::{API_SERVICE, Exposure, LABEL, Object};

/// The ClusterRoleBinding of the manifests in `deploy/`.
const AGENT_BINDING: &str = "olmfleet-agent";
/// Long enough for a new webhook to take effect and a new Service to be routed.
const PROBE_FOR: Duration = Duration::from_secs(10);
const PROBE_EVERY: Duration = Duration::from_millis(250);
/// Longer than the 30 s between the API server's checks, so that one failed check is forgiven.
const UNAVAILABLE_FOR: Duration = Duration::from_secs(45);
const RETRY: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(600), jitter: 1.0..1.0 };
/// Most of a pod's 30 s of grace: an APIService that is left keeps namespaces from being deleted.
const WITHDRAW_WITHIN: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
struct Registered(Value);

impl Registered {
    fn is_ours(&self) -> bool {
        let labels = &self.0["metadata"]["labels"];
        labels[LABEL].is_string() && labels["olm.owner"].is_null()
    }

    /// Why the API server does not use it, if it does not.
    fn fault(&self) -> Option<&str> {
        let mut conditions = self.0["status"]["conditions"].as_array().into_iter().flatten();
        match conditions.find(|condition| condition["type"] == "Available") {
            Some(available) if available["status"] == "True" => None,
            condition => {
                condition.and_then(|found| found["message"].as_str()).or(Some("not checked"))
            }
        }
    }
}

/// Why the API is not registered.
#[derive(Debug, thiserror::Error)]
enum Blocker {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(
        "the API server has no front proxy for aggregated APIs (--requestheader-client-ca-file)"
    )]
    NoFrontProxy,
    #[error("the API server cannot reach this agent: {0}")]
    Unreachable(String),
    #[error("someone else changed or deleted the APIService")]
    Displaced,
}

struct Registrar<'a> {
    packages: &'a Packages,
    registered: Cache<Registered>,
    changed: Arc<Notify>,
}

pub async fn keep_registered(packages: &Packages, watches: &mut JoinSet<()>) {
    let api = &packages.api;
    let source = Source::new(Path::all::<APIService>().only(API_SERVICE));
    let (registered, changed) = (Cache::start(api, source, watches), Arc::new(Notify::new()));
    let notify = changed.clone();
    registered.subscribe(move |_, _, _| notify.notify_one());
    registered.synced().await;
    packages.front_proxy.synced().await;

    let registrar = Registrar { packages, registered, changed };
    let mut failures = 0;
    loop {
        registrar.wait_until_vacant().await;
        let started = Instant::now();
        let cause = match registrar.register().await {
            Ok(()) => registrar.wait_for_trouble().await,
            Err(blocker) => blocker,
        };
        remove_ours(api).await;
        failures = if started.elapsed() > RETRY.longest { 1 } else { failures + 1 };
        let pause = RETRY.pause(failures);
        tracing::warn!(%cause, retry_in = ?pause, "PackageManifests are not registered");
        sleep(pause).await;
    }
}

impl Registrar<'_> {
    fn is_taken(&self) -> bool {
        self.registered.named(API_SERVICE).is_some_and(|found| !found.is_ours())
    }

    /// On a cluster taken over from OLM, its `packageserver` keeps the name until it is deleted.
    async fn wait_until_vacant(&self) {
        if self.is_taken() {
            tracing::info!(name = API_SERVICE, "another server has the APIService; waiting");
        }
        while self.is_taken() {
            self.changed.notified().await;
        }
    }

    async fn register(&self) -> Result<(), Blocker> {
        let Packages { caches, api, exposure, front_proxy, .. } = self.packages;
        FrontProxy::current(front_proxy).verifier().ok_or(Blocker::NoFrontProxy)?;
        for Object { path, body } in exposure.service() {
            api.apply(&path, &body).await?;
        }
        probe(api, exposure).await?;
        if self.is_taken() {
            return Err(Blocker::Displaced);
        }
        let Object { path, mut body } = exposure.api_service();
        // An agent that is uninstalled may lose its rights before it can withdraw.
        if let Some(rights) = caches.cluster_role_bindings.named(AGENT_BINDING) {
            body["metadata"]["ownerReferences"] = json!([{
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding",
                "name": AGENT_BINDING, "uid": rights.metadata.uid,
            }]);
        }
        api.apply(&path, &body).await?;
        tracing::info!(name = API_SERVICE, "serving PackageManifests");
        Ok(())
    }

    async fn wait_for_trouble(&self) -> Blocker {
        let ca_bundle = self.packages.exposure.ca_bundle.as_str();
        let mut deadline = None;
        loop {
            let registered = self.registered.named(API_SERVICE);
            let Some(ours) = registered.filter(|found| found.0["spec"]["caBundle"] == ca_bundle)
            else {
                return Blocker::Displaced;
            };
            let Some(fault) = ours.fault() else {
                deadline = None;
                self.changed.notified().await;
                continue;
            };
            let deadline = *deadline.get_or_insert(Instant::now() + UNAVAILABLE_FOR);
            if timeout_at(deadline, self.changed.notified()).await.is_err() {
                return Blocker::Unreachable(fault.into());
            }
        }
    }
}

/// Has the API server call this process, without registering anything that others depend on.
/// It reaches a webhook as it reaches an aggregated API: same Service, route and certificate.
async fn probe(api: &Api, exposure: &Exposure) -> Result<(), Blocker> {
    let (webhook, subject) = (exposure.probe(), exposure.probe_subject());
    api.apply(&webhook.path, &webhook.body).await?;
    let deadline = Instant::now() + PROBE_FOR;
    let outcome = loop {
        let failure = match api.create(&subject.path.clone().dry_run(), &subject.body).await {
            Err(ApiError::Expired(_)) => break Ok(()),
            Err(error) => error.to_string(),
            Ok(_) => "it does not call admission webhooks".into(),
        };
        if Instant::now() > deadline {
            break Err(Blocker::Unreachable(failure));
        }
        sleep(PROBE_EVERY).await;
    };
    api.delete(&webhook.path, None).await?;
    outcome
}

/// The AdmissionReview that answers the probe. Only a refusal comes back to the caller, and it
/// has the code 410, [`ApiError::Expired`], with which the API server itself refuses no create.
pub fn answer_probe(review: &Value) -> Value {
    let status = json!({"code": 410, "message": "olmfleet is reachable"});
    json!({
        "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
        "response": {"uid": review["request"]["uid"], "allowed": false, "status": status},
    })
}

/// Deletes the APIService, if an agent registered it.
pub async fn remove_ours(api: &Api) {
    let path = Path::of::<APIService>(&Key::new("", API_SERVICE));
    let removal = async {
        match api.get::<Registered>(&path).await?.filter(Registered::is_ours) {
            Some(ours) => api.delete(&path, ours.0["metadata"]["uid"].as_str()).await,
            None => Ok(()),
        }
    };
    if let Err(error) = removal.await {
        tracing::warn!(name = API_SERVICE, %error, "cannot withdraw the APIService");
    }
}

/// Takes the API away, for an agent that has stopped serving it.
pub async fn withdraw(kubeconfig: Option<&std::path::Path>) {
    if let Ok(api) = Api::connect(kubeconfig).await
        && timeout(WITHDRAW_WITHIN, remove_ours(&api)).await.is_err()
    {
        tracing::warn!(name = API_SERVICE, "cannot withdraw the APIService in time");
    }
}
