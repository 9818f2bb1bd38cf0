//! A bundle's manifests as a cluster keeps them: a gzipped JSON list.

use std::io::{self, BufReader};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::ByteString;
use olmfleet_lifecycle::inventory::InventorySpec;
use serde::Deserialize;
use serde_json::Value;

/// What an inventory holds beside its entries, in the 1.5 MiB that etcd takes.
pub const LARGEST_PACKED: usize = 640 << 10;

/// An inventory with the part that the cache leaves out.
#[derive(Deserialize)]
pub struct Whole {
    pub spec: InventorySpec,
    pub manifests: Option<ByteString>,
}

pub fn pack(manifests: &[Value]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    io::Write::write_all(&mut encoder, &serde_json::to_vec(manifests)?)?;
    encoder.finish()
}

pub fn unpack(packed: &[u8]) -> Option<Vec<Value>> {
    serde_json::from_reader(BufReader::new(GzDecoder::new(packed))).ok()
}
