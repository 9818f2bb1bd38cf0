//! A client for OCI registries that reads files out of images, and runs nothing.

mod config;
mod credentials;
mod error;
mod http;
mod layers;
mod manifest;
mod reference;
mod repository;
mod scope;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use olmfleet_model::Digest;
use reqwest::Method;
use sha2::{Digest as _, Sha256};
use tokio::io::AsyncWriteExt;

pub use self::config::{BadSetting, HostPattern, Mirror, RegistryConfig};
pub use self::credentials::{BadCredentials, Credentials};
pub use self::error::PullError;
use self::http::{Http, document, transport};
pub(crate) use self::layers::Layers;
use self::manifest::{Configuration, Descriptor, Manifest, choose_platform};
use self::reference::Target;
pub use self::reference::{BadReference, Reference};
use self::repository::Repository;
use crate::limits::{self, Budget};

const PARALLEL_DOWNLOADS: usize = 3;
const MAX_INDEX_DEPTH: usize = 3;

/// Pulls images. Clones share their connections.
#[derive(Clone)]
pub struct Registries {
    http: Arc<Http>,
    scratch: PathBuf,
}

impl Registries {
    /// Images are unpacked below `scratch`, and removed as soon as they are read.
    pub fn new(config: RegistryConfig, scratch: PathBuf) -> Result<Self, PullError> {
        Ok(Self { http: Arc::new(Http::new(config)?), scratch })
    }

    /// Learns which digest a name has now, from the first mirror or registry that knows it.
    pub async fn locate(
        &self,
        reference: &Reference,
        credentials: &Credentials,
    ) -> Result<Image, PullError> {
        let credentials = &self.with_auth_file(credentials.clone())?;
        let mut failures = Vec::new();
        for place in self.http.config.places(reference) {
            let repository = Repository::new(self.http.clone(), place, credentials);
            match current_digest(&repository, &reference.target).await {
                Ok(digest) => {
                    return Ok(Image { repository, digest, scratch: self.scratch.clone() });
                }
                Err(error) => failures.push(error),
            }
        }
        Err(if failures.len() == 1 { failures.remove(0) } else { PullError::Everywhere(failures) })
    }

    /// Read each time, since a mounted Secret changes under a running process.
    fn with_auth_file(&self, mut credentials: Credentials) -> Result<Credentials, PullError> {
        if let Some(file) = &self.http.config.auth_file {
            let bad = |cause| PullError::AuthFile { file: file.clone(), cause };
            let json = std::fs::read(file).map_err(|error| bad(error.to_string()))?;
            credentials.add_docker_config(&json).map_err(|error| bad(error.to_string()))?;
        }
        Ok(credentials)
    }
}

async fn current_digest(repository: &Repository, target: &Target) -> Result<Digest, PullError> {
    let path = format!("manifests/{target}");
    // Also for a pinned name: it proves that these credentials may read the image.
    let response = repository.request(Method::HEAD, &path).await?;
    if let Target::Digest(digest) = target {
        return Ok(*digest);
    }
    let announced = response.headers().get("docker-content-digest");
    match announced.and_then(|value| value.to_str().ok()?.parse().ok()) {
        Some(digest) => Ok(digest),
        None => Ok(Digest::of(&document(repository.request(Method::GET, &path).await?).await?)),
    }
}

/// An image that exists and may be read. Nothing of it is downloaded yet.
pub struct Image {
    repository: Repository,
    digest: Digest,
    scratch: PathBuf,
}

/// What an image's manifest and configuration say.
pub(crate) struct Description {
    pub labels: BTreeMap<String, String>,
    layers: Vec<Descriptor>,
}

impl Image {
    /// The digest of its manifest or index.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub(crate) async fn describe(&self) -> Result<Description, PullError> {
        let mut digest = self.digest;
        for _ in 0..MAX_INDEX_DEPTH {
            match self.json("manifests", digest).await? {
                Manifest::Image { config, layers } => {
                    let configuration: Configuration = self.json("blobs", config.digest).await?;
                    return Ok(Description { labels: configuration.into_labels(), layers });
                }
                Manifest::Index { manifests } => match choose_platform(&manifests) {
                    Some(chosen) => digest = chosen.digest,
                    None => break,
                },
            }
        }
        Err(PullError::Invalid("its index leads to no image".into()))
    }

    pub(crate) async fn download(&self, description: Description) -> Result<Layers, PullError> {
        limits::LAYERS.check(description.layers.len() as u64)?;
        let mut total = Budget::new(limits::IMAGE);
        for layer in &description.layers {
            limits::LAYER.check(layer.size)?;
            total.spend(layer.size)?;
        }
        let downloads = stream::iter(description.layers).map(|layer| self.layer(layer));
        let files = downloads.buffered(PARALLEL_DOWNLOADS).try_collect().await?;
        Ok(Layers::new(files, self.scratch.clone())?)
    }

    async fn json<T>(&self, collection: &str, digest: Digest) -> Result<T, PullError>
    where
        T: serde::de::DeserializeOwned,
    {
        let path = format!("{collection}/{digest}");
        let body = document(self.repository.request(Method::GET, &path).await?).await?;
        if Digest::of(&body) != digest {
            return Err(PullError::Corrupt(digest));
        }
        serde_json::from_slice(&body).map_err(|_| {
            PullError::Invalid(format!("{digest} is not in the OCI or Docker v2 image format"))
        })
    }

    async fn layer(&self, Descriptor { digest, size, .. }: Descriptor) -> Result<File, PullError> {
        let mut response = self.repository.request(Method::GET, &format!("blobs/{digest}")).await?;
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(&self.scratch)?);
        let mut hasher = Sha256::new();
        let mut received = 0;
        while let Some(chunk) = response.chunk().await.map_err(|e| transport(response.url(), e))? {
            received += chunk.len() as u64;
            if received > size {
                return Err(PullError::Corrupt(digest));
            }
            hasher.update(&chunk);
            file.write_all(&chunk).await?;
        }
        if format!("sha256:{:x}", hasher.finalize()) != digest.to_string() {
            return Err(PullError::Corrupt(digest));
        }
        file.flush().await?;
        Ok(file.into_std().await)
    }
}
