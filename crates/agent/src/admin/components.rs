//! What an uninstall will do with the objects around an operator's CSVs, for people to read.
//!
//! Nothing here decides a deletion: labels only find what is worth naming.

use futures::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube_cache::{Api, ApiError, Meta, Optional, Path};
use olmfleet_lifecycle::inventory::{Disposal, Installations, InventorySpec, Phase};
use olmfleet_lifecycle::labels::{self, OWNER, OWNER_NAMESPACE};
use olmfleet_lifecycle::removal::Operator;
use olmfleet_lifecycle::steps::{BUNDLE_KINDS, CRD, CSV};
use olmfleet_model::labels::Selector;

use super::Item;
use super::uninstall::Outcome;
use crate::inventory;
use crate::paths;

/// Adds the objects of `inventories`, and then those that only carry an operator's labels.
pub async fn list(
    api: &Api,
    all: &Installations,
    namespace: &str,
    operators: &[Operator<'_>],
    inventories: &[&InventorySpec],
    outcome: &mut Outcome,
) -> Result<(), ApiError> {
    let marked =
        |spec: &&InventorySpec| InventorySpec { phase: Phase::Uninstalling, ..(*spec).clone() };
    let marked = Vec::from_iter(inventories.iter().map(marked));
    for decided in inventory::decide(api, all, &Vec::from_iter(&marked)).await? {
        let collection = inventory::object_path("", decided.entry).collection();
        let Meta { metadata } = serde_json::from_value(decided.live)?;
        match decided.disposal {
            Disposal::Delete => outcome.add(Item::new(&collection, &metadata, ""), true),
            Disposal::Retain(why, _) => {
                outcome.add(Item::new(&collection, &metadata, &why.to_string()), false);
            }
        }
    }
    let api = &api.metadata_only();
    for operator in operators {
        let owned = operator.csvs.iter().filter_map(|csv| {
            let owner = Selector::equals(OWNER, labels::name(&csv.metadata)).ok()?;
            Some(owner.and(Selector::equals(OWNER_NAMESPACE, namespace).ok()?))
        });
        let label = Selector::has(&labels::operator_label(&operator.package, namespace));
        let selectors = Vec::from_iter(owned.chain(label));
        let searches = kinds(namespace).flat_map(|kind| {
            selectors
                .iter()
                .map(move |selector| (kind.clone(), kind.clone().labelled(selector.as_str())))
        });
        let lists = searches.map(|(kind, selected)| async move {
            Ok::<_, ApiError>((kind, api.list::<Meta>(&selected).await.optional()?))
        });
        for (kind, found) in try_join_all(lists.collect::<Vec<_>>()).await? {
            for Meta { metadata } in found.into_iter().flatten() {
                let mut owners = metadata.owner_references.iter().flatten().peekable();
                let goes = match owners.peek() {
                    Some(_) => owners.all(|owner| {
                        let mut csvs = operators.iter().flat_map(|operator| &operator.csvs);
                        csvs.any(|csv| csv.metadata.uid.as_ref() == Some(&owner.uid))
                    }),
                    // What is made for a CSV outside its namespace goes by the CSV's finalizer.
                    None => is_finalized(&kind) && labels::label(&metadata, OWNER).is_some(),
                };
                let note =
                    if goes { "" } else { "has the operator's label, but is in no inventory" };
                outcome.add(Item::new(&kind, &metadata, note), goes);
            }
        }
    }
    Ok(())
}

fn is_finalized(kind: &Path) -> bool {
    let rbac = [Path::all::<ClusterRole>(), Path::all::<ClusterRoleBinding>()];
    rbac.contains(kind) || callers().contains(kind)
}

fn callers() -> [Path; 3] {
    [
        Path::all::<ValidatingWebhookConfiguration>(),
        Path::all::<MutatingWebhookConfiguration>(),
        Path::all::<APIService>(),
    ]
}

fn kinds(namespace: &str) -> impl Iterator<Item = Path> {
    let shipped = BUNDLE_KINDS
        .iter()
        .filter(|kind| ![CSV, CRD].contains(kind))
        .map(move |kind| paths::collection(kind, kind.version, namespace));
    callers().into_iter().chain([Path::all::<Deployment>().within(namespace)]).chain(shipped)
}
