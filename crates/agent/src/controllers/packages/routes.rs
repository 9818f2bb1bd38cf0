//! The requests of the aggregated API.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::any;
use axum::{Extension, Router};
use http::request::Parts;
use http::{Method, header};
use kube_cache::Cache;
use olmfleet_catalog::PackageSummary;
use olmfleet_sources::blocking;
use serde_json::{Value, json};

use super::auth::{Action, FrontProxy, User, authorize};
use super::exposure::PROBE_PATH;
use super::manifest::{self, Origin};
use super::openapi;
use super::registration::answer_probe;
use super::selector::ListOptions;
use super::status::{Refusal, Response, json_response, response};
use super::{API_VERSION, GROUP, Packages};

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
pub fn router(packages: Arc<Packages>, client: Option<Arc<str>>) -> Router {
    let root = format!("/apis/{API_VERSION}");
    let namespaced = format!("{root}/namespaces/{{namespace}}/packagemanifests");
    // `/apis` is left unanswered, on which the API server falls back to the first two.
    let routes = [
        (format!("/apis/{GROUP}"), any(group)),
        (root.clone(), any(resources)),
        ("/openapi/v2".into(), any(async || json_response(&openapi::v2()))),
        ("/openapi/v3".into(), any(async || json_response(&openapi::v3_index()))),
        (openapi::v3_path(), any(async || json_response(&openapi::v3()))),
        (format!("{root}/packagemanifests"), any(read)),
        (format!("{namespaced}/{{name}}"), any(read)),
        (format!("{namespaced}/{{name}}/{{subresource}}"), any(read)),
        (namespaced, any(read)),
    ];
    let mut router = Router::new();
    for (path, handler) in routes {
        router = router.route(&path, handler.clone()).route(&format!("{path}/"), handler);
    }
    router
        .fallback(async || Refusal::NoSuchPath)
        .layer(from_fn_with_state((packages.front_proxy.clone(), client), authenticate))
        // The API server shows no certificate to a webhook, and the answer gives nothing away.
        .route(PROBE_PATH, any(probe))
        .with_state(packages)
}

async fn authenticate(
    State((front_proxy, client)): State<(Cache<FrontProxy>, Option<Arc<str>>)>,
    mut request: Request,
    next: Next,
) -> Result<axum::response::Response, Refusal> {
    let user = FrontProxy::current(&front_proxy).user(client.as_deref(), request.headers());
    request.extensions_mut().insert(user.ok_or(Refusal::Unauthorized)?);
    Ok(next.run(request).await)
}

async fn probe(body: Body) -> Response {
    let body = to_bytes(body, PROBE_BYTES).await.unwrap_or_default();
    json_response(&answer_probe(&serde_json::from_slice(&body).unwrap_or_default()))
}

async fn read(
    State(packages): State<Arc<Packages>>,
    Extension(user): Extension<User>,
    segments: Result<Path<HashMap<String, String>>, PathRejection>,
    head: Parts,
) -> Result<Response, Refusal> {
    let Path(segments) = segments.map_err(|_| Refusal::NoSuchPath)?;
    let read = Read::parse(segments, &head)?;
    authorize(&packages.api, &user, read.action()).await?;
    let _turn = packages.reads.acquire().await;
    let packages = packages.clone();
    blocking(move || if read.name.is_empty() { read.list(&packages) } else { read.get(&packages) })
        .await
}

async fn group() -> Response {
    let version = json!({"groupVersion": API_VERSION, "version": "v1"});
    json_response(&json!({
        "apiVersion": "v1", "kind": "APIGroup", "name": GROUP,
        "versions": [version], "preferredVersion": version,
    }))
}

async fn resources() -> Response {
    let resource = |name, singular, verbs: &[&str]| {
        json!({
            "name": name, "singularName": singular, "kind": "PackageManifest",
            "namespaced": true, "verbs": verbs,
        })
    };
    json_response(&json!({
        "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION,
        "resources": [
            resource("packagemanifests", "packagemanifest", &["get", "list"]),
            resource("packagemanifests/icon", "", &["get"]),
        ],
    }))
}

impl Read {
    fn parse(mut segments: HashMap<String, String>, head: &Parts) -> Result<Self, Refusal> {
        let subresource = match segments.get("subresource").map(String::as_str) {
            // An empty segment must not stand for all.
            _ if segments.values().any(String::is_empty) => return Err(Refusal::NoSuchPath),
            None => "",
            Some("icon") => "icon",
            Some(_) => return Err(Refusal::NoSuchPath),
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
            namespace: segments.remove("namespace").unwrap_or_default(),
            name: segments.remove("name").unwrap_or_default(),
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

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::super::{Exposure, PackageCache};
    use super::*;
    use crate::fixtures::object;

    #[tokio::test]
    async fn only_the_probe_is_answered_without_the_front_proxy() {
        // Stands in for the API server, and denies every user everything.
        let reviews = tower::service_fn(async |_| {
            http::Response::builder().body(kube::client::Body::from(b"{}".to_vec()))
        });
        let front_proxy = Cache::default();
        let settings = json!({"data": {"requestheader-username-headers": r#"["x-user"]"#}});
        front_proxy.insert(&object(
            "ConfigMap",
            "kube-system/extension-apiserver-authentication",
            settings,
        ));
        let directory = tempfile::tempdir().unwrap();
        let packages = Arc::new(Packages {
            caches: Arc::default(),
            api: kube_cache::Api::new(kube::Client::new(reviews, "default")),
            front_proxy,
            exposure: Exposure::new("olmfleet", ([127, 0, 0, 1], 1).into()).unwrap(),
            cache: PackageCache::open(directory.path().into(), Cache::default(), "olm".into())
                .await
                .unwrap(),
            reads: tokio::sync::Semaphore::new(1),
        });
        let status = async |client: Option<&str>, path: &str| {
            let request = http::Request::get(path).header("x-user", "ann").body(Body::empty());
            let answer = router(packages.clone(), client.map(Arc::from)).oneshot(request.unwrap());
            answer.await.unwrap().status().as_u16()
        };
        assert_eq!(status(None, PROBE_PATH).await, 200);
        for (path, expected) in [
            ("", 200),
            ("/", 200),
            ("/packagemanifests", 403),
            ("/packagemanifests?watch=true", 405),
            ("/packagemanifests?labelSelector=a+b", 400),
            ("/namespaces/team/packagemanifests/", 403),
            ("/namespaces/team/packagemanifests/a/icon", 403),
            ("/namespaces/team/packagemanifests/a/status", 404),
            ("/namespaces//packagemanifests", 404),
            ("/other", 404),
        ] {
            let path = format!("/apis/{API_VERSION}{path}");
            assert_eq!(status(Some("proxy"), &path).await, expected, "{path}");
            assert_eq!(status(None, &path).await, 401, "{path}");
        }
    }
}
