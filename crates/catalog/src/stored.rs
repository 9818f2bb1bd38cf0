//! The stored form of blobs: a line that names the format, then one JSON record a line.

use serde::{Serialize, de::DeserializeOwned};

/// A kind of blob, with the version of its format.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Format(&'static str);

pub(crate) const INDEX: Format = Format("olmfleet.index.v1");
pub(crate) const SUMMARIES: Format = Format("olmfleet.summaries.v1");
pub(crate) const BUNDLE: Format = Format("olmfleet.bundle.v1");

/// Bytes that are not the blob they should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not a valid {format} blob: {cause}")]
pub struct InvalidBlob {
    format: &'static str,
    cause: String,
}

impl Format {
    pub(crate) fn write<T: Serialize>(self, records: impl IntoIterator<Item = T>) -> Vec<u8> {
        let mut blob = format!("{}\n", self.0).into_bytes();
        for record in records {
            serde_json::to_writer(&mut blob, &record).expect("records have only text keys");
            blob.push(b'\n');
        }
        blob
    }

    pub(crate) fn read<T: DeserializeOwned>(
        self,
        blob: &[u8],
    ) -> Result<impl Iterator<Item = Result<T, InvalidBlob>>, InvalidBlob> {
        let records = blob
            .strip_prefix(format!("{}\n", self.0).as_bytes())
            .ok_or_else(|| self.invalid("it has another format, perhaps of a newer olmfleet"))?;
        let records = serde_json::Deserializer::from_slice(records).into_iter();
        Ok(records.map(move |record| record.map_err(|error| self.invalid(error))))
    }

    pub(crate) fn invalid(self, cause: impl ToString) -> InvalidBlob {
        InvalidBlob { format: self.0, cause: cause.to_string() }
    }
}
