//! Which operators go when one is uninstalled.

use std::collections::{BTreeMap, BTreeSet};

use olm_api::{ApiDescription, ClusterServiceVersion, Subscription};
use olmfleet_model::Properties;

use crate::labels::{self, TARGET_NAMESPACES, annotation};
use crate::steps::{GENERATED_BY, PROPERTIES};

/// Annotation on a Subscription: `uninstall` removes its operator when it is deleted.
pub const ON_DELETE: &str = "olmfleet.io/on-delete";
/// Label on a CSV whose Subscription is gone: it goes with the last operator that needs it.
pub const KEPT_FOR_DEPENDENTS: &str = "olmfleet.io/kept-for-dependents";

/// Whether a Subscription asks that its operator go with it.
pub fn uninstalls_on_delete(subscription: &Subscription) -> bool {
    annotation(&subscription.metadata, ON_DELETE) == Some("uninstall")
}

/// One package in one namespace.
#[derive(Default)]
pub struct Operator<'a> {
    /// Its package, or else the name of its CSV.
    pub package: String,
    /// The Subscriptions to it.
    pub subscriptions: Vec<&'a Subscription>,
    /// Its original CSVs: more than one during an upgrade.
    pub csvs: Vec<&'a ClusterServiceVersion>,
    properties: Vec<Properties>,
}

/// What uninstalling a package comes to.
#[derive(Default)]
pub struct Removal<'a> {
    /// The package, then the dependencies that nothing else needs.
    pub leaving: Vec<Operator<'a>>,
    /// Its other dependencies, each with the reason why it stays.
    pub staying: Vec<(Operator<'a>, String)>,
    /// The CSVs, as `namespace/name`, that need the package itself.
    pub dependents: Vec<String>,
}

impl<'a> Removal<'a> {
    /// The leaving operators in the order to delete them, a cycle all at once. A dependency that
    /// went before its dependent would be installed again.
    pub fn stages(&self) -> Vec<Vec<&Operator<'a>>> {
        let mut stages = Vec::new();
        let mut rest = Vec::from_iter(&self.leaving);
        while !rest.is_empty() {
            let is_needed = |one: &&Operator| {
                rest.iter().any(|other| other.package != one.package && other.needs(one))
            };
            let (needed, free): (Vec<_>, Vec<_>) = rest.iter().copied().partition(is_needed);
            let (stage, later) = if free.is_empty() { (needed, free) } else { (free, needed) };
            stages.push(stage);
            rest = later;
        }
        stages
    }
}

type Key<'a> = (&'a str, String);

/// Works out the removal of `package` from `namespace`, given that namespace's Subscriptions and
/// the original CSVs of the whole cluster.
pub fn removal<'a>(
    namespace: &'a str,
    package: &str,
    subscriptions: &[&'a Subscription],
    csvs: &[&'a ClusterServiceVersion],
) -> Removal<'a> {
    let mut all = operators(subscriptions, csvs);
    let root = (namespace, package.to_owned());
    all.entry(root.clone()).or_default().package = package.to_owned();
    let mut leaving = vec![root.clone()];
    let needed_by = |leaving: &[Key], key: &Key| leaving.iter().any(|of| all[of].needs(&all[key]));
    let local: Vec<_> = all.keys().filter(|key| key.0 == namespace).cloned().collect();
    while let Some(next) = local
        .iter()
        .find(|key| !leaving.contains(key) && all[key].is_dependency() && needed_by(&leaving, key))
    {
        leaving.push(next.clone());
    }
    let dependents = |leaving: &[Key], key: &Key| -> Vec<String> {
        let staying = all.iter().filter(|(other, of)| !leaving.contains(other) && !of.is_going());
        staying.filter(|(_, of)| of.needs(&all[key])).flat_map(|(_, of)| of.names()).collect()
    };
    while let Some(kept) =
        (1..leaving.len()).find(|&i| !dependents(&leaving, &leaving[i]).is_empty())
    {
        leaving.remove(kept);
    }
    let staying = local.iter().filter(|key| !leaving.contains(key) && needed_by(&leaving, key));
    let staying: Vec<_> = staying
        .map(|key| match all[key].is_dependency() {
            true => (key, format!("needed by {}", dependents(&leaving, key).join(", "))),
            false => (key, "not installed as a dependency".to_owned()),
        })
        .collect();
    let dependents = dependents(&leaving, &root);
    Removal {
        leaving: leaving.iter().filter_map(|key| all.remove(key)).collect(),
        staying: staying
            .into_iter()
            .filter_map(|(key, why)| Some((all.remove(key)?, why)))
            .collect(),
        dependents,
    }
}

