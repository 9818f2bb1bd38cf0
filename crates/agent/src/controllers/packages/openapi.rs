//! The API's OpenAPI documents, from which `kubectl explain` answers.

use olmfleet_model::Digest;
use serde_json::{Value, json};

use super::{API_VERSION, GROUP};

const DEFINITION: &str = "com.coreos.operators.packages.v1.PackageManifest";
const KIND_EXTENSION: &str = "x-kubernetes-group-version-kind";

pub fn v3_path() -> String {
    format!("/openapi/v3/apis/{API_VERSION}")
}

/// Where the version 3 document is. Clients keep it for as long as its hash stays.
pub fn v3_index() -> Value {
    let url = format!("{}?hash={}", v3_path(), Digest::of(v3().to_string()).hex());
    json!({"paths": {format!("apis/{API_VERSION}"): {"serverRelativeURL": url}}})
}

pub fn v3() -> Value {
    let schema = json!({"$ref": format!("#/components/schemas/{DEFINITION}")});
    let found = json!({"description": "OK", "content": {"application/json": {"schema": schema}}});
    let parameters = ["namespace", "name"].map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
    );
    let get = json!({
        "operationId": "readPackageManifest", "parameters": parameters, "responses": {"200": found},
        "x-kubernetes-action": "get", KIND_EXTENSION: kind(),
    });
    let path = format!("/apis/{API_VERSION}/namespaces/{{namespace}}/packagemanifests/{{name}}");
    json!({
        "openapi": "3.0.0", "info": info(), "paths": {path: {"get": get}},
        "components": {"schemas": {DEFINITION: manifest()}},
    })
}

pub fn v2() -> Value {
    let schema = json!({"$ref": format!("#/definitions/{DEFINITION}")});
    let parameters = ["namespace", "name"]
        .map(|name| json!({"name": name, "in": "path", "required": true, "type": "string"}));
    let get = json!({
        "operationId": "readPackageManifest", "parameters": parameters,
        "responses": {"200": {"description": "OK", "schema": schema}},
        "x-kubernetes-action": "get", KIND_EXTENSION: kind(),
    });
    let path = format!("/apis/{API_VERSION}/namespaces/{{namespace}}/packagemanifests/{{name}}");
    json!({
        "swagger": "2.0", "info": info(), "paths": {path: {"get": get}},
        "definitions": {DEFINITION: manifest()},
    })
}

fn info() -> Value {
    json!({"title": GROUP, "version": "v1"})
}

fn kind() -> Value {
    json!({"group": GROUP, "version": "v1", "kind": "PackageManifest"})
}

fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn texts(description: &str) -> Value {
    json!({"type": "array", "description": description, "items": {"type": "string"}})
}

fn text_map(description: &str) -> Value {
    json!({"type": "object", "description": description, "additionalProperties": {"type": "string"}})
}

fn object(description: &str, properties: Value) -> Value {
    json!({"type": "object", "description": description, "properties": properties})
}

fn objects(description: &str, properties: Value) -> Value {
    let items = json!({"type": "object", "properties": properties});
    json!({"type": "array", "description": description, "items": items})
}

fn link() -> Value {
    json!({"name": text("Its name."), "url": text("Its web address.")})
}

fn deprecation() -> Value {
    object("Set if it should no longer be used.", json!({"message": text("What to do instead.")}))
}

fn manifest() -> Value {
    let metadata = json!({
        "name": text("The package's name. Several catalogs may have it."),
        "namespace": text("The namespace that it is seen from."),
        "creationTimestamp": text("When its catalog was created."),
        "labels": text_map("Its catalog, provider, architectures and operating systems."),
    });
    let fields = json!({
        "apiVersion": text("The API's group and version."),
        "kind": text("Always PackageManifest."),
        "metadata": object("What identifies it.", metadata),
        "spec": {"type": "object", "description": "Always empty."},
        "status": status(),
    });
    let mut schema = object("An operator that a catalog offers, with its channels.", fields);
    schema[KIND_EXTENSION] = json!([kind()]);
    schema
}

fn status() -> Value {
    let entry = json!({
        "name": text("The name of its ClusterServiceVersion."),
        "version": text("Its version."),
        "deprecation": deprecation(),
    });
    let channel = json!({
        "name": text("For a Subscription's spec.channel."),
        "currentCSV": text("The ClusterServiceVersion at the head of the channel."),
        "currentCSVDesc": head(),
        "entries": objects("What may be installed, the highest version first.", entry),
        "deprecation": deprecation(),
    });
    let fields = json!({
        "catalogSource": text("For a Subscription's spec.source."),
        "catalogSourceNamespace": text("For a Subscription's spec.sourceNamespace."),
        "catalogSourceDisplayName": text("The catalog's name for people."),
        "catalogSourcePublisher": text("Who publishes the catalog."),
        "provider": object("Who makes the operator.", link()),
        "packageName": text("For a Subscription's spec.name."),
        "defaultChannel": text("The channel of a Subscription that names none."),
        "channels": objects("The package's lines of upgrades.", channel),
        "deprecation": deprecation(),
    });
    object("What the catalog says of the package.", fields)
}

fn head() -> Value {
    let api = json!({"group": text("Its group."), "version": text("Its version."), "kind": text("Its kind.")});
    let mut described = api.clone();
    described["name"] = text("Its resource name.");
    described["displayName"] = text("Its name for people.");
    described["description"] = text("What it is for.");
    let apis = json!({
        "owned": objects("Those that the operator provides.", described.clone()),
        "required": objects("Those that it needs.", described),
    });
    let mode = json!({
        "type": text("OwnNamespace, SingleNamespace, MultiNamespace or AllNamespaces."),
        "supported": {"type": "boolean", "description": "Whether the operator can run so."},
    });
    let maintainer = json!({"name": text("Their name."), "email": text("Their address.")});
    let fields = json!({
        "displayName": text("The operator's name for people."),
        "description": text("What it does, in Markdown."),
        "version": text("Its version."),
        "provider": object("Who makes it.", link()),
        "annotations": text_map("The ClusterServiceVersion's annotations."),
        "keywords": texts("Words to find it by."),
        "links": objects("Where to read more.", link()),
        "maintainers": objects("Who looks after it.", maintainer),
        "maturity": text("How far along it is, such as alpha or stable."),
        "installModes": objects("Which namespaces it can serve.", mode),
        "minKubeVersion": text("The oldest Kubernetes that it runs on."),
        "nativeApis": objects("The built-in APIs that it needs.", api),
        "customresourcedefinitions": object("Its CRDs.", apis.clone()),
        "apiservicedefinitions": object("Its aggregated APIs.", apis),
        "relatedImages": texts("The images that it runs."),
    });
    object("What that ClusterServiceVersion shows of itself.", fields)
}
