//! The part of a CSV's view that is the same wherever its bundle is installed.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use olmfleet_model::{CsvView, Gvk, RecordedProperties, StoredVersions};
use olmfleet_protocol::{MAX_MESSAGE_BYTES, v1 as pb};
use parking_lot::Mutex;
use prost::Message;

use super::Unreadable;

#[derive(PartialEq, Eq)]
struct Fields {
    properties: RecordedProperties,
    provided: BTreeSet<Gvk>,
    required: BTreeSet<Gvk>,
    /// A fleet has few histories of one operator, so these too are much the same everywhere.
    stored_versions: StoredVersions,
}

/// Most of a view's bytes. The fleet holds one copy, and parses and compresses it once.
pub struct Traits {
    fields: Fields,
    /// Its size on the wire.
    pub size: usize,
    compressed: OnceLock<Bytes>,
}

impl Traits {
    fn new(fields: Fields) -> Self {
        let mut traits = Self { fields, size: 0, compressed: OnceLock::new() };
        traits.size = traits.message().encoded_len();
        traits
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

    pub fn compressed(&self) -> Bytes {
        let compress = || {
            let frame = zstd::bulk::compress(&self.message().encode_to_vec(), 1);
            frame.expect("the buffer has room for any outcome").into_boxed_slice().into()
        };
        self.compressed.get_or_init(compress).clone()
    }
}

/// The [`Traits`] that are in use, by their hash.
#[derive(Default)]
pub struct SharedTraits {
    hasher: RandomState,
    known: Mutex<HashMap<u64, Weak<Traits>>>,
}

impl SharedTraits {
    /// Takes its traits out of a CSV.
    pub fn take_from(&self, csv: &mut CsvView) -> Arc<Traits> {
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
        if let Some(traits) = found.filter(|traits| traits.fields == fields) {
            return traits;
        }
        let traits = Arc::new(Traits::new(fields));
        let mut known = self.known.lock();
        if known.len() == known.capacity() {
            known.retain(|_, traits| traits.strong_count() > 0);
            let kept = known.len();
            known.reserve(kept);
        }
        known.insert(hash, Arc::downgrade(&traits));
        traits
    }

    /// The reverse of [`Traits::compressed`].
    pub fn decompress(&self, frame: &[u8]) -> Result<Arc<Traits>, Unreadable> {
        let encoded = zstd::bulk::decompress(frame, MAX_MESSAGE_BYTES)?;
        Ok(self.take_from(&mut pb::CsvView::decode(&*encoded)?.into()))
    }
}
