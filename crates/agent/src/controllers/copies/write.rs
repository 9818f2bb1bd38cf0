//! Writing one copy, with as few requests as will do.

use std::hash::{DefaultHasher, Hash, Hasher};

use kube_cache::{Api, ApiError, Json, Key, Path};
use olm_api::ClusterServiceVersion;
use olmfleet_lifecycle::copy::{self, Detail, Template};
use olmfleet_lifecycle::json;
use olmfleet_lifecycle::labels::{COPIED_FROM, OPERATOR_NAMESPACE};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::state::CopyMeta;

/// Fingerprints of the two parts of a copy that are written separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    body: u64,
    status: u64,
}

impl Content {
    pub fn of(csv: &ClusterServiceVersion, detail: Detail) -> Self {
        Self {
            body: fingerprint((copy::body_hash(csv), detail)),
            status: fingerprint(json!(csv.status)),
        }
    }
}

fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What one revision of a copy is known to hold. Any edit changes the revision, so none can hide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    pub revision: u64,
    pub content: Content,
}

/// Writes the copies of one revision of an original.
pub struct Writer {
    api: Api,
    source: Key,
    content: Content,
    template: Template,
    /// Encoded once for all copies.
    spec: Box<RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    api_version: &'a Value,
    kind: &'a Value,
    metadata: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'a Value>,
}

/// Which parts of an existing copy are right.
struct Found {
    revision: u64,
    body: bool,
    status: bool,
}

impl Writer {
    /// Reads the whole original. `None` if it has changed, which brings another turn.
    pub async fn new(
        api: &Api,
        csv: &ClusterServiceVersion,
        detail: Detail,
    ) -> Result<Option<Self>, ApiError> {
        let source = Key::of(&csv.metadata);
        let manifest: Option<Value> = api.get(&Path::of::<ClusterServiceVersion>(&source)).await?;
        let seen = json!(csv.metadata.resource_version);
        let Some(manifest) = manifest.filter(|read| read["metadata"]["resourceVersion"] == seen)
        else {
            return Ok(None);
        };
        let template = Template::new(csv, manifest, detail);
        let spec = serde_json::value::to_raw_value(&template.body["spec"])?;
        Ok(Some(Self {
            api: api.clone(),
            source,
            content: Content::of(csv, detail),
            template,
            spec,
        }))
    }

    /// Makes the copy in a namespace right. `revision` is that of the one there, if any.
    pub async fn write(
        &self,
        namespace: &str,
        revision: Option<u64>,
        known: Option<Known>,
    ) -> Result<Known, ApiError> {
        let path = Path::of::<ClusterServiceVersion>(&Key::new(namespace, &self.source.name));
        let found = match (revision, known) {
            (None, _) => self.create(&path).await?,
            (Some(revision), Some(known)) if known.revision == revision => Found {
                revision,
                body: known.content.body == self.content.body,
                status: known.content.status == self.content.status,
            },
            (Some(_), _) => self.inspect(&path).await?,
        };
        let (api, mut revision) = (self.api.metadata_only(), found.revision);
        if !found.body {
            revision = revision_of(api.replace(&path, &self.body(Some(revision))).await?)?;
        }
        if !found.status {
            let metadata =
                json!({"name": self.source.name, "resourceVersion": revision.to_string()});
            let status = Body {
                metadata,
                spec: None,
                status: Some(&self.template.status),
                ..self.body(None)
            };
            revision = revision_of(api.replace(&path.subresource("status"), &status).await?)?;
        }
        Ok(Known { revision, content: self.content })
    }

    fn body(&self, revision: Option<u64>) -> Body<'_> {
        let body = &self.template.body;
        let mut metadata = body["metadata"].clone();
        if let Some(revision) = revision {
            metadata["resourceVersion"] = revision.to_string().into();
        }
        let (api_version, kind) = (&body["apiVersion"], &body["kind"]);
        Body { api_version, kind, metadata, spec: Some(&self.spec), status: None }
    }

    async fn create(&self, path: &Path) -> Result<Found, ApiError> {
        match self.api.metadata_only().create(path, &self.body(None)).await {
            Ok(created) => Ok(Found { revision: revision_of(created)?, body: true, status: false }),
            // Either a copy that has lost its label, or an original that the cache has yet to show.
            Err(ApiError::AlreadyExists(_)) => self.inspect(path).await,
            Err(error) => Err(error),
        }
    }

    async fn inspect(&self, path: &Path) -> Result<Found, ApiError> {
        let gone = || ApiError::Conflict("it was deleted meanwhile".to_owned());
        let copy: Value = self.api.get(path).await?.ok_or_else(gone)?;
        let metadata = &copy["metadata"];
        let homes =
            [&metadata["labels"][COPIED_FROM], &metadata["annotations"][OPERATOR_NAMESPACE]];
        let ours = match homes.into_iter().find_map(Value::as_str) {
            Some(home) => home == self.source.namespace,
            None => copy["status"]["message"] == self.template.status["message"],
        };
        if !ours {
            return Err(ApiError::Conflict(
                "another ClusterServiceVersion has that name".to_owned(),
            ));
        }
        Ok(Found {
            revision: json::text(&metadata["resourceVersion"]).parse().unwrap_or_default(),
            body: self.template.body_matches(&copy),
            status: copy["status"] == self.template.status,
        })
    }
}

fn revision_of(answer: Json) -> Result<u64, ApiError> {
    Ok(answer.parse::<CopyMeta>()?.revision)
}
