//! What an operator's installation has left in a cluster, in a form that two can be compared in.

use std::collections::BTreeSet;

use anyhow::ensure;

use crate::*;

/// The kinds to look at, each with the fields that must come out the same.
const FIELDS: &[(Kind, &[&str])] = &[
    (SUBSCRIPTION, &["/status/installedCSV", "/status/currentCSV", "/status/state"]),
    (INSTALL_PLAN, &["/spec/clusterServiceVersionNames", "/status/phase"]),
    (CSV, &["/metadata/name", "/status/phase", "/status/reason"]),
    (OPERATOR_CONDITION, &["/metadata/name", "/spec"]),
    (DEPLOYMENT, &["/spec/template/spec", "/status/readyReplicas"]),
    (SERVICE_ACCOUNT, &["/metadata/name"]),
    (ROLE, &["/rules"]),
    (ROLE_BINDING, &["/subjects"]),
    (CLUSTER_ROLE, &["/rules"]),
    (CLUSTER_ROLE_BINDING, &["/subjects"]),
];

/// A line for each object, with the stage's name taken out. `target` is its other namespace.
pub fn describe(s: &Stage, target: &str) -> Result<Vec<String>> {
    let crd = s.api.get(CRD, "", &format!("widgets.{}.example.com", s.name))?;
    let mut lines = vec![format!("CRD {}", crd["spec"]["versions"])];
    for (kind, fields) in FIELDS {
        let objects = match kind.plural.starts_with("clusterrole") {
            true => s.api.list(*kind, "", &format!("olm.owner.namespace={}", s.name))?,
            false => [s.list(*kind, "")?, s.api.list(*kind, target, "")?].concat(),
        };
        for object in objects {
            let common = ["/metadata/namespace", "/metadata/labels/olm.owner"].iter();
            let values = common.chain(*fields).map(|field| object.pointer(field).cloned());
            lines.push(format!("{} {}", kind.plural, Value::from_iter(values)));
        }
    }
    let mut lines: Vec<_> = lines.iter().map(|line| line.replace(&s.name, "NAME")).collect();
    lines.sort();
    Ok(lines)
}

/// The names of the stage's plans. It fails if two are for the same bundles.
pub fn distinct_plans(s: &Stage) -> Result<Vec<String>> {
    let plans = s.list(INSTALL_PLAN, "")?;
    let bundles = plans.iter().map(|plan| plan["spec"]["clusterServiceVersionNames"].to_string());
    let bundles: Vec<_> = bundles.collect();
    ensure!(BTreeSet::from_iter(&bundles).len() == plans.len(), "duplicate plans: {bundles:?}");
    Ok(plans.iter().map(|plan| text(&plan["metadata"]["name"]).to_owned()).collect())
}
