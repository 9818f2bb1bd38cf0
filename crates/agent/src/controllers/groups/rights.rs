//! Keeps each operator's rights in step with its group's targets: projected into listed
//! namespaces, or lifted to the cluster for a global group.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::Resource;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cache::{Api, ApiError, Key, Queue};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::csv::is_granted;
use olmfleet_lifecycle::group::{Grant, LIFTED, Problem, Reach};
use olmfleet_lifecycle::labels::{self, COPIED_FROM, Owner};
use olmfleet_model::Targets;

use super::api_roles;
use super::rbac::{self, Rbac, RbacUpdate};
use crate::state::{Caches, Problems, held_rules, tenancy};

pub async fn run(caches: Arc<Caches>, api: Api, problems: Arc<Problems>) {
    let queue = Queue::of_objects("operator rights");
    let add = queue.clone();
    caches.csvs.subscribe(move |key, _, _| add.add(key.clone()));
    let add = queue.clone();
    tenancy::on_verdict_change(&caches, move |key| add.add(key));
    let (add, csvs) = (queue.clone(), caches.csvs.clone());
    caches.copies.subscribe(move |key, old, new| {
        let Some(copy) = new.filter(|new| old.is_none_or(|old| old.uid != new.uid)) else { return };
        let source = Key::new(&copy.home, &key.name);
        if csvs.get(&source).is_some_and(|csv| Targets::of_csv(&csv) != Some(Targets::All)) {
            add.add(source);
        }
    });
    subscribe::<Role>(&caches, &queue);
    subscribe::<RoleBinding>(&caches, &queue);
    subscribe::<ClusterRole>(&caches, &queue);
    subscribe::<ClusterRoleBinding>(&caches, &queue);
    queue.run(4, |key| reconcile(&caches, &api, &problems, key)).await;
}

/// A role or binding concerns the CSV it was made for or, being someone else's, any CSV whose
/// accounts or installer it may give rights to.
fn subscribe<K: Rbac>(caches: &Caches, queue: &Queue<Key>) {
    let (queue, csvs) = (queue.clone(), caches.csvs.clone());
    K::cache(caches).subscribe(move |key, old, new| {
        for metadata in old.into_iter().chain(new).map(K::metadata) {
            if let Some(csv) = source(metadata) {
                queue.add(csv);
                continue;
            }
            let concerned = csvs.select(|home, csv| {
                ["", &home.namespace].contains(&key.namespace.as_str())
                    || Targets::of_csv(csv)
                        .is_some_and(|t| t != Targets::All && t.contains(&key.namespace))
            });
            concerned.into_iter().for_each(|(csv, _)| queue.add(csv));
        }
    });
}

/// The original CSV that labels tie an object to.
fn source(metadata: &ObjectMeta) -> Option<Key> {
    let owner = Owner::of(metadata).filter(|owner| owner.kind == ClusterServiceVersion::KIND)?;
    Some(Key::new(labels::label(metadata, COPIED_FROM).unwrap_or(owner.namespace), owner.name))
}

fn is_extension(metadata: &ObjectMeta) -> bool {
    let marker = if metadata.namespace.is_some() { COPIED_FROM } else { LIFTED };
    labels::label(metadata, marker).is_some()
}

async fn reconcile(
    caches: &Caches,
    api: &Api,
    problems: &Problems,
    key: Key,
) -> Result<(), String> {
    if caches.csvs.is_malformed(&key) {
        return Ok(());
    }
    let csv = caches.csvs.get(&key);
    let member = Member {
        caches,
        key: &key,
        grants: csv.as_deref().map(Grant::of).unwrap_or_default(),
        reach: csv.as_deref().map_or(Reach::Nowhere, |csv| tenancy::reach(caches, csv)),
    };
    let mut failures = member.extend(api).await;
    if let Err(error) = member.take_back(api).await {
        failures.push(format!("cannot take rights back: {error}"));
    }
    if let Some(csv) = csv.filter(|_| matches!(member.reach, Reach::Serves(_))) {
        failures.extend(api_roles::ensure(caches, api, &csv).await);
    }
    problems.report(Problem::Rbac, &key, &failures);
    failures.into_iter().next().map_or(Ok(()), Err)
}

struct Member<'a> {
    caches: &'a Caches,
    key: &'a Key,
    grants: Vec<Grant>,
    reach: Reach,
}

