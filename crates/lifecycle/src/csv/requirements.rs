//! What must exist before an operator starts: `status.requirementStatus`.

use std::collections::BTreeSet;

use olm_api::{
    ApiDescription, DependentStatus, GroupVersionKind, Permission, PolicyRule,
    RequirementState as State, RequirementStatus,
};
use olmfleet_model::Version;

use super::cluster::{items, name_of, namespace_of, text};
use super::{Chain, Cluster, Csv, Kind, api_services, rights};
use crate::permissions::account as account_of;

/// How many unmet requirements a message names.
const NAMED: usize = 3;

/// Every requirement of a CSV, in a fixed order.
pub(super) fn check(csv: &Csv, chain: &Chain, cluster: &dyn Cluster) -> Vec<RequirementStatus> {
    let spec = &csv.spec;
    let crds = spec.crds.owned.iter().chain(&spec.crds.required);
    let crds: BTreeSet<&str> = crds.map(|api| api.name.as_str()).collect();
    let permissions =
        spec.install.spec.permissions.iter().chain(&spec.install.spec.cluster_permissions);
    let accounts: BTreeSet<&str> = permissions.map(account_of).collect();
    (kube_version(csv, cluster).into_iter())
        .chain(crds.into_iter().map(|name| crd(name, csv, chain, cluster)))
        .chain(spec.api_services.required.iter().map(|api| required_api(api, cluster)))
        .chain(spec.api_services.owned.iter().map(|api| owned_api(api, csv)))
        .chain(spec.native_apis.iter().map(|api| native_api(api, cluster)))
        .chain(accounts.into_iter().map(|name| account(name, csv, cluster)))
        .collect()
}

fn is_met(entry: &RequirementStatus) -> bool {
    matches!(entry.status, State::Present | State::DeploymentFound)
}

pub(super) fn are_met(requirements: &[RequirementStatus]) -> bool {
    requirements.iter().all(is_met)
}

/// The first requirements that are not met, each with its object, if there are any.
pub(super) fn unmet(requirements: &[RequirementStatus]) -> Option<String> {
    let describe = |entry: &RequirementStatus| {
        let why = if entry.message.is_empty() { entry.status.as_str() } else { &entry.message };
        format!("{} {}: {why}", entry.kind, entry.name)
    };
    let unmet = Vec::from_iter(requirements.iter().filter(|entry| !is_met(entry)).map(describe));
    let more = unmet.len().checked_sub(NAMED).filter(|more| *more > 0);
    let named = unmet.into_iter().take(NAMED).chain(more.map(|more| format!("and {more} more")));
    Some(Vec::from_iter(named).join("; ")).filter(|named| !named.is_empty())
}

fn entry(
    [group, version, kind]: [&str; 3],
    name: &str,
    (status, message): (State, &str),
) -> RequirementStatus {
    RequirementStatus {
        group: group.to_owned(),
        version: version.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
        status,
        message: message.to_owned(),
        ..RequirementStatus::default()
    }
}

fn kube_version(csv: &Csv, cluster: &dyn Cluster) -> Option<RequirementStatus> {
    let least = Some(&csv.spec.min_kube_version).filter(|version| !version.is_empty())?;
    let server = cluster.version();
    let parse = |version: &str| version.trim_start_matches('v').parse::<Version>().ok();
    // An emulated version names no patch, and has the fixes of all.
    let release = server.split(['-', '+']).next();
    let release =
        release.and_then(|name| parse(name).or_else(|| parse(&format!("{name}.{}", u32::MAX))));
    let (state, message) = match (parse(least), release) {
        (None, _) => (State::PresentNotSatisfied, "CSV version parsing error".to_owned()),
        (_, None) => (State::PresentNotSatisfied, "Server version parsing error".to_owned()),
        (Some(wanted), Some(release)) if wanted > release => (
            State::PresentNotSatisfied,
            format!(
                "CSV version requirement not met: minKubeVersion ({least}) > server version ({server})"
            ),
        ),
        _ => (
            State::Present,
            format!("CSV minKubeVersion ({least}) less than server version ({server})"),
        ),
    };
    Some(entry(
        [olm_api::GROUP, "v1alpha1", "ClusterServiceVersion"],
        name_of(csv),
        (state, &message),
    ))
}

fn crd(name: &str, csv: &Csv, chain: &Chain, cluster: &dyn Cluster) -> RequirementStatus {
    let kind = ["apiextensions.k8s.io", "v1", "CustomResourceDefinition"];
    let Some(crd) = cluster.crd(name) else {
        return entry(kind, name, (State::NotPresent, "CRD is not present"));
    };
    let crds = &csv.spec.crds;
    let served = |apis: &[ApiDescription]| -> Vec<bool> {
        let described = apis.iter().filter(|api| api.name == name);
        described.map(|api| crd.served.contains(&api.version)).collect()
    };
    let (owned, required) = (served(&crds.owned), served(&crds.required));
    let came_with = |csv: &Csv| {
        crd.installed_alongside.contains(&format!("{}/{}", namespace_of(csv), name_of(csv)))
    };
    // Until the plan has updated it, it is the CRD of the version before.
    let is_stale = !owned.is_empty()
        && !came_with(csv)
        && chain.earlier.iter().any(|earlier| came_with(earlier));
    // Real CSVs still list versions that their own CRD has retired, and no wait brings those back.
    let has_owned = !owned.contains(&false) || came_with(csv) && owned.contains(&true);
    let outcome = if !has_owned || required.contains(&false) {
        (State::NotPresent, "CRD version not served")
    } else if !crd.established {
        (
            State::PresentNotAvailable,
            "CRD is present but the Established condition is False (not available)",
        )
    } else if is_stale {
        (State::PresentNotSatisfied, "CRD installed alongside other CSV(s)")
    } else {
        (State::Present, "CRD is present and Established condition is true")
    };
    let uuid = if outcome.0 == State::Present { crd.uid } else { String::new() };
    RequirementStatus { uuid, ..entry(kind, name, outcome) }
}

