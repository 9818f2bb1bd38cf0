//! Small operators, and catalogs of them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{items, merge, text};

const MODES: [&str; 4] = ["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"];

/// The CRD `widgets.PACKAGE.example.com`, with an open schema. The first version is stored.
pub fn crd(package: &str, versions: &[&str]) -> Value {
    let group = format!("{package}.example.com");
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = |(i, name)| json!({"name": name, "served": true, "storage": i == 0, "schema": {"openAPIV3Schema": schema}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": "widgets", "singular": "widget", "kind": "Widget", "listKind": "WidgetList"},
            "versions": versions.iter().enumerate().map(version).collect::<Vec<_>>(),
        },
    })
}

/// One version of a small operator. Its Deployment and ServiceAccount are named as its package;
/// it may get and list ConfigMaps, and Nodes cluster-wide.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub(crate) package: String,
    pub(crate) version: String,
    pub(crate) channel: String,
    pub(crate) replaces: String,
    pub(crate) skips: Vec<String>,
    pub(crate) skip_range: String,
    pub(crate) bundle_path: String,
    owns: Vec<Value>,
    needs: Vec<Value>,
    modes: Vec<String>,
    image: String,
    objects: Vec<Value>,
    properties: Vec<Value>,
    patch: Value,
}

impl Bundle {
    /// In the channel `stable`, for every install mode, owning `crd(package, &["v1"])`.
    pub fn new(package: &str, version: &str) -> Self {
        Self {
            package: package.into(),
            version: version.into(),
            channel: "stable".into(),
            replaces: String::new(),
            skips: Vec::new(),
            skip_range: String::new(),
            bundle_path: String::new(),
            owns: vec![crd(package, &["v1"])],
            needs: Vec::new(),
            modes: MODES.map(Into::into).into(),
            image: "registry.example/operator".into(),
            objects: Vec::new(),
            properties: Vec::new(),
            patch: json!({}),
        }
    }

    /// Replaces that version.
    pub fn replaces(self, version: &str) -> Self {
        Self { replaces: self.name_at(version), ..self }
    }

    /// Replaces a bundle of any package.
    pub fn replaces_bundle(self, older: &Self) -> Self {
        Self { replaces: older.name(), ..self }
    }

    /// Skips those versions.
    pub fn skips(self, versions: &[&str]) -> Self {
        Self { skips: versions.iter().map(|version| self.name_at(version)).collect(), ..self }
    }

    /// Skips a range of versions.
    pub fn skip_range(self, range: &str) -> Self {
        Self { skip_range: range.into(), ..self }
    }

    /// Is in that channel. A package's first channel is its default.
    pub fn channel(self, channel: &str) -> Self {
        Self { channel: channel.into(), ..self }
    }

    /// Owns these CRDs instead.
    pub fn owns(self, crds: &[Value]) -> Self {
        Self { owns: crds.into(), ..self }
    }

    /// Also requires this CRD.
    pub fn needs(mut self, crd: Value) -> Self {
        self.needs.push(crd);
        self
    }

    /// Supports only these install modes.
    pub fn modes(self, modes: &[&str]) -> Self {
        Self { modes: modes.iter().map(|&mode| mode.into()).collect(), ..self }
    }

    /// Runs this image. Its name can choose a [`PodState`](crate::PodState).
    pub fn image(self, image: &str) -> Self {
        Self { image: image.into(), ..self }
    }

    /// Is listed by a [`crate::CatalogServer`] as this image, without its manifests.
    pub fn bundle_path(self, image: &str) -> Self {
        Self { bundle_path: image.into(), ..self }
    }

    /// Also ships this manifest.
    pub fn object(mut self, manifest: Value) -> Self {
        self.objects.push(manifest);
        self
    }

    /// Also has this property.
    pub fn property(mut self, type_: &str, value: Value) -> Self {
        self.properties.push(json!({"type": type_, "value": value}));
        self
    }

    /// Applies a JSON merge patch to the CSV.
    pub fn patch(self, patch: Value) -> Self {
        Self { patch: merge(self.patch, &patch), ..self }
    }

    /// `PACKAGE.vVERSION`.
    pub fn name(&self) -> String {
        self.name_at(&self.version)
    }

    fn name_at(&self, version: &str) -> String {
        format!("{}.v{version}", self.package)
    }

