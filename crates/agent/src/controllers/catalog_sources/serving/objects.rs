//! A catalog's Service and EndpointSlice, and how ours are told from others'.

use std::net::SocketAddr;

use k8s_openapi::Resource;
use kube_cache::{Api, ApiError, Key, Path};
use olm_api::CatalogSource;
use olmfleet_lifecycle::json::text;
use olmfleet_model::Digest;
use serde_json::{Value, json};

use super::super::config_map::owner;

pub const LABEL: &str = "olmfleet.io/catalog-server";
/// The CatalogSource's name, which can be too long for a label.
const CATALOG: &str = "olmfleet.io/catalog-source";
const SLICE_PREFIX: &str = "olmfleet-";
const PORT: u16 = 50051;
const LONGEST_NAME: usize = 63;

/// The name that OLM gives a catalog's Service, made valid, and one for when that is taken.
pub fn names(catalog: &str) -> [String; 2] {
    let prefix =
        if catalog.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "catalog-" };
    let whole = format!("{prefix}{}", catalog.replace('.', "-"));
    let cut = |length| whole[..whole.floor_char_boundary(length)].trim_end_matches('-');
    let suffix = format!("-{}", &Digest::of(catalog).hex()[..6]);
    [cut(LONGEST_NAME).to_owned(), format!("{}{suffix}", cut(LONGEST_NAME - suffix.len()))]
}

pub fn key_of(object: &Value) -> Key {
    Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// The CatalogSource that an agent made this object for. A copy by another name is not ours.
pub fn catalog_of(object: &Value) -> Option<Key> {
    let (key, metadata) = (key_of(object), &object["metadata"]);
    let catalog = metadata["labels"].get(LABEL).and(metadata["annotations"][CATALOG].as_str())?;
    let is_slice = object.get("addressType").is_some();
    let service = if is_slice { key.name.strip_prefix(SLICE_PREFIX)? } else { &key.name };
    names(catalog).iter().any(|name| name == service).then(|| Key::new(&key.namespace, catalog))
}

/// Of an object that is not ours, it only matters that the name is taken.
pub fn trim(mut object: Value) -> Option<Value> {
    object.get_mut("metadata")?.as_object_mut()?.remove("managedFields");
    Some(catalog_of(&object).map_or(Value::Null, |_| object))
}

/// The catalog of one of our objects, and the port of the agent that it leads to.
pub fn claim(object: &Value) -> Option<(Key, u16)> {
    let ports = object.get("ports").unwrap_or(&object["spec"]["ports"]);
    Some((catalog_of(object)?, ports[0]["port"].as_u64()?.try_into().ok()?))
}

/// Endpoints cannot be on loopback. A name can, but it maps no port.
pub fn service_port(address: SocketAddr) -> u16 {
    if address.ip().is_loopback() { address.port() } else { PORT }
}

fn family(address: SocketAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

fn metadata(catalog: &Key, name: &str, owner: Value) -> Value {
    json!({
        "namespace": catalog.namespace, "name": name, "ownerReferences": [owner],
        "labels": {LABEL: "true"}, "annotations": {CATALOG: catalog.name},
    })
}

/// It has no selector, which could only find pods of its own namespace.
pub fn service(source: &CatalogSource, name: &str, address: SocketAddr) -> Value {
    let mut spec = match address.ip() {
        ip if !ip.is_loopback() => json!({"type": "ClusterIP", "ipFamilies": [family(address)]}),
        ip if ip.is_ipv4() => json!({"type": "ExternalName", "externalName": ip}),
        _ => json!({"type": "ExternalName", "externalName": "localhost"}),
    };
    let port = service_port(address);
    spec["ports"] =
        json!([{"name": "grpc", "protocol": "TCP", "port": port, "targetPort": address.port()}]);
    spec["selector"] = Value::Null;
    let mut metadata = metadata(&Key::of(&source.metadata), name, json!(owner(source)));
    // An OLM that comes back sees only Services with this label, and must be able to replace it.
    metadata["labels"]["olm.managed"] = "true".into();
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

pub fn slice(catalog: &Key, service: &str, uid: &str, address: SocketAddr) -> Option<Value> {
    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": service, "uid": uid});
    let mut metadata = metadata(catalog, &format!("{SLICE_PREFIX}{service}"), owner);
    metadata["labels"]["kubernetes.io/service-name"] = service.into();
    metadata["labels"]["endpointslice.kubernetes.io/managed-by"] = "olmfleet.io".into();
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
        "addressType": family(address),
        "endpoints": [{"addresses": [address.ip()], "conditions": {"ready": true}}],
        "ports": [{"name": "grpc", "protocol": "TCP", "port": address.port()}],
    });
    (!address.ip().is_loopback()).then_some(slice)
}

/// Whether `found` is as `wanted`, but for fields that others have added.
pub fn has_all(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, wanted)| {
            // The items of a list response have neither.
            let is_implied = found.get(name).is_none() && matches!(&**name, "apiVersion" | "kind");
            is_implied || has_all(&found[name], wanted)
        }),
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len() && found.iter().zip(wanted).all(|(f, w)| has_all(f, w))
        }
        _ => found == wanted,
    }
}

/// Deletes an object, unless it has changed since it was seen to be ours.
pub async fn delete<K: Resource>(api: &Api, object: &Value) -> Result<(), ApiError> {
    let revision = text(&object["metadata"]["resourceVersion"]).parse().unwrap_or_default();
    api.delete_revision(&Path::of::<K>(&key_of(object)), revision).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::object;

    #[test]
    fn every_catalog_has_two_valid_names() {
        assert_eq!(names("my.catalog")[0], "my-catalog");
        assert_ne!(names("my.catalog")[1], names("my-catalog")[1]);
        assert_eq!(names("4.19")[0], "catalog-4-19");
        let [usual, spare] = names(&format!("{}.b", "a".repeat(62)));
        assert_eq!((usual, spare.len()), ("a".repeat(62), 63));
    }

    #[test]
    fn a_pods_port_is_behind_olms_and_a_copy_is_not_ours() {
        let source = object("CatalogSource", "team/own", json!({"spec": {"sourceType": "grpc"}}));
        let (key, address) = (Key::new("team", "own"), "[2001:db8::7]:7100".parse().unwrap());
        let mut service = service(&serde_json::from_value(source).unwrap(), "own", address);
        let slice = slice(&key, "own", "uid", address).unwrap();
        assert_eq!(service["spec"]["ports"][0]["port"], 50051);
        assert_eq!(service["spec"]["ports"][0]["name"], slice["ports"][0]["name"]);
        assert_eq!(service["spec"]["ipFamilies"][0], slice["addressType"]);
        assert_eq!(slice["endpoints"][0]["addresses"], json!(["2001:db8::7"]));
        assert_eq!(claim(&slice), Some((key.clone(), 7100)));

        assert_eq!(catalog_of(&service), Some(key));
        service["metadata"]["name"] = "copy".into();
        assert_eq!(trim(service), Some(Value::Null));
    }
}
