//! CRDs are cluster-wide, so a plan in one namespace may meet those of others.

use olmfleet_catalog::Version;
use olmfleet_lifecycle::{
    json::{items, text},
    labels::{label, operator_label},
    steps::{CRD, alongside},
};
use serde_json::Value;

use super::work::Work;
use crate::{
    cluster::{Api, Key},
    context::Context,
};

/// The client that writes a step. The agent lends its own rights for the CRDs of operators, but not
/// for one that no bundle brought: a tenant could otherwise rewrite the OperatorGroup's schema.
pub fn writer<'a>(ctx: &'a Context, installer: &'a Api, work: &Work) -> &'a Api {
    let is_an_operators = work.live.as_ref().is_none_or(|live| alongside(live).next().is_some());
    if work.step.kind == CRD && is_an_operators { &ctx.api } else { installer }
}

/// A newer version of the same operator, in another namespace, whose definition of this CRD must
/// stay: putting back an older schema would drop fields from its objects.
pub fn newer_user(ctx: &Context, work: &Work, live: &Value) -> Option<Key> {
    let served = |crd: &Value| -> Vec<String> {
        let versions = items(&crd["spec"]["versions"]).iter().filter(|it| it["served"] == true);
        versions.map(|it| text(&it["name"]).to_owned()).collect()
    };
    if !served(&work.step.manifest).iter().any(|version| served(live).contains(version)) {
        return None;
    }
    let ours = Version::parse_tolerant(&work.version).ok()?;
    let elsewhere = alongside(live).filter(|(namespace, _)| *namespace != work.step.namespace);
    elsewhere.map(|(namespace, name)| Key::new(namespace, name)).find(|key| {
        ctx.csvs.get(key).is_some_and(|csv| {
            label(&csv.metadata, &operator_label(work.package.as_str(), &key.namespace)).is_some()
                && Version::parse_tolerant(&csv.spec.version).is_ok_and(|theirs| theirs > ours)
        })
    })
}