/// The names of the CRDs that a CSV owns or requires.
pub fn crds_used(csv: &ClusterServiceVersion) -> BTreeSet<&str> {
    csv.spec.crds.owned.iter().chain(&csv.spec.crds.required).map(|crd| crd.name.as_str()).collect()
}

/// The package that a CSV was installed from. One that was applied by hand has none.
pub fn package_of(csv: &ClusterServiceVersion, subscriptions: &[&Subscription]) -> Option<String> {
    let subscribed = || {
        subscriptions.iter().find(|subscription| {
            subscription.metadata.namespace == csv.metadata.namespace
                && subscription.status.installed_csv == labels::name(&csv.metadata)
        })
    };
    let recorded = properties(csv).package().map(ToString::to_string);
    recorded.or_else(|| Some(subscribed()?.spec.name.clone()))
}

fn properties(csv: &ClusterServiceVersion) -> Properties {
    let recorded = annotation(&csv.metadata, PROPERTIES).map(Properties::from_annotation);
    recorded.and_then(Result::ok).unwrap_or_default()
}

fn operators<'a>(
    subscriptions: &[&'a Subscription],
    csvs: &[&'a ClusterServiceVersion],
) -> BTreeMap<Key<'a>, Operator<'a>> {
    let mut all = BTreeMap::<Key, Operator>::new();
    for subscription in subscriptions {
        let key = (labels::namespace(&subscription.metadata), subscription.spec.name.clone());
        all.entry(key).or_default().subscriptions.push(subscription);
    }
    for csv in csvs {
        let namespace = labels::namespace(&csv.metadata);
        let package = package_of(csv, subscriptions);
        let package = package.as_deref().unwrap_or(labels::name(&csv.metadata));
        let operator = all.entry((namespace, package.to_owned())).or_default();
        operator.csvs.push(csv);
        operator.properties.push(properties(csv));
    }
    all.iter_mut().for_each(|((_, package), operator)| operator.package.clone_from(package));
    all
}

impl Operator<'_> {
    fn names(&self) -> impl Iterator<Item = String> {
        let name = |of| format!("{}/{}", labels::namespace(of), labels::name(of));
        self.csvs.iter().map(move |csv| name(&csv.metadata))
    }

    /// Whether it is there only because another operator needed it.
    fn is_dependency(&self) -> bool {
        match self.subscriptions.as_slice() {
            [] => self
                .csvs
                .iter()
                .any(|csv| labels::label(&csv.metadata, KEPT_FOR_DEPENDENTS).is_some()),
            all => all.iter().all(|one| annotation(&one.metadata, GENERATED_BY).is_some()),
        }
    }

    /// Whether it is being uninstalled already.
    fn is_going(&self) -> bool {
        match self.subscriptions.as_slice() {
            [] => self.csvs.iter().all(|csv| csv.metadata.deletion_timestamp.is_some()),
            all => all
                .iter()
                .all(|one| one.metadata.deletion_timestamp.is_some() && uninstalls_on_delete(one)),
        }
    }

    fn needs(&self, other: &Self) -> bool {
        let pairs = || self.csvs.iter().flat_map(|of| other.csvs.iter().map(move |by| (of, by)));
        let mut requirements = self.properties.iter().flat_map(Properties::requires);
        pairs().any(|(of, by)| serves(by, labels::namespace(&of.metadata)))
            && (pairs().any(|(of, by)| requires_api_of(of, by))
                || requirements
                    .any(|wanted| other.properties.iter().any(|has| wanted.matches(has))))
    }
}

fn serves(csv: &ClusterServiceVersion, namespace: &str) -> bool {
    let reaches = |targets: &str| targets.is_empty() || targets.split(',').any(|t| t == namespace);
    labels::namespace(&csv.metadata) == namespace
        || annotation(&csv.metadata, TARGET_NAMESPACES).is_some_and(reaches)
}