    /// The ClusterServiceVersion, with no namespace.
    pub fn csv(&self) -> Value {
        let mode = |mode| json!({"type": mode, "supported": self.modes.iter().any(|m| m == mode)});
        let mut csv = json!({
            "apiVersion": "operators.coreos.com/v1alpha1",
            "kind": "ClusterServiceVersion",
            "metadata": {"name": self.name()},
            "spec": {
                "displayName": self.package,
                "version": self.version,
                "installModes": MODES.map(mode),
                "customresourcedefinitions":
                    {"owned": described(&self.owns), "required": described(&self.needs)},
                "install": {"strategy": "deployment", "spec": self.strategy()},
            },
        });
        if !self.replaces.is_empty() {
            csv["spec"]["replaces"] = json!(self.replaces);
        }
        if !self.skips.is_empty() {
            csv["spec"]["skips"] = json!(self.skips);
        }
        if !self.skip_range.is_empty() {
            csv["metadata"]["annotations"] = json!({"olm.skipRange": self.skip_range});
        }
        merge(csv, &self.patch)
    }

    /// Its Deployment, as someone would apply it without OLM.
    pub fn deployment(&self) -> Value {
        deployment(&self.strategy()["deployments"][0])
    }

    fn strategy(&self) -> Value {
        let (name, labels) = (&self.package, json!({"app": self.package}));
        let image = format!("{}:{}", self.image, self.version);
        let pod = json!({"serviceAccountName": name, "containers": [{"name": "manager", "image": image}]});
        let allow = |resource| {
            let rule =
                json!({"apiGroups": [""], "resources": [resource], "verbs": ["get", "list"]});
            json!([{"serviceAccountName": name, "rules": [rule]}])
        };
        json!({
            "permissions": allow("configmaps"),
            "clusterPermissions": allow("nodes"),
            "deployments": [{"name": name, "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            }}],
        })
    }

    /// The CSV, the owned CRDs, then any other objects.
    pub fn manifests(&self) -> Vec<Value> {
        [&[self.csv()][..], &self.owns, &self.objects].concat()
    }

    /// Its properties, as a file-based catalog lists them.
    pub fn properties(&self) -> Vec<Value> {
        let package = json!({"packageName": self.package, "version": self.version});
        let mut properties = vec![json!({"type": "olm.package", "value": package})];
        for (type_, crds) in [("olm.gvk", &self.owns), ("olm.gvk.required", &self.needs)] {
            properties.extend(described(crds).iter().map(|api| {
                let group = text(&api["name"]).split_once('.').unwrap_or_default().1;
                let gvk = json!({"group": group, "version": api["version"], "kind": api["kind"]});
                json!({"type": type_, "value": gvk})
            }));
        }
        [properties, self.properties.clone()].concat()
    }
}

/// The Deployment that an entry of a CSV's install strategy describes.
pub fn deployment(entry: &Value) -> Value {
    let metadata = json!({"name": entry["name"], "labels": entry["label"]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": entry["spec"]})
}

fn described(crds: &[Value]) -> Vec<Value> {
    let versions =
        crds.iter().flat_map(|c| items(&c["spec"]["versions"]).iter().map(move |v| (c, v)));
    let describe = |(crd, version): (&Value, &Value)| {
        let (name, kind) = (&crd["metadata"]["name"], &crd["spec"]["names"]["kind"]);
        json!({"name": name, "version": version["name"], "kind": kind})
    };
    versions.map(describe).collect()
}

/// A package's channels in order of appearance, each with its bundles, oldest first.
pub(crate) type Channels<'a> = Vec<(&'a str, Vec<&'a Bundle>)>;

pub(crate) fn packages(bundles: &[Bundle]) -> BTreeMap<&str, Channels<'_>> {
    let mut packages = BTreeMap::<&str, Channels>::new();
    for bundle in bundles {
        let channels = packages.entry(&bundle.package).or_default();
        match channels.iter_mut().find(|(name, _)| *name == bundle.channel) {
            Some((_, entries)) => entries.push(bundle),
            None => channels.push((&bundle.channel, vec![bundle])),
        }
    }
    packages
}

/// Writes a file-based catalog with inline manifests, as `dir/catalog.json`.
pub fn write_catalog(dir: &Path, bundles: &[Bundle]) -> Result<()> {
    let mut documents = Vec::new();
    for (package, channels) in packages(bundles) {
        let default = channels[0].0;
        documents
            .push(json!({"schema": "olm.package", "name": package, "defaultChannel": default}));
        for (channel, members) in channels {
            let entry = |b: &&Bundle| json!({"name": b.name(), "replaces": b.replaces, "skips": b.skips, "skipRange": b.skip_range});
            let entries: Vec<_> = members.iter().map(entry).collect();
            documents.push(
                json!({"schema": "olm.channel", "package": package, "name": channel, "entries": entries}),
            );
        }
    }
    for (name, bundle) in bundles.iter().map(|b| (b.name(), b)).collect::<BTreeMap<_, _>>() {
        let mut properties = bundle.properties();
        properties.extend(bundle.manifests().iter().map(|manifest| {
            let data = BASE64_STANDARD.encode(manifest.to_string());
            json!({"type": "olm.bundle.object", "value": {"data": data}})
        }));
        documents.push(
            json!({"schema": "olm.bundle", "package": bundle.package, "name": name, "properties": properties}),
        );
    }
    fs::create_dir_all(dir)?;
    // Whoever watches the directory never sees half a catalog.
    let draft = tempfile::NamedTempFile::new_in(dir.parent().unwrap_or(dir))?;
    fs::write(&draft, documents.iter().map(|d| format!("{d}\n")).collect::<String>())?;
    Ok(draft.persist(dir.join("catalog.json")).map(drop)?)
}

/// Writes a tree of `dir/PACKAGE/VERSION/{manifests,metadata}`.
pub fn write_bundles(dir: &Path, bundles: &[Bundle]) -> Result<()> {
    let packages = packages(bundles);
    for bundle in bundles {
        let root = dir.join(&bundle.package).join(&bundle.version);
        fs::create_dir_all(root.join("manifests"))?;
        fs::create_dir_all(root.join("metadata"))?;
        for (i, manifest) in bundle.manifests().iter().enumerate() {
            fs::write(root.join(format!("manifests/{i}.json")), manifest.to_string())?;
        }
        let annotations = json!({"annotations": {
            "operators.operatorframework.io.bundle.mediatype.v1": "registry+v1",
            "operators.operatorframework.io.bundle.package.v1": bundle.package,
            "operators.operatorframework.io.bundle.channels.v1": bundle.channel,
            "operators.operatorframework.io.bundle.channel.default.v1": packages[&*bundle.package][0].0,
        }});
        fs::write(root.join("metadata/annotations.yaml"), annotations.to_string())?;
        let properties = json!({"properties": bundle.properties});
        fs::write(root.join("metadata/properties.yaml"), properties.to_string())?;
    }
    Ok(())
}

/// A ConfigMap, with no namespace, for a CatalogSource of type `configmap`.
pub fn catalog_config_map(name: &str, bundles: &[Bundle]) -> Value {
    let package = |(name, channels): (&str, Channels)| {
        let head = |(channel, members): &(&str, Vec<&Bundle>)| json!({"name": channel, "currentCSV": members.last().map(|bundle| bundle.name())});
        let heads: Vec<_> = channels.iter().map(head).collect();
        json!({"packageName": name, "defaultChannel": channels[0].0, "channels": heads})
    };
    let crds = bundles.iter().flat_map(|bundle| &bundle.owns);
    let crds: BTreeMap<_, _> = crds.map(|crd| (text(&crd["metadata"]["name"]), crd)).collect();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {
        "packages": Value::from_iter(packages(bundles).into_iter().map(package)).to_string(),
        "clusterServiceVersions": Value::from_iter(bundles.iter().map(Bundle::csv)).to_string(),
        "customResourceDefinitions": Value::from_iter(crds.into_values().cloned()).to_string(),
    }})
}

/// An object of `operators.coreos.com/v1alpha1`, with no namespace.
pub fn olm_object(kind: &str, name: &str, spec: Value) -> Value {
    let api_version = "operators.coreos.com/v1alpha1";
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The OperatorGroup `group`, with no namespace.
pub fn operator_group(spec: Value) -> Value {
    let group = olm_object("OperatorGroup", "group", spec);
    merge(group, &json!({"apiVersion": "operators.coreos.com/v1"}))
}
