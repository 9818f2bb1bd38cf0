//! Tests of the crate through its public interface.

mod config_map;
mod documents;
mod file_based;
mod limits;
mod requirements;
mod tree;

use crate::{Catalog, CatalogBuilder, Entry, LoadError, Loaded, MemoryBlobs};

fn build(
    add: impl FnOnce(&mut CatalogBuilder) -> Result<(), LoadError>,
) -> Result<(Loaded, MemoryBlobs), LoadError> {
    let blobs = MemoryBlobs::default();
    let mut builder = CatalogBuilder::new(&blobs);
    add(&mut builder)?;
    Ok((builder.finish()?, blobs))
}

fn versions(entries: &[Entry]) -> String {
    entries.iter().map(|entry| entry.bundle.version.to_string()).collect::<Vec<_>>().join(" ")
}

fn problems(catalog: &Catalog) -> String {
    catalog.problems().iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}
