//! Turns what a catalog server sends into a catalog.

use olmfleet_catalog::{
    AliasBudget, BlobSink, CatalogBuilder, DeclaredBundle, DeclaredEntry, DeclaredPackage,
    Deprecated, LoadError, collect_manifests, documents_within,
};
use olmfleet_model::{Gvk, PackageName, Property, Version};
use olmfleet_protocol::api;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::Receiver;

use crate::Stored;

pub(super) enum Item {
    Package(api::Package),
    /// With its share of what may wait to be built.
    Entry(Box<api::Bundle>, Option<OwnedSemaphorePermit>),
    End,
}

/// Gives `None` if the items stop short: half a catalog must never pass for a whole one.
pub(super) fn build(
    mut items: Receiver<Item>,
    sink: &dyn BlobSink,
) -> Result<Option<Stored>, LoadError> {
    let mut builder = CatalogBuilder::new(sink);
    builder.allow_capitals();
    while let Some(item) = items.blocking_recv() {
        match item {
            Item::Package(package) => add_package(&mut builder, package),
            Item::Entry(bundle, _room) => add_entry(&mut builder, &bundle)?,
            Item::End => return Ok(Some(Stored::from(&builder.finish()?))),
        }
        builder.check_limits()?;
    }
    Ok(None)
}

fn add_package(builder: &mut CatalogBuilder, package: api::Package) {
    let name = PackageName::from(package.name.as_str());
    let default_channel = package.default_channel_name.as_str().into();
    builder.add_package(DeclaredPackage { name: name.clone(), default_channel, icon: None });
    deprecate(builder, &name, Deprecated::Package, &package.deprecation);
    for channel in package.channels {
        let part = Deprecated::Channel(channel.name.as_str().into());
        deprecate(builder, &name, part, &channel.deprecation);
    }
}

fn add_entry(builder: &mut CatalogBuilder, bundle: &api::Bundle) -> Result<(), LoadError> {
    let package = PackageName::from(bundle.package_name.as_str());
    let skips = bundle.skips.iter().filter(|skip| !skip.is_empty());
    let entry = DeclaredEntry {
        name: bundle.csv_name.as_str().into(),
        replaces: bundle.replaces.as_str().into(),
        skips: skips.map(|skip| skip.as_str().into()).collect(),
        skip_range: bundle.skip_range.clone(),
    };
    deprecate(builder, &package, Deprecated::Bundle(entry.name.clone()), &bundle.deprecation);
    builder.add_entries(&package, &bundle.channel_name.as_str().into(), [entry]);
    if builder.has_bundle(&bundle.package_name, &bundle.csv_name) {
        return Ok(());
    }
    match declared(bundle, &builder.aliases()) {
        Ok(declared) => builder.add_bundle(declared)?,
        Err(cause) => builder.withhold(&package, format!("bundle {}: {cause}", bundle.csv_name)),
    }
    Ok(())
}

fn deprecate(
    builder: &mut CatalogBuilder,
    package: &PackageName,
    part: Deprecated,
    deprecation: &Option<api::Deprecation>,
) {
    if let Some(deprecation) = deprecation.as_ref().filter(|notice| !notice.message.is_empty()) {
        builder.deprecate(package, part, &deprecation.message);
    }
}

fn declared(bundle: &api::Bundle, aliases: &AliasBudget) -> Result<DeclaredBundle, String> {
    let mut fault = Ok(());
    let objects = bundle.object.iter().filter_map(|text| manifest(text, aliases));
    let objects = objects.map_while(|object| object.map_err(|cause| fault = Err(cause)).ok());
    let mut manifests = collect_manifests(objects).map_err(|error| error.to_string())?;
    fault?;
    if !manifests.iter().any(|manifest| manifest["kind"] == "ClusterServiceVersion") {
        manifests.extend(manifest(&bundle.csv_json, aliases).transpose()?);
    }
    Ok(DeclaredBundle {
        package: bundle.package_name.as_str().into(),
        name: bundle.csv_name.as_str().into(),
        image: bundle.bundle_path.clone(),
        properties: properties(bundle)?,
        manifests,
        related_images: Vec::new(),
    })
}

