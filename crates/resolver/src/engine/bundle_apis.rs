//! The part of a CSV's view that is the same wherever its bundle is installed.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use bytes::Bytes;
use olmfleet_model::{CsvView, Digest, Gvk, RecordedProperties, StoredVersions};
use olmfleet_protocol::{MAX_MESSAGE_BYTES, v1 as pb};
use parking_lot::Mutex;
use prost::Message;

use crate::records::BundleApisRecord;

pub type Unreadable = Box<dyn std::error::Error>;

#[derive(PartialEq, Eq)]
struct Fields {
    properties: RecordedProperties,
    provided: BTreeSet<Gvk>,
    required: BTreeSet<Gvk>,
    /// A fleet has few histories of one operator, so these too are much the same everywhere.
    stored_versions: StoredVersions,
}

/// Most of a view's bytes. The fleet holds one copy, and parses and compresses it once.
pub struct BundleApis {
    fields: Fields,
    /// Its size on the wire.
    pub size: usize,
    frame: OnceLock<(Digest, Bytes)>,
    /// When this process last wrote its record.
    stored: Mutex<Option<SystemTime>>,
}

impl BundleApis {
    fn new(fields: Fields) -> Self {
        let mut apis = Self { fields, size: 0, frame: OnceLock::new(), stored: Mutex::default() };
        apis.size = apis.message().encoded_len();
        apis
    }

    fn message(&self) -> pb::CsvView {
        let mut csv = CsvView::default();
        self.give_to(&mut csv);
        (&csv).into()
    }

    pub fn give_to(&self, csv: &mut CsvView) {
        let Fields { properties, provided, required, stored_versions } = &self.fields;
        csv.stored_versions = stored_versions.clone();
        (csv.properties, csv.provided, csv.required) =
            (properties.clone(), provided.clone(), required.clone());
    }

    /// As the store holds it, with the digest of that.
    pub fn frame(&self) -> &(Digest, Bytes) {
        self.frame.get_or_init(|| {
            let frame = zstd::bulk::compress(&self.message().encode_to_vec(), 1);
            let frame = frame.expect("the buffer has room for any outcome").into_boxed_slice();
            (Digest::of(&frame), frame.into())
        })
    }

    /// Whether a view can name it by its digest alone.
    pub fn is_stored(&self) -> bool {
        let age = self.stored.lock().and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age < BundleApisRecord::RELIED_ON)
    }

    pub fn note_stored(&self) {
        *self.stored.lock() = Some(SystemTime::now());
    }
}

/// The [`BundleApis`] that are in use, by their hash.
#[derive(Default)]
pub struct BundleApisCache {
    hasher: RandomState,
    known: Mutex<HashMap<u64, Weak<BundleApis>>>,
}

impl BundleApisCache {
    /// Takes its traits out of a CSV.
    pub fn take_from(&self, csv: &mut CsvView) -> Arc<BundleApis> {
        let fields = Fields {
            properties: mem::take(&mut csv.properties),
            provided: mem::take(&mut csv.provided),
            required: mem::take(&mut csv.required),
            stored_versions: mem::take(&mut csv.stored_versions),
        };
        // The properties, where there are any, list the APIs.
        let hash = self.hasher.hash_one((
            &fields.properties,
            fields.provided.first(),
            &fields.stored_versions,
        ));
        let found = self.known.lock().get(&hash).and_then(Weak::upgrade);
        if let Some(apis) = found.filter(|apis| apis.fields == fields) {
            return apis;
        }
        let apis = Arc::new(BundleApis::new(fields));
        let mut known = self.known.lock();
        if known.len() == known.capacity() {
            known.retain(|_, apis| apis.strong_count() > 0);
            let kept = known.len();
            known.reserve(kept);
        }
        known.insert(hash, Arc::downgrade(&apis));
        apis
    }

    /// The reverse of [`BundleApis::frame`].
    pub fn decompress(&self, frame: &[u8]) -> Result<Arc<BundleApis>, Unreadable> {
        let encoded = zstd::bulk::decompress(frame, MAX_MESSAGE_BYTES)?;
        Ok(self.take_from(&mut pb::CsvView::decode(&*encoded)?.into()))
    }
}