impl Member<'_> {
    /// Writes what is missing or has drifted, with the installer's rights. Returns what failed.
    async fn extend(&self, api: &Api) -> Vec<String> {
        let outcomes = stream::iter(self.missing()).map(|pair| self.write(api, pair)).buffered(4);
        outcomes.collect::<Vec<_>>().await.into_iter().filter_map(Result::err).collect()
    }

    /// Each role with its binding, where either is missing or has drifted.
    fn missing(&self) -> Vec<[RbacUpdate; 2]> {
        let Reach::Serves(targets) = &self.reach else { return Vec::new() };
        // A CSV can ask for anything. Only what its account was given at home goes further.
        let earned = self.grants.iter().filter(|grant| self.holds(grant, &self.key.namespace));
        earned
            .flat_map(|grant| match targets {
                Targets::All => Vec::from_iter(self.lifted(grant)),
                Targets::List(names) => {
                    names.iter().filter_map(|ns| self.projected(grant, ns)).collect()
                }
            })
            .filter(|pair| pair.iter().any(RbacUpdate::is_needed))
            .collect()
    }

    async fn write(&self, api: &Api, pair: [RbacUpdate; 2]) -> Result<(), String> {
        let api =
            self.caches.installer(api, &self.key.namespace).map_err(|error| error.to_string())?;
        for change in pair {
            match change.make(&api).await {
                Ok(()) | Err(ApiError::Terminating(_)) => {}
                Err(error) => return Err(format!("cannot write {}: {error}", change.path)),
            }
        }
        Ok(())
    }

    fn lifted(&self, grant: &Grant) -> Option<[RbacUpdate; 2]> {
        let (role, binding) = grant.lifted(&self.lifted_name(grant));
        self.unless_held(
            grant,
            "",
            [RbacUpdate::to(self.caches, &role), RbacUpdate::to(self.caches, &binding)],
        )
    }

    fn lifted_name(&self, grant: &Grant) -> String {
        let owner_of = |name: &str| source(&self.caches.cluster_roles.named(name)?.metadata);
        let qualified = grant.qualified_name();
        let taken = owner_of(grant.name()).is_some_and(|owner| owner != *self.key);
        if taken || owner_of(&qualified).is_some() { qualified } else { grant.name().to_owned() }
    }

    fn projected(&self, grant: &Grant, target: &str) -> Option<[RbacUpdate; 2]> {
        let key = Key::new(target, &self.key.name);
        // An original that has just replaced the copy has roles of the same names.
        let copy = self.caches.copies.get(&key).filter(|_| self.caches.csvs.get(&key).is_none())?;
        if *copy.home != self.key.namespace || !self.caches.is_active(target) {
            return None;
        }
        let (role, binding) = grant.projected(target, &copy.uid);
        self.unless_held(
            grant,
            target,
            [RbacUpdate::to(self.caches, &role), RbacUpdate::to(self.caches, &binding)],
        )
    }

    fn unless_held(
        &self,
        grant: &Grant,
        namespace: &str,
        pair: [RbacUpdate; 2],
    ) -> Option<[RbacUpdate; 2]> {
        (pair.iter().any(RbacUpdate::exists) || !self.holds(grant, namespace)).then_some(pair)
    }

    /// Whether the account has a grant's rights in a namespace, or with `""` in all, by bindings
    /// that will last: neither these extensions, nor those of a version being replaced.
    fn holds(&self, grant: &Grant, namespace: &str) -> bool {
        let account = Key::new(&self.key.namespace, grant.account());
        let lasts = |binding: &ObjectMeta| {
            !is_extension(binding) && source(binding).is_none_or(|owner| owner == *self.key)
        };
        let scopes = BTreeSet::from(["", namespace]).into_iter();
        let held: Vec<_> =
            scopes.flat_map(|scope| held_rules(self.caches, &account, scope, &lasts)).collect();
        let held = Vec::from_iter(&held);
        grant.rules().iter().all(|rule| is_granted(rule, &held))
    }

    async fn take_back(&self, api: &Api) -> Result<(), ApiError> {
        let bindings =
            self.remove::<ClusterRoleBinding>(api).await.and(self.remove::<RoleBinding>(api).await);
        bindings.and(self.remove::<ClusterRole>(api).await).and(self.remove::<Role>(api).await)
    }

    async fn remove<K: Rbac>(&self, api: &Api) -> Result<(), ApiError> {
        let mut outcome = Ok(());
        for (_, object) in
            K::cache(self.caches).select(|key, object| self.is_surplus(key, object.metadata()))
        {
            outcome = outcome.and(rbac::delete(api, &*object).await);
        }
        outcome
    }

    fn is_surplus(&self, key: &Key, metadata: &ObjectMeta) -> bool {
        // A person's copy of one of these keeps its labels. Generated names begin as the CSV's does.
        let ours = labels::label(metadata, labels::OWNER) == Some(&self.key.name)
            && key.name.starts_with(&format!("{:.24}", self.key.name))
            && source(metadata).as_ref() == Some(self.key);
        if !ours || metadata.deletion_timestamp.is_some() {
            return false;
        }
        let granted =
            self.grants.iter().any(|g| key.name == g.name() || key.name == g.qualified_name());
        let (extension, reached) = match (key.namespace.as_str(), self.reach.kept()) {
            // What upstream lifted has no marker, and is known by its name.
            ("", kept) => (granted || is_extension(metadata), kept == Some(&Targets::All)),
            (target, kept) => {
                let listed =
                    kept.is_some_and(|kept| *kept != Targets::All && kept.contains(target));
                (is_extension(metadata), listed)
            }
        };
        extension && !(granted && reached)
    }
}

#[cfg(test)]
mod tests {
    use kube_cache::Path;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{caches, object};

    #[test]
    fn only_rights_that_an_account_holds_at_home_are_lifted_to_the_cluster() {
        let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
        let install = json!({"strategy": "deployment", "spec": {"permissions": [{"serviceAccountName": "a", "rules": rules}]}});
        let caches = caches([
            object("ClusterServiceVersion", "team/a", json!({"spec": {"install": install}})),
            object("Role", "team/reader", json!({"rules": rules})),
        ]);
        let key = Key::new("team", "a");
        let grants = Grant::of(&caches.csvs.get(&key).unwrap());
        let member =
            Member { caches: &caches, key: &key, grants, reach: Reach::Serves(Targets::All) };
        assert!(member.missing().is_empty());

        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"},
            "subjects": [{"kind": "ServiceAccount", "name": "a"}],
        });
        caches.role_bindings.insert(&object("RoleBinding", "team/reader", binding));
        let kinds = member.missing().into_iter().flatten().map(|update| update.path.collection());
        assert_eq!(
            Vec::from_iter(kinds),
            [Path::all::<ClusterRole>(), Path::all::<ClusterRoleBinding>()]
        );
    }
}
