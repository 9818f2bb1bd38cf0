//! Kubernetes Events, written in the background.

use std::collections::VecDeque;

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube_cache::{Api, ApiError, Path};
use olmfleet_lifecycle::hash;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

const BACKLOG: usize = 256;
const LONGEST_MESSAGE: usize = 1024;

/// A reference to an object of the kind `K`.
pub fn reference<K: Resource>(metadata: &ObjectMeta) -> ObjectReference {
    ObjectReference {
        api_version: Some(K::API_VERSION.to_owned()),
        kind: Some(K::KIND.to_owned()),
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        ..ObjectReference::default()
    }
}

/// Records Events without waiting. Repeats are dropped, and so is what exceeds the backlog.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Value>);

impl Events {
    pub fn start(api: &Api, tasks: &mut JoinSet<()>) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        tasks.spawn(write(api.clone(), receiver));
        Self(sender)
    }

    pub fn normal(&self, object: &ObjectReference, reason: &str, message: &str) {
        let _ = self.0.try_send(Self::manifest(object, "Normal", reason, message));
    }

    pub fn warning(&self, object: &ObjectReference, reason: &str, message: &str) {
        let _ = self.0.try_send(Self::manifest(object, "Warning", reason, message));
    }

    /// An Event, named after its content.
    pub fn manifest(object: &ObjectReference, type_: &str, reason: &str, message: &str) -> Value {
        let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
        let uid = object.uid.as_deref().unwrap_or_default();
        let suffix = hash::fnv(&format!("{uid}/{reason}/{message}"));
        let name = object.name.as_deref().unwrap_or_default();
        let name = name[..name.floor_char_boundary(230)].trim_end_matches(['.', '-']);
        let now = Time(jiff::Timestamp::now());
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": format!("{name}.{suffix}"),
                "namespace": object.namespace.as_deref().unwrap_or("default"),
            },
            "involvedObject": object,
            "type": type_,
            "reason": reason,
            "message": message,
            "source": {"component": "olmfleet"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        })
    }
}

async fn write(api: Api, mut events: mpsc::Receiver<Value>) {
    let mut recent = VecDeque::new();
    while let Some(event) = events.recv().await {
        let name = &event["metadata"]["name"];
        if recent.contains(name) {
            continue;
        }
        recent.truncate(BACKLOG);
        recent.push_front(name.clone());
        let namespace = event["metadata"]["namespace"].as_str().unwrap_or_default();
        match api.create(&Path::all::<Event>().within(namespace), &event).await {
            Ok(_) | Err(ApiError::AlreadyExists(_) | ApiError::Terminating(_)) => {}
            Err(error) => tracing::debug!(%error, "cannot record an Event"),
        }
    }
}
