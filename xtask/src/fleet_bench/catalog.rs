//! The benchmark's catalog, before and after a round of releases.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use olmfleet_catalog::fixture::{self, BundleFixture};
use olmfleet_catalog::{Bundle, Catalog, Channel, DiscardBlobs, Entry, Package};
use olmfleet_model::{CatalogRef, CatalogState, Digest, Gvk, PackageName, Property, Version};
use olmfleet_plan::KnownCatalog;
use olmfleet_testbed::simulated::GLOBAL_NAMESPACE;
use olmfleet_testbed::{Result, Value, json};

pub const NAME: &str = "community";
const FILE: &str = "catalog.json";

/// As in OperatorHub's community catalog, where there are 333 packages.
const BUNDLES_PER_PACKAGE: f64 = 21.0;
const APIS_PER_PACKAGE: f64 = 5.0;
const ONE_IN_N_HAS_A_DEPENDENCY: usize = 15;
const ONE_IN_N_RELEASES: usize = 10;

pub fn generate(packages: usize, seed: u64) -> Catalog {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut around = |mean: f64| 1 + (-(mean - 0.5) * (1.0 - random.f64()).ln()) as usize;
    let sizes = (0..packages).map(|_| (around(BUNDLES_PER_PACKAGE), around(APIS_PER_PACKAGE)));
    let bundles = sizes.enumerate().flat_map(|(package, (versions, apis))| {
        (0..versions).map(move |version| bundle(package, version, apis))
    });
    fixture::catalog(bundles)
}

fn bundle(package: usize, version: usize, apis: usize) -> BundleFixture {
    let name = |package| format!("sample-{package:03}-operator");
    let mut bundle = fixture::bundle(&name(package), &format!("1.{version}.0"));
    bundle = bundle.channels(&["stable", "fast"]);
    if version > 0 {
        bundle = bundle.replaces(&format!("1.{}.0", version - 1));
    }
    if package.is_multiple_of(3) {
        bundle = bundle.skip_range(&format!("<1.{version}.0"));
    }
    if package % ONE_IN_N_HAS_A_DEPENDENCY == 1 {
        bundle = bundle.requires_package(&name(package + 1), ">=1.0.0");
    }
    let group = format!("sample-{package:03}.example.com");
    let apis = (0..apis).map(|api| Gvk::new(&group, "v1alpha1", &format!("Resource{api}")));
    apis.fold(bundle, |bundle, api| bundle.property("olm.gvk", json!(api)))
}

/// The package that every cluster follows, so that its release touches them all.
pub fn everywhere(catalog: &Catalog) -> Result<&Package> {
    let stands_alone = |package: &&Package| {
        let head = &package.default_channel().head().bundle.properties;
        let is_only_provider = |api| catalog.providers(api).count() == 1;
        head.requires().is_empty() && head.provides().iter().all(is_only_provider)
    };
    catalog.packages().find(stands_alone).context("every package needs or excludes another")
}

/// A catalog in a directory.
pub struct Edition {
    pub directory: PathBuf,
    pub known: KnownCatalog,
}

impl Edition {
    /// The catalog as it is.
    pub fn first(catalog: &Catalog, directory: PathBuf) -> Result<Self> {
        Self::write(catalog, &[], directory)
    }

    /// With a new version of some packages. Which ones depends on the round.
    pub fn next(&self, round: usize, directory: PathBuf) -> Result<Self> {
        let catalog = self.known.index.as_deref().context("an edition has content")?;
        let some = catalog.packages().skip(round).step_by(ONE_IN_N_RELEASES);
        let releasing: Vec<_> = some.chain([everywhere(catalog)?]).map(|it| &it.name).collect();
        Self::write(catalog, &releasing, directory)
    }

    /// Takes the place of another edition, in one step.
    pub fn replace(&self, other: &Self) -> Result {
        Ok(fs::rename(self.directory.join(FILE), other.directory.join(FILE))?)
    }

    fn write(catalog: &Catalog, releasing: &[&PackageName], directory: PathBuf) -> Result<Self> {
        let mut text = String::new();
        for package in catalog.packages() {
            for document in documents(package, releasing.contains(&&package.name)) {
                writeln!(text, "{document}")?;
            }
        }
        fs::create_dir(&directory)?;
        fs::write(directory.join(FILE), text)?;
        let loaded = olmfleet_sources::directory::load(&directory, &DiscardBlobs)?;
        let known = KnownCatalog {
            catalog: CatalogRef { namespace: GLOBAL_NAMESPACE.into(), name: NAME.into() },
            state: CatalogState { index: Some(loaded.digest), ..CatalogState::default() },
            index: Some(loaded.catalog.into()),
            ..KnownCatalog::default()
        };
        Ok(Self { directory, known })
    }
}

pub fn read(directory: &Path) -> Result<Catalog> {
    Ok(olmfleet_sources::directory::load(directory, &DiscardBlobs)?.catalog)
}

fn documents(package: &Package, releases: bool) -> Vec<Value> {
    let (name, default) = (&package.name, package.default_channel());
    let release = releases.then(|| release(package));
    let channel = |channel: &Channel| {
        let release = release.iter().filter(|_| channel.name == default.name);
        let entries: Vec<_> = channel.entries().iter().chain(release).map(entry).collect();
        json!({"schema": "olm.channel", "package": name, "name": channel.name, "entries": entries})
    };
    let bundles = package.bundles().chain(release.as_ref().map(|entry| &entry.bundle));
    [json!({"schema": "olm.package", "name": name, "defaultChannel": default.name})]
        .into_iter()
        .chain(package.channels().iter().map(channel))
        .chain(bundles.map(|bundle| document(bundle)))
        .collect()
}

/// A successor to the head of the default channel.
fn release(package: &Package) -> Entry {
    let head = &package.default_channel().head().bundle;
    let majors = package.bundles().map(|bundle| bundle.version.numbers().0);
    let version = Version::new(majors.max().unwrap_or_default() + 1, 0, 0);
    let name = format!("{}.v{version}", package.name).into();
    let bundle = Bundle { name, version, ..Bundle::clone(head) }.into();
    Entry { bundle, replaces: Some(head.name.clone()), skips: Vec::new(), skip_range: None }
}

fn entry(entry: &Entry) -> Value {
    let Entry { bundle, replaces, skips, skip_range } = entry;
    let replaces = replaces.clone().unwrap_or_default();
    let range = skip_range.as_ref().map_or("", |range| range.as_str());
    json!({"name": bundle.name, "replaces": replaces, "skips": skips, "skipRange": range})
}

fn document(bundle: &Bundle) -> Value {
    let Bundle { name, package, version, .. } = bundle;
    let identity = json!(Property::package(package.as_str(), version));
    let all = json!(bundle.properties);
    let others = all.as_array().into_iter().flatten().filter(|it| it["type"] != identity["type"]);
    let properties: Vec<_> = others.chain([&identity]).collect();
    json!({
        "schema": "olm.bundle", "package": package, "name": name, "properties": properties,
        "image": format!("registry.example/{package}@{}", Digest::of(name.as_str())),
    })
}
