//! The CRD checks, for a plan that OLM is to run.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_cache::{Api, Key, Path};
use olmfleet_lifecycle::steps::CRD;
use olmfleet_model::PlannedBundle;
use serde_json::Value;

use super::shared_crds::Others;
use super::{crd_check, work};
use crate::catalogs::Catalogs;
use crate::link::Link;
use crate::state::Caches;

/// Says why `bundles` may not be installed by the plan `plan`. What cannot be checked may not.
pub async fn crds(
    (caches, api, link): (&Caches, &Api, &Link),
    catalogs: &Catalogs,
    plan: &Key,
    bundles: &[PlannedBundle],
) -> Result<(), String> {
    let mut all = Vec::new();
    for bundle in bundles {
        let content = catalogs.bundle_content(bundle).await;
        let content =
            content.map_err(|error| format!("cannot fetch bundle {}: {error}", bundle.name))?;
        let steps = work::of_bundle(caches, plan, bundle, content.into_manifests());
        all.extend(steps.map_err(|blocker| blocker.message)?);
    }
    let others = Others::of(caches, &all);
    for work in all.iter().filter(|work| work.step.kind == CRD) {
        let name = &work.step.name;
        let live = api.get::<Value>(&Path::all::<CustomResourceDefinition>().named(name)).await;
        let Some(live) = live.map_err(|error| format!("cannot read {name}: {error}"))? else {
            continue;
        };
        let found = crd_check::check((caches, api, link), &others, work, &live).await;
        if let Some(blocker) = found.blockers.into_iter().next() {
            return Err(blocker.message);
        }
        if found.keeps_live {
            let why = found.warnings.join("; ");
            return Err(format!("OLM would overwrite a CRD that has to be kept ({why})"));
        }
    }
    Ok(())
}
