//! The labels and annotations that tie objects to their owners.

use k8s_openapi::{
    Resource,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use olm_api::{ClusterServiceVersion, CsvReason, StringMap};
pub use olmfleet_model::annotations::TARGET_NAMESPACES;

/// Label: the owner's name.
pub const OWNER: &str = "olm.owner";
/// Label: the owner's namespace.
pub const OWNER_NAMESPACE: &str = "olm.owner.namespace";
/// Label: the owner's kind.
pub const OWNER_KIND: &str = "olm.owner.kind";
/// Label, `"true"` on everything that is managed for an operator.
pub const MANAGED: &str = "olm.managed";
/// Label: the namespace that holds the original.
pub const COPIED_FROM: &str = "olm.copiedFrom";
/// Annotation on a CSV: its OperatorGroup.
pub const OPERATOR_GROUP: &str = "olm.operatorGroup";
/// Annotation on a CSV: the namespace that the operator runs in.
pub const OPERATOR_NAMESPACE: &str = "olm.operatorNamespace";

/// An object's name.
pub fn name(metadata: &ObjectMeta) -> &str {
    metadata.name.as_deref().unwrap_or_default()
}

/// An object's namespace; empty if it has none.
pub fn namespace(metadata: &ObjectMeta) -> &str {
    metadata.namespace.as_deref().unwrap_or_default()
}

/// The value of a label.
pub fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

/// The value of an annotation.
pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Whether a CSV only announces an operator that runs in another namespace.
pub fn is_copy(csv: &ClusterServiceVersion) -> bool {
    let home = annotation(&csv.metadata, OPERATOR_NAMESPACE);
    label(&csv.metadata, COPIED_FROM).is_some()
        || csv.status.reason == Some(CsvReason::Copied)
        || home.is_some_and(|home| home != namespace(&csv.metadata))
}

/// An owner as labels name it. Unlike an ownerReference, this works across namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner<'a> {
    /// Its kind.
    pub kind: &'a str,
    /// Its namespace.
    pub namespace: &'a str,
    /// Its name.
    pub name: &'a str,
}

impl<'a> Owner<'a> {
    /// An object of the kind `K`, as an owner.
    pub fn new<K: Resource>(owner: &'a ObjectMeta) -> Self {
        Self { kind: K::KIND, namespace: namespace(owner), name: name(owner) }
    }

    /// The owner that an object's labels name.
    pub fn of(owned: &'a ObjectMeta) -> Option<Self> {
        Some(Self {
            kind: label(owned, OWNER_KIND)?,
            namespace: label(owned, OWNER_NAMESPACE)?,
            name: label(owned, OWNER)?,
        })
    }

    /// Whether an object's labels name this owner.
    pub fn owns(self, owned: &ObjectMeta) -> bool {
        Owner::of(owned) == Some(self)
    }

    /// The three owner labels, and [`MANAGED`].
    pub fn labels(self) -> StringMap {
        let owner =
            [(OWNER, self.name), (OWNER_NAMESPACE, self.namespace), (OWNER_KIND, self.kind)];
        let labels = owner.into_iter().chain([(MANAGED, "true")]);
        labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

/// An ownerReference to an object of the kind `K`, which neither controls nor blocks deletion.
pub fn owner_reference<K: Resource>(owner: &ObjectMeta) -> OwnerReference {
    OwnerReference {
        api_version: K::API_VERSION.to_owned(),
        kind: K::KIND.to_owned(),
        name: name(owner).to_owned(),
        uid: owner.uid.clone().unwrap_or_default(),
        controller: Some(false),
        block_owner_deletion: Some(false),
    }
}

/// Label prefix. The rest of the key names the Operator that the object is a component of.
pub const OPERATOR_PREFIX: &str = "operators.coreos.com/";

/// The key of the label on the components of a package that is installed in a namespace.
pub fn operator_label(package: &str, namespace: &str) -> String {
    let name: String = format!("{package}.{namespace}").chars().take(63).collect();
    format!("{OPERATOR_PREFIX}{}", name.trim_end_matches(['.', '_', '-']))
}
