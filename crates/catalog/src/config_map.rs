//! Catalogs kept in a ConfigMap, as three YAML lists.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use olmfleet_model::json::{items, text};
use olmfleet_model::{ChannelName, PackageName, footprint};
use serde::Deserialize;
use serde_json::Value;

use crate::file_based::read;
use crate::{CatalogBuilder, DeclaredPackage, Effect, LoadError, csv, documents_within, limits};

const CRDS: &str = "customResourceDefinitions";
const CSVS: &str = "clusterServiceVersions";
const PACKAGES: &str = "packages";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PackageItem {
    default_channel: Option<ChannelName>,
    channels: Vec<ChannelItem>,
}

#[derive(Deserialize)]
struct ChannelItem {
    name: ChannelName,
    #[serde(rename = "currentCSV")]
    head: String,
}

/// The listed manifests by name. A CRD is looked at only if some CSV owns it.
struct Manifests {
    csvs: HashMap<String, Value>,
    /// Several may share a name, each with other versions.
    crds: HashMap<String, Vec<Crd>>,
}

struct Crd {
    versions: HashSet<String>,
    manifest: Value,
}

impl CatalogBuilder<'_> {
    /// Adds the `data` of a ConfigMap catalog. Problems name the key in place of a file.
    pub fn add_config_map(&mut self, data: &BTreeMap<String, String>) -> Result<(), LoadError> {
        self.memory_limit = limits::CONFIG_MAP_MEMORY;
        self.allow_capitals();
        let mut crds: HashMap<_, Vec<_>> = HashMap::new();
        for manifest in self.list(data, CRDS)? {
            let versions = csv::crd_apis(&manifest).map(|api| api.version.to_string()).collect();
            crds.entry(csv::name(&manifest).into()).or_default().push(Crd { versions, manifest });
        }
        let csvs = self.list(data, CSVS)?.into_iter().map(|item| (csv::name(&item).into(), item));
        let manifests = Manifests { crds, csvs: csvs.collect() };
        // As in OLM, a package that is listed again starts afresh.
        let mut packages = BTreeMap::new();
        for item in self.list(data, PACKAGES)? {
            match item["packageName"].as_str().map(PackageName::from) {
                Some(name) => drop(packages.insert(name, item)),
                None => self.report(Effect::Ignored, None, "an item has no packageName"),
            }
        }
        for (name, item) in packages {
            match read(item) {
                Ok(package) => self.add_listed_package(name, package, &manifests)?,
                Err(cause) => self.withhold(&name, cause),
            }
        }
        Ok(())
    }

    fn list(
        &mut self,
        data: &BTreeMap<String, String>,
        key: &str,
    ) -> Result<Vec<Value>, LoadError> {
        let text = data.get(key).map_or("", String::as_str);
        self.enter_file(key, text.len())?;
        if !data.contains_key(key) && key != CRDS {
            self.report(Effect::Ignored, None, "the ConfigMap has no such key");
        }
        let mut list = Vec::new();
        for document in documents_within(text.as_bytes(), self.aliases()) {
            match document {
                Ok(Value::Array(items)) => {
                    self.memory += items.iter().map(footprint::of_value).sum::<usize>();
                    list.extend(items);
                }
                Ok(_) => self.report(Effect::Ignored, None, "it must be a YAML list"),
                Err(error) => self.report(Effect::Ignored, None, error),
            }
            self.check_limits()?;
        }
        Ok(list)
    }

    /// A channel is the walk along `spec.replaces` from its head.
    fn add_listed_package(
        &mut self,
        name: PackageName,
        package: PackageItem,
        manifests: &Manifests,
    ) -> Result<(), LoadError> {
        // As in OLM, a sole channel is the default even if another is named.
        let default_channel = match &package.channels[..] {
            [only] => only.name.clone(),
            _ => package.default_channel.unwrap_or_default(),
        };
        for ChannelItem { name: channel, head } in package.channels {
            let mut next = manifests.csvs.get(&head);
            if next.is_none() {
                self.withhold(&name, format!("the currentCSV {head} is not in {CSVS}"));
            }
            let mut seen = HashSet::new();
            while let Some(csv) = next.filter(|csv| seen.insert(csv::name(csv))) {
                let entry = csv::entry(csv);
                if !self.has_bundle(name.as_str(), entry.name.as_str()) {
                    let listed = manifests.of_bundle(csv).inspect(|listed| {
                        self.memory += listed.iter().map(footprint::of_value).sum::<usize>();
                    });
                    match listed.and_then(|listed| csv::bundle(&name, listed)) {
                        Ok(bundle) => self.add_bundle(bundle)?,
                        Err(cause) => {
                            self.withhold(&name, format!("bundle {}: {cause}", entry.name))
                        }
                    }
                }
                next = manifests.csvs.get(entry.replaces.as_str());
                self.add_entries(&name, &channel, [entry]);
                self.check_limits()?;
            }
        }
        self.add_package(DeclaredPackage { name, default_channel, icon: None });
        self.check_limits()
    }
}

impl Manifests {
    fn of_bundle(&self, csv: &Value) -> Result<Vec<Value>, String> {
        let owned = items(&csv["spec"]["customresourcedefinitions"]["owned"]);
        // A CSV lists a CRD once for each of its versions.
        let mut versions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for owned in owned {
            versions.entry(text(&owned["name"])).or_default().insert(text(&owned["version"]));
        }
        let mut manifests =
            vec![typed(csv, "operators.coreos.com/v1alpha1", "ClusterServiceVersion")];
        for (name, versions) in versions {
            let crd = self.crd(name, &versions)?;
            manifests.push(typed(crd, "apiextensions.k8s.io/v1", "CustomResourceDefinition"));
        }
        Ok(manifests)
    }

    /// The first CRD of this name among those that have the most of the owned `versions`.
    fn crd(&self, name: &str, versions: &BTreeSet<&str>) -> Result<&Value, String> {
        let listed = self.crds.get(name).map_or(&[][..], Vec::as_slice);
        let shared =
            |crd: &Crd| crd.versions.iter().filter(|has| versions.contains(has.as_str())).count();
        match listed.iter().min_by_key(|crd| Reverse(shared(crd))) {
            Some(crd) if listed.len() == 1 || shared(crd) > 0 => Ok(&crd.manifest),
            Some(_) => Err(format!("it owns {name} at {versions:?}, not in {CRDS}")),
            None => Err(format!("it owns {name}, not in {CRDS}")),
        }
    }
}

/// The list that a manifest is in tells its kind, so authors and generators leave that out.
fn typed(manifest: &Value, api_version: &str, kind: &str) -> Value {
    let mut fields = manifest.as_object().cloned().unwrap_or_default();
    fields.entry("apiVersion").or_insert(api_version.into());
    fields.entry("kind").or_insert(kind.into());
    fields.into()
}
