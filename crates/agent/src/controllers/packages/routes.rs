//! The requests of the aggregated API.

use std::{collections::HashMap, sync::Arc};

use http::{Method, Request, header, request::Parts};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use olmfleet_catalog::PackageSummary;
use olmfleet_sources::blocking;
use serde_json::{Value, json};

use super::{
    API_VERSION, GROUP, Packages,
    auth::{Action, FrontProxy, authorize},
    exposure::PROBE_PATH,
    manifest::{self, Origin},
    registration::answer_probe,
    selector::ListOptions,
    status::{Refusal, Response, json_response, response},
};

const PROBE_BYTES: usize = 64 * 1024;

/// A request for PackageManifests. An empty namespace stands for all, an empty name for a list.
#[derive(Default)]
struct Read {
    namespace: String,
    name: String,
    subresource: &'static str,
    selector: ListOptions,
    shape: Shape,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Shape {
    #[default]
    Objects,
    Table {
        whole_objects: bool,
    },
}

/// `client` is the name in the caller's verified certificate.
pub async fn answer(
    packages: Arc<Packages>,
    client: Option<&str>,
    request: Request<Incoming>,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    // The API server shows no certificate to a webhook, and the answer gives nothing away.
    if head.uri.path() == PROBE_PATH {
        let body = Limited::new(body, PROBE_BYTES).collect().await.map(|body| body.to_bytes());
        let review = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        return Ok(json_response(&answer_probe(&review)));
    }
    let user = FrontProxy::current(&packages.front_proxy).user(client, &head.headers);
    let user = user.ok_or(Refusal::Unauthorized)?;
    if let Some(document) = discovery(head.uri.path()) {
        return Ok(json_response(&document));
    }
    let read = Read::parse(&head)?;
    authorize(&packages.api, &user, read.action()).await?;
    let _turn = packages.reads.acquire().await;
    let packages = packages.clone();
    blocking(move || if read.name.is_empty() { read.list(&packages) } else { read.get(&packages) })
        .await
}

/// `/apis` is left unanswered, on which the API server falls back to these documents.
fn discovery(path: &str) -> Option<Value> {
    let version = json!({"groupVersion": API_VERSION, "version": "v1"});
    let resource = |name, singular, verbs: &[&str]| {
        json!({
            "name": name, "singularName": singular, "kind": "PackageManifest",
            "namespaced": true, "verbs": verbs,
        })
    };
    match path.strip_prefix("/apis/")?.trim_end_matches('/') {
        GROUP => Some(json!({
            "apiVersion": "v1", "kind": "APIGroup", "name": GROUP,
            "versions": [version], "preferredVersion": version,
        })),
        API_VERSION => Some(json!({
            "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION,
            "resources": [
                resource("packagemanifests", "packagemanifest", &["get", "list"]),
                resource("packagemanifests/icon", "", &["get"]),
            ],
        })),
        _ => None,
    }
}

pub fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Read {
    fn parse(head: &Parts) -> Result<Self, Refusal> {
        let path = head.uri.path().strip_prefix(&format!("/apis/{API_VERSION}/"));
        let segments: Vec<_> = path.unwrap_or_default().split_terminator('/').collect();
        let (namespace, name, subresource) = match segments[..] {
            ["packagemanifests"] => ("", "", ""),
            _ if segments.contains(&"") => return Err(Refusal::NoSuchPath),
            ["namespaces", namespace, "packagemanifests"] => (namespace, "", ""),
            ["namespaces", namespace, "packagemanifests", name] => (namespace, name, ""),
            ["namespaces", namespace, "packagemanifests", name, "icon"] => {
                (namespace, name, "icon")
            }
            _ => return Err(Refusal::NoSuchPath),
        };
        let query = head.uri.query().unwrap_or_default();
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let parameter = |name| query.get(name).map_or("", AsRef::as_ref);
        if head.method != Method::GET || matches!(parameter("watch"), "true" | "1") {
            return Err(Refusal::MethodNotAllowed);
        }
        let accept = head.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let table = Shape::Table { whole_objects: parameter("includeObject") == "Object" };
        Ok(Self {
            namespace: percent_decoded(namespace),
            name: percent_decoded(name),
            subresource,
            selector: ListOptions::parse(parameter("labelSelector"), parameter("fieldSelector"))?,
            shape: if accept.is_some_and(|accept| accept.contains("as=Table")) {
                table
            } else {
                Shape::Objects
            },
        })
    }

    fn action(&self) -> Action<'_> {
        let verb = if self.name.is_empty() { "list" } else { "get" };
        Action { verb, namespace: &self.namespace, name: &self.name, subresource: self.subresource }
    }

    /// Names repeat across catalogs; the first wins.
    fn get(&self, packages: &Packages) -> Result<Response, Refusal> {
        let mut catalogs = packages.cache.visible(&self.namespace).into_iter();
        let found = catalogs.find_map(|origin| {
            let mut summaries = packages.cache.read(&origin.key).into_iter();
            Some((summaries.find(|package| package.name == *self.name)?, origin))
        });
        let (package, origin) = found.ok_or_else(|| Refusal::NotFound(self.name.clone()))?;
        if self.subresource == "icon" {
            let (media_type, bytes) = manifest::icon(&package);
            return Ok(response(media_type, bytes));
        }
        let manifest = manifest::manifest(&package, &origin, &self.namespace);
        Ok(match self.shape {
            Shape::Objects => json_response(&manifest),
            Shape::Table { .. } => self.collection([self.item(manifest, &origin)].into_iter()),
        })
    }

    fn list(&self, packages: &Packages) -> Result<Response, Refusal> {
        let admitted = |package: PackageSummary, origin: &Origin| {
            let manifest = (self.selector.admits_name(package.name.as_str()))
                .then(|| manifest::manifest(&package, origin, &self.namespace))?;
            let admitted = self.selector.admits_labels(&manifest["metadata"]["labels"]);
            admitted.then(|| self.item(manifest, origin))
        };
        let catalogs = packages.cache.visible(&self.namespace).into_iter();
        Ok(self.collection(catalogs.flat_map(|origin| {
            let summaries = packages.cache.read(&origin.key).into_iter();
            summaries.filter_map(move |package| admitted(package, &origin))
        })))
    }

    fn item(&self, manifest: Value, origin: &Origin) -> Value {
        match self.shape {
            Shape::Objects => manifest,
            Shape::Table { whole_objects } => manifest::table_row(manifest, origin, whole_objects),
        }
    }

    /// Written an item at a time: as one JSON value, a large catalog would take several times more.
    fn collection(&self, items: impl Iterator<Item = Value>) -> Response {
        let mut body = match self.shape {
            Shape::Objects => format!(
                r#"{{"apiVersion":"{API_VERSION}","kind":"PackageManifestList","metadata":{{}},"items":["#
            ),
            Shape::Table { .. } => format!(
                r#"{{"apiVersion":"meta.k8s.io/v1","kind":"Table","metadata":{{}},"columnDefinitions":{},"rows":["#,
                manifest::table_columns()
            ),
        };
        for (position, item) in items.enumerate() {
            body += if position == 0 { "" } else { "," };
            body += &item.to_string();
        }
        response("application/json", body + "]}")
    }
}