fn manifest(text: &str, aliases: &AliasBudget) -> Option<Result<Value, String>> {
    let first = documents_within(text.as_bytes(), aliases.clone()).next()?;
    Some(first.map_err(|error| format!("invalid manifest: {error}")))
}

/// Older servers say less, and the rest is made up from their older fields.
fn properties(bundle: &api::Bundle) -> Result<Vec<Property>, String> {
    let gvk = |api: &api::GroupVersionKind| Gvk::new(&api.group, &api.version, &api.kind);
    let mut all = Vec::new();
    for listed in &bundle.properties {
        all.push(property(&listed.r#type, &listed.value)?);
    }
    if bundle.properties.is_empty() {
        all.extend(bundle.provided_apis.iter().map(|api| Property::gvk(&gvk(api))));
    }
    if bundle.dependencies.is_empty() {
        all.extend(bundle.required_apis.iter().map(|api| Property::required_gvk(&gvk(api))));
    }
    for listed in bundle.dependencies.iter().filter(|listed| !listed.r#type.is_empty()) {
        let requirement = Property::from_dependency(property(&listed.r#type, &listed.value)?);
        if !all.contains(&requirement) {
            all.push(requirement);
        }
    }
    // The version field counts, since the property may be missing or loosely written.
    let stated = all.iter().position(|property| property.kind == "olm.package");
    let is_strict =
        |at: usize| all[at].value["version"].as_str().is_some_and(|v| v.parse::<Version>().is_ok());
    if !stated.is_some_and(is_strict) {
        let text = if bundle.version.is_empty() { "0.0.0" } else { &bundle.version };
        let version = Version::parse_tolerant(text).map_err(|error| error.to_string())?;
        all.retain(|property| property.kind != "olm.package");
        all.push(Property::package(&bundle.package_name, &version));
    }
    Ok(all)
}

fn property(kind: &str, json: &str) -> Result<Property, String> {
    let value = serde_json::from_str(json).map_err(|error| format!("invalid {kind}: {error}"))?;
    Ok(Property::new(kind, value))
}

#[cfg(test)]
mod tests {
    use olmfleet_catalog::DiscardBlobs;
    use serde_json::json;

    use super::*;

    fn api(kind: &str) -> api::GroupVersionKind {
        let (group, version) = ("example.com".into(), "v1".into());
        api::GroupVersionKind { group, version, kind: kind.into(), plural: String::new() }
    }

    #[test]
    fn an_old_server_is_understood_from_its_apis_and_version() {
        let bundle = api::Bundle {
            package_name: "a".into(),
            version: "v1.2".into(),
            provided_apis: vec![api("Own")],
            required_apis: vec![api("Needed")],
            ..api::Bundle::default()
        };
        let expected = [
            Property::gvk(&Gvk::new("example.com", "v1", "Own")),
            Property::required_gvk(&Gvk::new("example.com", "v1", "Needed")),
            Property::package("a", &Version::new(1, 2, 0)),
        ];
        assert_eq!(properties(&bundle).unwrap(), expected);
    }

    #[test]
    fn a_requirement_sent_in_both_forms_is_kept_once() {
        let required = Property::required_package("b", ">1.0.0");
        let value = json!({"packageName": "b", "version": ">1.0.0"}).to_string();
        let bundle = api::Bundle {
            properties: vec![api::Property {
                r#type: "olm.package.required".into(),
                value: required.value.to_string(),
            }],
            dependencies: vec![api::Dependency { r#type: "olm.package".into(), value }],
            ..api::Bundle::default()
        };
        assert_eq!(
            properties(&bundle).unwrap().iter().filter(|property| **property == required).count(),
            1
        );
    }

    #[test]
    fn a_stream_that_stops_short_gives_no_catalog() {
        let (sender, items) = tokio::sync::mpsc::channel(1);
        drop(sender);
        assert!(build(items, &DiscardBlobs).unwrap().is_none());
    }
}
