//! The objects that installing a bundle writes.
//!
//! Manifests stay JSON from the bundle to the API server, so no field is dropped on the way.

pub mod kinds;
mod normalize;
#[cfg(test)]
mod tests;
pub mod written;

use base64::prelude::{BASE64_STANDARD, Engine};
use olm_api::{ClusterServiceVersion, Subscription};
pub use olmfleet_model::{PROPERTIES_ANNOTATION as PROPERTIES, annotations::APPLYING};
use serde_json::{Value, json};

pub(crate) use kinds::Existing;
use kinds::Owned;
pub use kinds::{BUNDLE_KINDS, CRD, CSV, Kind, SUBSCRIPTION};

use crate::{
    fields::{self, Fields},
    json::{entries, items, set, take, text},
    labels,
    permissions::grants,
    service::unusable_name,
};

/// The value of [`APPLYING`] on a CSV that is being rolled back to.
pub const RETURNING: &str = "rollback";

/// The annotation of a dependency's Subscription that names the plan that created it.
pub const GENERATED_BY: &str = "olm.generated-by";

/// Starts each annotation of a CRD that names a CSV which it was installed with.
pub const ALONGSIDE: &str = "operatorframework.io/installed-alongside-";

/// Annotation on a CRD: the version to store once the conversion webhook of its bundle runs.
pub const NEXT_STORAGE: &str = "olmfleet.io/next-storage-version";

/// The namespace and name of each CSV that a CRD was installed with, from its annotations.
pub fn alongside(crd: &Value) -> impl Iterator<Item = (&str, &str)> {
    entries(&crd["metadata"]["annotations"])
        .filter(|(key, _)| key.starts_with(ALONGSIDE))
        .filter_map(|(_, csv)| text(csv).split_once('/'))
}

/// Which bundle is installed where, and what the resolver decided about it.
#[derive(Debug, Clone, Copy)]
pub struct Target<'a> {
    /// The plan's namespace.
    pub namespace: &'a str,
    /// The name of the bundle, and of its CSV.
    pub bundle: &'a str,
    /// The key of the label that marks the operator's components, or empty.
    pub operator_label: &'a str,
    /// The installed CSV that it replaces, or empty.
    pub replaces: &'a str,
    /// The value of the annotation `operatorframework.io/properties`.
    pub properties: &'a str,
}

/// One object to write.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// The bundle that it belongs to.
    pub bundle: String,
    /// The plan's namespace, also for an object that has none.
    pub namespace: String,
    /// The object's kind.
    pub kind: &'static Kind,
    /// The API version that it is written at.
    pub version: String,
    /// The object's name.
    pub name: String,
    /// Whether it was derived from the CSV or the resolution, and is no manifest of the bundle.
    pub generated: bool,
    /// Whether a person wrote it. No inventory lists it then, and no CSV waits for it.
    pub is_hand_written: bool,
    /// The object, but for what ties it to its CSV.
    pub manifest: Value,
    /// Whether it goes with the CSV, if an installation created it.
    pub(crate) owned: bool,
}

