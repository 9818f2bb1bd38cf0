//! A blocking Kubernetes client that speaks plain JSON.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::kinds::{CRD, Kind};
use crate::{block_on, until};

/// An administrator's access to a cluster. The namespace `""` means none, or all of them.
#[derive(Clone)]
pub struct Api(pub(crate) kube::Client);

impl Api {
    /// The async client underneath.
    pub fn client(&self) -> kube::Client {
        self.0.clone()
    }

    /// The object, or `Null` if there is none. Indexing `Null` gives `Null`.
    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value> {
        self.call("GET", &format!("{}/{name}", path(kind, namespace)), &Value::Null)
    }

    /// The objects that match a label selector, which may be empty.
    pub fn list(&self, kind: Kind, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
        let path = format!("{}?labelSelector={selector}", path(kind, namespace));
        match self.call("GET", &path, &Value::Null)?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => bail!("{path} is not served"),
        }
    }

    /// Creates or updates an object by server-side apply. For a CRD, waits until it is served.
    pub fn apply(&self, object: Value) -> Result<Value> {
        self.apply_in("", object)
    }

    /// [`Api::apply`], into `namespace` if the object needs one and names none.
    pub fn apply_in(&self, namespace: &str, object: Value) -> Result<Value> {
        let name = text(&object["metadata"]["name"]);
        let collection = self.collection_of(namespace, &object)?;
        let path = format!("{collection}/{name}?fieldManager=testbed&force=true");
        let applied = self.send("PATCH", &path, "application/apply-patch+yaml", &object)?;
        if object["kind"] == "CustomResourceDefinition" {
            return self.condition(CRD, "", name, "Established").map(|_| applied);
        }
        Ok(applied)
    }

    /// Creates an object that must not exist yet.
    pub fn create(&self, object: Value) -> Result<Value> {
        self.call("POST", &self.collection_of("", &object)?, &object)
    }

    /// Applies a JSON merge patch.
    pub fn patch(&self, kind: Kind, namespace: &str, name: &str, patch: Value) -> Result<Value> {
        let path = format!("{}/{name}", path(kind, namespace));
        self.send("PATCH", &path, "application/merge-patch+json", &patch)
    }

    /// Merges `status` into the object's status.
    pub fn patch_status(&self, kind: Kind, ns: &str, name: &str, status: Value) -> Result<Value> {
        self.patch(kind, ns, &format!("{name}/status"), json!({"status": status}))
    }

    /// Deletes the object if it exists, without waiting for it to go.
    pub fn delete(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        self.call("DELETE", &format!("{}/{name}", path(kind, namespace)), &Value::Null).map(drop)
    }

    /// Creates a namespace, or sets its labels.
    pub fn namespace(&self, name: &str, labels: Value) -> Result<Value> {
        let metadata = json!({"name": name, "labels": labels});
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
    }

    /// Waits until the object exists and passes `check`. A timeout shows its last status.
    pub fn wait(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        what: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        until(&format!("{} {namespace}/{name} {what}", kind.plural), || {
            match self.get(kind, namespace, name)? {
                Value::Null => bail!("it does not exist"),
                object if check(&object) => Ok(Some(object)),
                object => bail!("its status is {:.3000}", object["status"].to_string()),
            }
        })
    }

    /// Waits until the object exists.
    pub fn exists(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value> {
        self.wait(kind, namespace, name, "exists", |_| true)
    }

    /// Waits until the object does not exist.
    pub fn gone(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        until(&format!("{} {namespace}/{name} is gone", kind.plural), || {
            Ok(self.get(kind, namespace, name)?.is_null().then_some(()))
        })
    }

    /// Waits until the object's condition of that type is `True`, and returns the condition.
    pub fn condition(&self, kind: Kind, namespace: &str, name: &str, type_: &str) -> Result<Value> {
        let what = format!("has the condition {type_}");
        let object = self.wait(kind, namespace, name, &what, |o| condition(o, type_).is_some())?;
        Ok(condition(&object, type_).cloned().unwrap_or_default())
    }

    /// Whether `user` may do that, as the API server judges. `resource` is `plural[.group]`.
    pub fn allows(&self, user: &str, verb: &str, resource: &str, namespace: &str) -> Result<bool> {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let wish =
            json!({"namespace": namespace, "verb": verb, "resource": resource, "group": group});
        let review = json!({"spec": {"user": user, "resourceAttributes": wish}});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        Ok(self.call("POST", path, &review)?["status"]["allowed"] == true)
    }

    /// What discovery says of a kind, if the cluster serves it.
    pub fn resource(&self, api_version: &str, kind: &str) -> Result<Option<Value>> {
        let served = self.call("GET", &root(api_version), &Value::Null)?;
        let is_it = |r: &&Value| r["kind"] == kind && !text(&r["name"]).contains('/');
        Ok(items(&served["resources"]).iter().find(is_it).cloned())
    }

    /// An object as it is, and as it would be with `manifest` merged in. Nothing is written.
    pub fn preview_merge(&self, namespace: &str, manifest: &Value) -> Result<(Value, Value)> {
        let name = text(&manifest["metadata"]["name"]);
        let path = format!("{}/{name}", self.collection_of(namespace, manifest)?);
        let dry_run = format!("{path}?dryRun=All");
        let merged = self.send("PATCH", &dry_run, "application/merge-patch+json", manifest)?;
        let bare = |object| merge(object, &json!({"metadata": {"managedFields": null}}));
        Ok((bare(self.call("GET", &path, &Value::Null)?), bare(merged)))
    }

    /// Any request. A body that is not JSON comes back as a string; what GET or DELETE does not
    /// find, as `Null`.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        self.send(method, path, "application/json", body)
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("content-type", content_type).body(body)?;
        match block_on(self.0.request_text(request)) {
            Ok(reply) => Ok(serde_json::from_str(&reply).unwrap_or(Value::String(reply))),
            Err(kube::Error::Api(e)) if e.code == 404 && matches!(method, "GET" | "DELETE") => {
                Ok(Value::Null)
            }
            Err(kube::Error::Api(e)) => bail!("{method} {path}: {} {}", e.code, e.message),
            Err(error) => Err(error).with_context(|| format!("{method} {path}")),
        }
    }

    fn collection_of(&self, default_namespace: &str, object: &Value) -> Result<String> {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        // Discovery lags a moment behind a new CRD.
        let what = format!("the cluster serves {kind} of {api_version}");
        let resource = until(&what, || self.resource(api_version, kind))?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(default_namespace);
        let namespace = if resource["namespaced"] == true { namespace } else { "" };
        Ok(path(Kind::new(api_version, text(&resource["name"])), namespace))
    }
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn path(kind: Kind, namespace: &str) -> String {
    match namespace {
        "" => format!("{}/{}", root(kind.api_version), kind.plural),
        _ => format!("{}/namespaces/{namespace}/{}", root(kind.api_version), kind.plural),
    }
}

/// The object's condition of that type, if it is `True`.
pub fn condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    let conditions = items(&object["status"]["conditions"]);
    conditions.iter().find(|c| c["type"] == type_ && c["status"] == "True")
}

/// The elements of an array; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string; `""` for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `base` after a JSON merge patch.
pub fn merge(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}
