//! A package's summary, in the shapes that clients ask for.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube_cache::Key;
use olm_api::CatalogSource;
use olmfleet_catalog::{ChannelSummary, Icon, PackageSummary};
use serde_json::{Map, Value, json};

use super::API_VERSION;

const PLACEHOLDER_ICON: &str = r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 64 64"><path fill="#aaa" d="M32 4l25 14v28L32 60 7 46V18z"/></svg>"##;
const ICON_TYPES: [&str; 5] =
    ["image/svg+xml", "image/png", "image/jpeg", "image/gif", "image/webp"];

/// The catalog that a package comes from.
#[derive(Clone, Default)]
pub struct Origin {
    pub key: Key,
    pub display_name: String,
    pub publisher: String,
    pub labels: Map<String, Value>,
    pub created: Timestamp,
}

impl From<&CatalogSource> for Origin {
    fn from(CatalogSource { metadata, spec, .. }: &CatalogSource) -> Self {
        let labels = metadata.labels.iter().flatten();
        Self {
            key: Key::of(metadata),
            display_name: spec.display_name.clone(),
            publisher: spec.publisher.clone(),
            labels: labels.map(|(name, value)| (name.clone(), value.as_str().into())).collect(),
            created: metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
        }
    }
}

/// The PackageManifest as it is seen from `namespace`; empty stands for all namespaces.
pub fn manifest(package: &PackageSummary, origin: &Origin, namespace: &str) -> Value {
    let default = package.channels.iter().find(|channel| channel.name == package.default_channel);
    let head = default.map(description).unwrap_or_default();
    let status = json!({
        "catalogSource": origin.key.name,
        "catalogSourceNamespace": origin.key.namespace,
        "catalogSourceDisplayName": origin.display_name,
        "catalogSourcePublisher": origin.publisher,
        "provider": head.get("provider").unwrap_or(&json!({})),
        "packageName": package.name,
        "defaultChannel": package.default_channel,
        "channels": package.channels.iter().map(channel).collect::<Value>(),
    });
    let metadata = json!({
        "name": package.name,
        "namespace": if namespace.is_empty() { &origin.key.namespace } else { namespace },
        "creationTimestamp": origin.created.strftime("%FT%TZ").to_string(),
        "labels": labels(origin, &head.into()),
    });
    json!({
        "apiVersion": API_VERSION, "kind": "PackageManifest", "metadata": metadata, "spec": {},
        "status": with_deprecation(status, package.deprecation.as_deref()),
    })
}

fn description(channel: &ChannelSummary) -> Map<String, Value> {
    let fields = channel.description.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok());
    fields.unwrap_or_default()
}

fn channel(channel: &ChannelSummary) -> Value {
    let mut description = description(channel);
    description.remove("labels");
    description.insert("version".into(), json!(channel.head.version));
    let entries = channel.entries.iter().map(|entry| {
        let fields = json!({"name": entry.name, "version": entry.version});
        with_deprecation(fields, entry.deprecation.as_deref())
    });
    let fields = json!({
        "name": channel.name, "currentCSV": channel.head.name, "currentCSVDesc": description,
        "entries": entries.collect::<Value>(),
    });
    with_deprecation(fields, channel.deprecation.as_deref())
}

fn with_deprecation(mut fields: Value, message: Option<&str>) -> Value {
    if let Some(message) = message {
        fields["deprecation"] = json!({"message": message});
    }
    fields
}

fn labels(origin: &Origin, head: &Value) -> Map<String, Value> {
    let mut labels = origin.labels.clone();
    for (label, field) in [("provider", "name"), ("provider-url", "url")] {
        labels.insert(label.into(), head["provider"][field].as_str().unwrap_or_default().into());
    }
    // One label that is not text would make clients drop the whole list.
    let own =
        head["labels"].as_object().into_iter().flatten().filter(|(_, value)| value.is_string());
    labels.extend(own.map(|(name, value)| (name.clone(), value.clone())));
    // After the package's own, so that it cannot pass for another catalog's.
    labels.insert("catalog".into(), origin.key.name.as_str().into());
    labels.insert("catalog-namespace".into(), origin.key.namespace.as_str().into());
    for (dimension, usual) in [("os", "linux"), ("arch", "amd64")] {
        let prefix = format!("operatorframework.io/{dimension}.");
        if !labels.keys().any(|name| name.starts_with(&prefix)) {
            labels.insert(prefix + usual, "supported".into());
        }
    }
    labels
}

pub fn table_columns() -> Value {
    let column = |name, format| json!({"name": name, "type": "string", "format": format, "description": "", "priority": 0});
    json!([column("Name", "name"), column("Catalog", ""), column("Age", "")])
}

/// A row of the table that kubectl prints, with the whole object or only its metadata.
pub fn table_row(manifest: Value, origin: &Origin, whole: bool) -> Value {
    let catalog =
        if origin.display_name.is_empty() { &origin.key.name } else { &origin.display_name };
    let age = age(Timestamp::now().duration_since(origin.created).as_secs());
    let cells = json!([manifest["metadata"]["name"], catalog, age]);
    let partial = json!({
        "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata",
        "metadata": manifest["metadata"],
    });
    json!({"cells": cells, "object": if whole { manifest } else { partial }})
}

fn age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / size)
}

/// The media type and bytes of the package's icon, or of a placeholder.
pub fn icon(package: &PackageSummary) -> (&'static str, Vec<u8>) {
    let decode = |Icon { base64data, mediatype }: &Icon| {
        let media_type = ICON_TYPES.into_iter().find(|known| known == mediatype)?;
        let bytes = BASE64_STANDARD.decode(base64data.replace(char::is_whitespace, "")).ok()?;
        (!bytes.is_empty()).then_some((media_type, bytes))
    };
    package.icon.as_ref().and_then(decode).unwrap_or((ICON_TYPES[0], PLACEHOLDER_ICON.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn package(description: Value, icon: Value) -> PackageSummary {
        let head = json!({"name": "a.v1", "version": "1.0.0", "deprecation": "old"});
        let channel =
            json!({"name": "stable", "head": head, "entries": [head], "description": description});
        let package =
            json!({"name": "a", "defaultChannel": "stable", "channels": [channel], "icon": icon});
        serde_json::from_str(&package.to_string()).unwrap()
    }

    #[test]
    fn labels_come_from_the_catalog_and_the_default_head() {
        let labels =
            json!({"operatorframework.io/arch.arm64": "supported", "catalog": "x", "n": 1});
        let package = package(json!({"provider": {"name": "Acme"}, "labels": labels}), Value::Null);
        let origin = Origin { key: Key::new("olm", "hub"), ..Origin::default() };
        let manifest = manifest(&package, &origin, "team");
        let expected = json!({
            "catalog": "hub", "catalog-namespace": "olm", "provider": "Acme", "provider-url": "",
            "operatorframework.io/arch.arm64": "supported",
            "operatorframework.io/os.linux": "supported",
        });
        assert_eq!(manifest["metadata"]["labels"], expected);
        assert_eq!(manifest["metadata"]["namespace"], "team");
        assert_eq!(
            manifest["status"]["channels"][0]["entries"][0]["deprecation"]["message"],
            "old"
        );
    }

    #[test]
    fn an_icon_is_served_only_as_an_image() {
        let served = |mediatype| {
            icon(&package(json!(7), json!({"base64data": "aW\n1n", "mediatype": mediatype})))
        };
        assert_eq!(served("image/png"), ("image/png", b"img".into()));
        assert_eq!(served("text/html"), ("image/svg+xml", PLACEHOLDER_ICON.into()));
    }
}
