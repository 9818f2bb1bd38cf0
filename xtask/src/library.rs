//! A catalog directory, read here too in order to know what should happen.

use std::path::Path;

use anyhow::{Context, bail};
use olmfleet_catalog::{Bundle, BundleContent, BundleSource, Catalog, Channel, MemoryBlobs};
use olmfleet_testbed::Result;

pub struct Library {
    pub catalog: Catalog,
    blobs: MemoryBlobs,
}

impl Library {
    pub fn read(directory: &Path) -> Result<Self> {
        let blobs = MemoryBlobs::default();
        let catalog = olmfleet_sources::directory::load(directory, &blobs)?.catalog;
        Ok(Self { catalog, blobs })
    }

    /// A package's channels, the default first.
    pub fn channels(&self, package: &str) -> Result<&[Channel]> {
        match (self.catalog.package(package), self.catalog.withheld(package, None)) {
            (Some(package), _) => Ok(package.channels()),
            (None, Some(problem)) => bail!("{problem}"),
            (None, None) => bail!("the catalog has no package {package}"),
        }
    }

    pub fn content(&self, bundle: &Bundle) -> Result<BundleContent> {
        let BundleSource::Content(digest) = &bundle.source else {
            bail!("the manifests of {} are in an image, not in the directory", bundle.name);
        };
        Ok(BundleContent::from_bytes(&self.blobs.get(digest).context("a blob is missing")?)?)
    }
}