fn requires_api_of(csv: &ClusterServiceVersion, provider: &ClusterServiceVersion) -> bool {
    let overlap = |required: &[ApiDescription],
                   owned: &[ApiDescription],
                   id: fn(&ApiDescription) -> [&str; 2]| {
        required.iter().any(|wanted| owned.iter().any(|has| id(wanted) == id(has)))
    };
    let (needs, has) = (&csv.spec, &provider.spec);
    overlap(&needs.crds.required, &has.crds.owned, |api| [&api.name, &api.version])
        || overlap(&needs.api_services.required, &has.api_services.owned, |api| {
            [&api.group, &api.kind]
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each operator is its name and what it needs. `+name` has a generated Subscription, `-name`
    /// is being pruned, and `other/name` is in another namespace.
    fn remove(package: &str, installed: &[(&str, &[&str])]) -> String {
        let mut subscriptions = Vec::<Subscription>::new();
        let mut csvs = Vec::new();
        for (entry, needs) in installed {
            let plain = entry.trim_start_matches(['+', '-']);
            let (namespace, name) = plain.split_once('/').unwrap_or(("shop", plain));
            let mut metadata = json!({"namespace": namespace, "name": name});
            let required: Vec<_> = needs.iter().map(|name| json!({"name": name})).collect();
            let spec = json!({"customresourcedefinitions": {"owned": [{"name": name}], "required": required}});
            metadata["annotations"] = json!({TARGET_NAMESPACES: "shop,served"});
            csvs.push(
                ClusterServiceVersion::from_manifest(json!({"metadata": metadata, "spec": spec}))
                    .unwrap(),
            );
            if entry.starts_with('+') {
                metadata["annotations"] = json!({GENERATED_BY: "plan"});
            } else if entry.starts_with('-') {
                metadata["annotations"] = json!({ON_DELETE: "uninstall"});
                metadata["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
            }
            let subscription = json!({"metadata": metadata, "spec": {"name": name}, "status": {"installedCSV": name}});
            subscriptions.push(serde_json::from_value(subscription).unwrap());
        }
        let found =
            removal("shop", package, &Vec::from_iter(&subscriptions), &Vec::from_iter(&csvs));
        let leaving = found.stages().into_iter().map(|stage| {
            Vec::from_iter(stage.iter().map(|operator| operator.package.as_str())).join("+")
        });
        let staying =
            found.staying.iter().map(|(operator, why)| format!("({}: {why})", operator.package));
        let dependents = found.dependents.iter().map(|name| format!("!{name}"));
        leaving.chain(staying).chain(dependents).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn dependencies_go_at_any_depth_and_in_cycles() {
        assert_eq!(
            remove("a", &[("a", &["b"]), ("+b", &["c"]), ("+c", &["b"]), ("+d", &[])]),
            "a b+c"
        );
    }

    #[test]
    fn what_another_operator_needs_stays_with_its_own_dependencies() {
        let installed: &[(_, &[_])] = &[("a", &["b"]), ("+b", &["c"]), ("+c", &[]), ("x", &["b"])];
        assert_eq!(remove("a", installed), "a (b: needed by shop/x)");
    }

    #[test]
    fn another_namespace_counts_only_if_it_is_served() {
        assert_eq!(remove("a", &[("a", &["b"]), ("+b", &[]), ("far/x", &["b"])]), "a b");
        assert_eq!(remove("b", &[("b", &[]), ("served/x", &["b"])]), "b !served/x");
    }

    #[test]
    fn a_dependency_goes_after_all_that_need_it() {
        assert_eq!(remove("a", &[("a", &["b", "c"]), ("+b", &[]), ("+c", &["b"])]), "a c b");
    }

    #[test]
    fn what_a_person_subscribed_to_stays() {
        assert_eq!(
            remove("a", &[("a", &["b"]), ("b", &[])]),
            "a (b: not installed as a dependency)"
        );
    }

    #[test]
    fn operators_that_are_pruned_together_do_not_hold_each_other() {
        assert_eq!(remove("b", &[("-a", &["b"]), ("-b", &[])]), "b");
    }
}