const API_SERVICE: [&str; 3] = ["apiregistration.k8s.io", "v1", "APIService"];

fn required_api(api: &ApiDescription, cluster: &dyn Cluster) -> RequirementStatus {
    let name = api_services::name(api);
    match api_services::live(api, cluster).filter(|_| api_services::is_available(api, cluster)) {
        Some(live) => RequirementStatus {
            uuid: text(&live, "/metadata/uid").to_owned(),
            ..entry(API_SERVICE, &name, (State::Present, ""))
        },
        None => entry(API_SERVICE, &name, (State::NotPresent, "APIService is not available")),
    }
}

fn owned_api(api: &ApiDescription, csv: &Csv) -> RequirementStatus {
    let found = csv.spec.install.spec.deployments.iter().any(|d| d.name == api.deployment_name);
    let state = if found { State::DeploymentFound } else { State::DeploymentNotFound };
    entry(API_SERVICE, &api_services::name(api), (state, ""))
}

fn native_api(api: &GroupVersionKind, cluster: &dyn Cluster) -> RequirementStatus {
    let outcome = if cluster.serves(api) {
        (State::Present, "Native API exists")
    } else {
        (State::NotPresent, "Native API does not exist")
    };
    entry([&api.group, &api.version, &api.kind], &format!("{}.{}", api.version, api.group), outcome)
}

fn account(name: &str, csv: &Csv, cluster: &dyn Cluster) -> RequirementStatus {
    let kind = ["", "v1", "ServiceAccount"];
    let Some(live) = cluster.get(Kind::ServiceAccount, namespace_of(csv), name) else {
        return entry(kind, name, (State::NotPresent, "Service account does not exist"));
    };
    let owners = items(&live["metadata"]["ownerReferences"]).iter();
    let owners: Vec<_> = owners.filter(|owner| owner["kind"] == "ClusterServiceVersion").collect();
    if !owners.is_empty()
        && !owners.iter().any(|o| o["uid"].as_str() == csv.metadata.uid.as_deref())
    {
        let message = "Service account is owned by another ClusterServiceVersion";
        return entry(kind, name, (State::PresentNotSatisfied, message));
    }
    let grants = cluster.grants(namespace_of(csv), name);
    let everywhere: Vec<&PolicyRule> = grants.cluster.iter().collect();
    let here: Vec<&PolicyRule> = grants.namespaced.iter().chain(&grants.cluster).collect();
    let strategy = &csv.spec.install.spec;
    let mut dependents = rules(name, "namespaced", &strategy.permissions, &here);
    dependents.extend(rules(name, "cluster", &strategy.cluster_permissions, &everywhere));
    let outcome = if dependents.iter().all(|rule| rule.status == State::Satisfied) {
        (State::Present, "")
    } else {
        (State::PresentNotSatisfied, "Policy rule not satisfied for service account")
    };
    RequirementStatus { dependents, ..entry(kind, name, outcome) }
}

fn rules(
    account: &str,
    scope: &str,
    permissions: &[Permission],
    held: &[&PolicyRule],
) -> Vec<DependentStatus> {
    let permissions = permissions.iter().filter(|p| account_of(p) == account);
    (permissions.flat_map(|permission| &permission.rules))
        .map(|rule| DependentStatus {
            group: "rbac.authorization.k8s.io".to_owned(),
            version: "v1".to_owned(),
            kind: "PolicyRule".to_owned(),
            status: if rights::is_granted(rule, held) {
                State::Satisfied
            } else {
                State::NotSatisfied
            },
            message: format!("{scope} rule:{}", rule_json(rule)),
            uuid: String::new(),
        })
        .collect()
}

/// A rule with its fields in the order that Kubernetes prints them.
fn rule_json(rule: &PolicyRule) -> String {
    let lists = [
        ("verbs", Some(&rule.verbs)),
        ("apiGroups", rule.api_groups.as_ref()),
        ("resources", rule.resources.as_ref()),
        ("resourceNames", rule.resource_names.as_ref()),
        ("nonResourceURLs", rule.non_resource_urls.as_ref()),
    ];
    let fields = lists.into_iter().filter_map(|(key, list)| {
        list.filter(|list| !list.is_empty())
            .map(|list| format!("{key:?}:{}", serde_json::json!(list)))
    });
    format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
}
