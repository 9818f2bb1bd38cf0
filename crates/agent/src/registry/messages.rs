//! Packages and bundles, as the protocol has them.

use olmfleet_catalog::{Bundle, BundleSource, Package, PackageSummary};
use olmfleet_model::json::items;
use olmfleet_model::{Gvk, Property};
use olmfleet_protocol::api;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::queries::Found;

fn deprecation(message: &Option<String>) -> Option<api::Deprecation> {
    message.clone().map(|message| api::Deprecation { message })
}

fn gvk(Gvk { group, version, kind }: &Gvk) -> api::GroupVersionKind {
    let (group, version, kind) = (group.to_string(), version.to_string(), kind.to_string());
    api::GroupVersionKind { group, version, kind, plural: String::new() }
}

pub fn package(package: &Package) -> api::Package {
    let channels = package.channels().iter().map(|channel| api::Channel {
        name: channel.name.to_string(),
        csv_name: channel.head().bundle.name.to_string(),
        deprecation: deprecation(&channel.deprecation),
    });
    let mut channels: Vec<_> = channels.collect();
    channels.sort_by(|a, b| a.name.cmp(&b.name));
    api::Package {
        name: package.name.to_string(),
        channels,
        default_channel_name: package.default_channel().name.to_string(),
        deprecation: deprecation(&package.deprecation),
    }
}

/// An entry with its `manifests`, of which the first is the CSV.
pub fn bundle(Found { channel, entry }: Found, manifests: Vec<String>) -> api::Bundle {
    let bundle = &entry.bundle;
    let properties = Vec::<Property>::deserialize(json!(bundle.properties)).unwrap_or_default();
    let required = properties.iter().filter(|property| property.kind == "olm.gvk.required");
    let required = required.filter_map(|property| Gvk::deserialize(&property.value).ok());
    let listed = |Property { kind, value }: &Property| api::Property {
        r#type: kind.clone(),
        value: value.to_string(),
    };
    api::Bundle {
        csv_name: bundle.name.to_string(),
        package_name: bundle.package.to_string(),
        channel_name: channel.name.to_string(),
        csv_json: manifests.first().cloned().unwrap_or_default(),
        object: manifests,
        bundle_path: match &bundle.source {
            BundleSource::Image(image) => image.clone(),
            BundleSource::Content(_) => String::new(),
        },
        provided_apis: bundle.properties.provides().iter().map(gvk).collect(),
        required_apis: required.map(|api| gvk(&api)).collect(),
        version: bundle.version.to_string(),
        skip_range: entry.skip_range.as_ref().map(ToString::to_string).unwrap_or_default(),
        dependencies: properties.iter().filter_map(dependency).collect(),
        properties: properties.iter().map(listed).collect(),
        replaces: entry.replaces.as_ref().map(ToString::to_string).unwrap_or_default(),
        skips: entry.skips.iter().map(ToString::to_string).collect(),
        deprecation: deprecation(&bundle.deprecation),
    }
}

fn dependency(Property { kind, value }: &Property) -> Option<api::Dependency> {
    let (kind, value) = match kind.as_str() {
        "olm.gvk.required" => ("olm.gvk", value.clone()),
        "olm.package.required" => (
            "olm.package",
            json!({"packageName": value["packageName"], "version": value["versionRange"]}),
        ),
        _ => return None,
    };
    Some(api::Dependency { r#type: kind.into(), value: value.to_string() })
}

/// A CSV of display fields alone, for a bundle that is an image. Only channel heads have them.
pub fn display_csv(bundle: &Bundle, summary: &PackageSummary) -> Option<String> {
    let channel = summary.channels.iter().find(|channel| channel.head.name == bundle.name)?;
    let mut fields: Map<_, _> = serde_json::from_str(channel.description.as_ref()?.get()).ok()?;
    let mut metadata = json!({"name": bundle.name});
    for name in ["labels", "annotations"] {
        metadata[name] = fields.remove(name).unwrap_or_else(|| json!({}));
    }
    if let Some(apis) = fields.remove("nativeApis") {
        fields.insert("nativeAPIs".into(), apis);
    }
    let mut spec = Value::Object(fields);
    let images =
        items(&spec["relatedImages"]).iter().map(|image| json!({"name": "", "image": image}));
    spec["relatedImages"] = images.collect();
    spec["version"] = json!(bundle.version);
    spec["icon"] = json!(summary.icon.as_slice());
    spec["install"] = json!({"strategy": "deployment", "spec": {"deployments": []}});
    let csv = json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion",
        "metadata": metadata, "spec": spec,
    });
    Some(csv.to_string())
}

#[cfg(test)]
mod tests {
    use olmfleet_catalog::fixture;

    use super::*;

    #[test]
    fn an_image_shows_its_requirements_and_if_it_is_a_head_its_display_fields() {
        let head = fixture::bundle("a", "2.0.0").replaces("1.0.0").requires_package("b", ">1.0.0");
        let catalog = fixture::catalog([fixture::bundle("a", "1.0.0"), head]);
        let channel = catalog.package("a").unwrap().default_channel();
        let sent = bundle(Found { channel, entry: channel.head() }, Vec::new());
        let needs: Value = serde_json::from_str(&sent.dependencies[0].value).unwrap();
        assert_eq!(needs, json!({"packageName": "b", "version": ">1.0.0"}));

        let head = json!({"name": "a.v2.0.0", "version": "2.0.0"});
        let shown = json!({"displayName": "A", "annotations": {"k": "v"}, "relatedImages": ["i"]});
        let listed = json!({"name": "stable", "head": head, "entries": [], "description": shown});
        let summary = json!({"name": "a", "defaultChannel": "stable", "channels": [listed]});
        let summary = serde_json::from_str(&summary.to_string()).unwrap();
        let csv = |entry: usize| display_csv(&channel.entries()[entry].bundle, &summary);
        assert_eq!(csv(1), None);
        let csv: Value = serde_json::from_str(&csv(0).unwrap()).unwrap();
        assert_eq!(csv["metadata"]["annotations"]["k"], "v");
        assert_eq!([&csv["spec"]["displayName"], &csv["spec"]["version"]], ["A", "2.0.0"]);
        assert_eq!(csv["spec"]["relatedImages"][0]["image"], "i");
    }
}
