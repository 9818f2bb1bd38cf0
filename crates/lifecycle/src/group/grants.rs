//! An operator's namespaced permissions, extended to the namespaces that it watches.

use k8s_openapi::{
    Resource,
    api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use olm_api::{ClusterServiceVersion, StringMap};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::roles::rule;
use crate::{
    hash,
    labels::{self, COPIED_FROM, Owner, owner_reference},
    permissions,
};

/// Label on the ClusterRoles and ClusterRoleBindings that a global group's members get.
pub const LIFTED: &str = "olmfleet.io/lifted";

/// One entry of a CSV's `permissions`. It comes from the CSV, never from the Roles beside it.
#[derive(Clone, Debug)]
pub struct Grant {
    role: Role,
    binding: RoleBinding,
    csv: ObjectMeta,
}

impl Grant {
    /// The grants of an original CSV.
    pub fn of(csv: &ClusterServiceVersion) -> Vec<Self> {
        let ObjectMeta { name, namespace, .. } = csv.metadata.clone();
        let owner = ObjectMeta { name, namespace, ..ObjectMeta::default() };
        let (name, home) = (labels::name(&owner), labels::namespace(&owner));
        let manifests = permissions::grants(name, home, &csv.spec.install.spec);
        let pairs = of_kind(&manifests).zip(of_kind(&manifests));
        pairs.map(|(role, binding)| Self { role, binding, csv: owner.clone() }).collect()
    }

    /// The name of its role and its binding.
    pub fn name(&self) -> &str {
        labels::name(&self.role.metadata)
    }

    /// The name to lift it under when the same CSV in another namespace has taken [`Self::name`].
    pub fn qualified_name(&self) -> String {
        format!("{}-{}", self.name(), hash::fnv(labels::namespace(&self.csv)))
    }

    /// The ServiceAccount that it is for.
    pub fn account(&self) -> &str {
        self.binding.subjects.iter().flatten().next().map_or("", |subject| &subject.name)
    }

    /// What it allows.
    pub fn rules(&self) -> &[PolicyRule] {
        self.role.rules.as_deref().unwrap_or_default()
    }

    /// The grant in one target namespace, owned by the CSV's copy there.
    pub fn projected(&self, target: &str, copy_uid: &str) -> (Role, RoleBinding) {
        let namespace = Some(target.to_owned());
        let copy = ObjectMeta { namespace, uid: Some(copy_uid.to_owned()), ..self.csv.clone() };
        let mut role = self.role.clone();
        let mut binding = self.binding.clone();
        for metadata in [&mut role.metadata, &mut binding.metadata] {
            metadata.namespace = copy.namespace.clone();
            metadata.owner_references = Some(vec![owner_reference::<ClusterServiceVersion>(&copy)]);
            label(metadata, &copy, COPIED_FROM, labels::namespace(&self.csv));
        }
        (role, binding)
    }

    /// The grant in every namespace, which includes seeing which there are.
    pub fn lifted(&self, name: &str) -> (ClusterRole, ClusterRoleBinding) {
        let metadata = |source: &ObjectMeta| {
            let mut metadata = ObjectMeta { name: Some(name.to_owned()), ..source.clone() };
            label(&mut metadata, &self.csv, LIFTED, "true");
            metadata
        };
        let namespaces = rule(&["get", "list", "watch"], "", "namespaces");
        let role = ClusterRole {
            metadata: metadata(&self.role.metadata),
            rules: Some(self.rules().iter().cloned().chain([namespaces]).collect()),
            aggregation_rule: None,
        };
        let kind = ClusterRole::KIND.to_owned();
        let binding = ClusterRoleBinding {
            metadata: metadata(&self.binding.metadata),
            role_ref: RoleRef { kind, name: name.to_owned(), ..self.binding.role_ref.clone() },
            subjects: self.binding.subjects.clone(),
        };
        (role, binding)
    }
}

fn of_kind<K: Resource + DeserializeOwned>(manifests: &[Value]) -> impl Iterator<Item = K> {
    let manifests = manifests.iter().filter(|manifest| manifest["kind"] == K::KIND);
    manifests.filter_map(|manifest| K::deserialize(manifest).ok())
}

fn label(metadata: &mut ObjectMeta, owner: &ObjectMeta, key: &str, value: &str) {
    let labels = metadata.labels.get_or_insert_with(StringMap::new);
    labels.extend(Owner::new::<ClusterServiceVersion>(owner).labels());
    labels.insert(key.to_owned(), value.to_owned());
}
