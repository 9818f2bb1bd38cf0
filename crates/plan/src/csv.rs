//! CSVs as the planner and the solver see them.

use olmfleet_model::{BundleName, CsvView, PackageName, Properties, Property, Version};
use olmfleet_solve::Installed;

/// A CSV with its name.
#[derive(Clone, Copy)]
pub(crate) struct Csv<'a> {
    pub name: &'a BundleName,
    pub view: &'a CsvView,
}

impl<'a> Csv<'a> {
    /// The package that it is recorded as coming from.
    pub fn package(&self) -> Option<&'a PackageName> {
        self.view.properties.parsed()?.package()
    }
}

/// What a Subscription has in the cluster.
#[derive(Clone, Copy, Default)]
pub(crate) struct SubscriptionCsvs<'a> {
    /// Its newest CSV whose bundle is written whole.
    pub installed: Option<Csv<'a>>,
    /// A CSV that `installed` replaces, and that is still there.
    pub predecessor: Option<Csv<'a>>,
    /// A CSV whose plan has begun, and not ended.
    pub incomplete: Option<Csv<'a>>,
    /// The CSV that it had installed, if that is gone and nothing took its place.
    pub lost: Option<&'a BundleName>,
    /// The CSV that it had installed from another package, while its own is not seen to continue it.
    pub former: Option<&'a BundleName>,
}

/// A CSV for the solver. With no recorded properties, they are inferred from its APIs.
pub(crate) fn describe(csv: Csv, package: Option<&PackageName>) -> Installed {
    let recorded = csv.view.properties.parsed().cloned();
    let written = Version::parse_tolerant(&csv.view.version).ok();
    let version = written.or_else(|| recorded.as_ref()?.version().cloned()).unwrap_or_default();
    let inferred = || {
        let provided = csv.view.provided.iter().map(Property::gvk);
        let required = csv.view.required.iter().map(Property::required_gvk);
        let identity = package.map(|package| Property::package(package.as_str(), &version));
        Properties::new(provided.chain(required).chain(identity)).unwrap_or_default()
    };
    Installed { name: csv.name.clone(), properties: recorded.unwrap_or_else(inferred), version }
}