/// Why a bundle cannot be installed anywhere.
#[derive(Debug, thiserror::Error)]
pub enum InvalidBundle {
    /// It holds an object of a kind outside [`BUNDLE_KINDS`].
    #[error("bundles may not hold {kind} {name:?} ({api_version})")]
    Unsupported {
        /// The object's `apiVersion`.
        api_version: String,
        /// Its kind.
        kind: String,
        /// Its name.
        name: String,
    },
    /// An object's name is missing, or could not be part of a URL.
    #[error("{0} has no usable name: {1:?}")]
    Name(&'static str, String),
    /// A name that its CSV leads to would be refused.
    #[error("{0}")]
    DerivedName(String),
    /// It does not hold exactly one CSV, named as the bundle.
    #[error("it must hold one ClusterServiceVersion of its own name, but holds {0:?}")]
    Csv(Vec<String>),
    /// Its CSV cannot be read.
    #[error("its ClusterServiceVersion is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

/// The steps that install a bundle: its CSV, CRDs and other manifests, then the generated RBAC.
pub fn bundle_steps(target: Target, manifests: Vec<Value>) -> Result<Vec<Step>, InvalidBundle> {
    let mut steps: Vec<Step> = Vec::new();
    for manifest in without_samples(manifests) {
        let step = Step::new(target, manifest, false)?;
        steps.retain(|earlier| !earlier.writes_same_object(&step));
        steps.push(step);
    }
    steps.sort_by_key(|step| (step.kind != CSV, step.kind != CRD));
    let csvs: Vec<_> = steps.iter().filter(|s| s.kind == CSV).map(|s| s.name.clone()).collect();
    if csvs != [target.bundle] {
        return Err(InvalidBundle::Csv(csvs));
    }
    stamp_csv(target, &mut steps[0].manifest);
    let csv = ClusterServiceVersion::from_manifest(steps[0].manifest.clone())?;
    unusable_name(&csv).map_or(Ok(()), |why| Err(InvalidBundle::DerivedName(why)))?;
    for manifest in grants(target.bundle, target.namespace, &csv.spec.install.spec) {
        let step = Step::new(target, manifest, true)?;
        match steps.iter_mut().find(|earlier| earlier.writes_same_object(&step)) {
            // A bundle's own ServiceAccount may carry pull secrets or cloud annotations.
            Some(shipped) => shipped.owned = true,
            None => steps.push(step),
        }
    }
    Ok(steps)
}

/// Bundle tools sort objects by kind alone, so a sample of the operator's own `Service` or `Role`
/// ends up among the manifests. It is neither the built-in kind nor meant to be installed.
fn without_samples(mut manifests: Vec<Value>) -> Vec<Value> {
    let crds = manifests.iter().filter(|manifest| manifest["kind"] == CRD.name);
    let defined =
        |crd: &Value| (crd["spec"]["group"].clone(), crd["spec"]["names"]["kind"].clone());
    let own: Vec<_> = crds.map(defined).collect();
    manifests.retain(|manifest| {
        let group = text(&manifest["apiVersion"]).split_once('/').unwrap_or_default().0;
        let kind = text(&manifest["kind"]);
        let is_namesake = BUNDLE_KINDS.iter().any(|k| k.name == kind && k.group != group);
        !(is_namesake && own.iter().any(|own| own.0 == group && own.1 == kind))
    });
    manifests
}

/// The step that creates the Subscription of a dependency.
pub fn subscription_step(
    target: Target,
    subscription: &Subscription,
) -> Result<Step, InvalidBundle> {
    Step::of_kind(target, SUBSCRIPTION, SUBSCRIPTION.version, json!(subscription), true)
}

fn stamp_csv(target: Target, csv: &mut Value) {
    olm_api::drop_nulls(csv);
    csv.get_mut("spec").into_iter().for_each(normalize::csv_spec);
    take(&mut csv["metadata"]["labels"], labels::COPIED_FROM);
    for membership in
        [labels::OPERATOR_GROUP, labels::OPERATOR_NAMESPACE, labels::TARGET_NAMESPACES]
    {
        take(&mut csv["metadata"]["annotations"], membership);
    }
    set(csv, &["metadata", "annotations", APPLYING], "true");
    set(csv, &["metadata", "annotations", PROPERTIES], target.properties);
    if !target.replaces.is_empty() {
        set(csv, &["spec", "replaces"], target.replaces);
    }
}

impl Step {
    fn new(target: Target, manifest: Value, generated: bool) -> Result<Self, InvalidBundle> {
        let (api_version, kind) = (text(&manifest["apiVersion"]), text(&manifest["kind"]));
        let Some((kind, version)) = Kind::of(api_version, kind) else {
            return Err(InvalidBundle::Unsupported {
                api_version: api_version.to_owned(),
                kind: kind.to_owned(),
                name: text(&manifest["metadata"]["name"]).to_owned(),
            });
        };
        let version = version.to_owned();
        Self::of_kind(target, kind, &version, manifest, generated)
    }

    fn of_kind(
        target: Target,
        kind: &'static Kind,
        version: &str,
        mut manifest: Value,
        generated: bool,
    ) -> Result<Self, InvalidBundle> {
        let shipped = take(&mut manifest, "metadata").unwrap_or_default();
        let name = text(&shipped["name"]).to_owned();
        if matches!(name.as_str(), "" | "." | "..") || name.contains('/') {
            return Err(InvalidBundle::Name(kind.name, name));
        }
        let mut metadata = json!({"name": name, "labels": strings(&shipped["labels"])});
        metadata["labels"][labels::MANAGED] = json!("true");
        if !target.operator_label.is_empty() {
            metadata["labels"][target.operator_label] = json!("");
        }
        if entries(&shipped["annotations"]).next().is_some() {
            metadata["annotations"] = strings(&shipped["annotations"]);
        }
        if kind.namespaced {
            metadata["namespace"] = json!(target.namespace);
        }
        take(&mut manifest, "status");
        set(&mut manifest, &["metadata"], metadata);
        set(&mut manifest, &["apiVersion"], kind.api_version(version));
        if kind.name == "Secret" {
            fold_string_data(&mut manifest);
        }
        Ok(Self {
            bundle: target.bundle.to_owned(),
            namespace: target.namespace.to_owned(),
            kind,
            version: version.to_owned(),
            name,
            is_hand_written: false,
            generated,
            manifest,
            owned: kind.owned == Owned::Always || (kind.owned == Owned::IfGenerated && generated),
        })
    }

    /// Whether it is a role or binding that is named after its content and its CSV.
    pub fn is_generated_rbac(&self) -> bool {
        self.generated && self.kind.name.contains("Role")
    }

    /// Whether a generated role or binding grants exactly what it should.
    pub fn grants_as_generated(&self, live: &Value) -> bool {
        let grants = |object: &Value| {
            let parts = fields::parts(object).into_keys().filter(|path| fields::is_item(path));
            (Vec::from_iter(parts), object["roleRef"]["name"].clone())
        };
        grants(live) == grants(&self.manifest)
    }

    /// Whether its object is written field by field, and may be shared.
    pub fn is_merged(&self) -> bool {
        self.kind.is_merged() && !self.is_generated_rbac()
    }

    /// What an inventory remembers of the manifest.
    pub(crate) fn fields(&self) -> Fields {
        if self.is_merged() { fields::fingerprint(&self.manifest) } else { Fields::new() }
    }

    fn writes_same_object(&self, other: &Self) -> bool {
        self.kind == other.kind && self.name == other.name
    }

    /// Whether this step writes the CRD that defines the kind of `other`.
    pub fn defines(&self, other: &Self) -> bool {
        self.kind == CRD && self.name == other.kind.full_name()
    }

    /// Whether the object is a RoleBinding or a ClusterRoleBinding.
    pub fn is_binding(&self) -> bool {
        self.kind.name.ends_with("RoleBinding")
    }

    /// Whether this step writes a CSV whose webhook converts the objects of the CRD named `crd`.
    pub fn converts(&self, crd: &str) -> bool {
        let webhooks = items(&self.manifest["spec"]["webhookdefinitions"]);
        self.kind == CSV
            && webhooks.iter().flat_map(|hook| items(&hook["conversionCRDs"])).any(|of| of == crd)
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.full_name(), self.name)
    }
}

/// Moves `stringData` into `data`, where the API server will show it.
fn fold_string_data(secret: &mut Value) {
    for (key, value) in entries(&strings(&take(secret, "stringData").unwrap_or_default())) {
        set(secret, &["data", key], BASE64_STANDARD.encode(text(value)));
    }
}

/// Labels or annotations as the API server takes them. YAML makes `certified: false` a boolean.
fn strings(map: &Value) -> Value {
    let quoted = |value: &Value| match value {
        Value::String(_) | Value::Null => text(value).to_owned(),
        other => other.to_string(),
    };
    Value::Object(entries(map).map(|(key, value)| (key.clone(), quoted(value).into())).collect())
}
