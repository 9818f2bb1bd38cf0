//! Records that are stored compressed.
//!
//! Such a record is a zero byte, which starts no protobuf message, and then a zstd frame. So a
//! table can hold records from before it was compressed.

use std::cell::RefCell;
use std::io;
use std::sync::OnceLock;

use bytes::Bytes;
use zstd::dict::{DecoderDictionary, EncoderDictionary};
use zstd::zstd_safe::{self, CCtx, DCtx};

const MARK: u8 = 0;
const LEVEL: i32 = 1;
/// More than any record has, so that a damaged frame cannot ask for all memory.
const MAX_RECORD_BYTES: u64 = 1 << 30;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Text that records are likely to repeat. It is part of the stored format: never change it.
pub struct Dictionary {
    text: &'static str,
    encoder: OnceLock<EncoderDictionary<'static>>,
    decoder: OnceLock<DecoderDictionary<'static>>,
}

impl Dictionary {
    /// What is most common should come last.
    pub const fn new(text: &'static str) -> Self {
        Self { text, encoder: OnceLock::new(), decoder: OnceLock::new() }
    }

    pub(crate) fn compress(&self, record: Vec<u8>) -> Vec<u8> {
        let prepared =
            self.encoder.get_or_init(|| EncoderDictionary::copy(self.text.as_bytes(), LEVEL));
        let mut stored = vec![MARK; record.len() + 1];
        let written = COMPRESSOR.with_borrow_mut(|compressor| {
            compressor.compress_using_cdict(&mut stored[1..], &record, prepared.as_cdict())
        });
        // It fails if the frame would be longer than the record.
        written.map_or(record, |length| {
            stored.truncate(length + 1);
            stored
        })
    }

    pub(crate) fn decompress(&self, stored: Bytes) -> io::Result<Bytes> {
        let Some((&MARK, frame)) = stored.split_first() else { return Ok(stored) };
        let prepared = self.decoder.get_or_init(|| DecoderDictionary::copy(self.text.as_bytes()));
        let size = zstd_safe::get_frame_content_size(frame).ok().flatten();
        let size =
            size.filter(|size| *size <= MAX_RECORD_BYTES).ok_or(io::ErrorKind::InvalidData)?;
        let mut record = Vec::with_capacity(size as usize);
        let read = DECOMPRESSOR.with_borrow_mut(|decompressor| {
            decompressor.decompress_using_ddict(&mut record, frame, prepared.as_ddict())
        });
        read.map(|_| record.into())
            .map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_comes_back_whether_or_not_it_was_compressed() {
        let dictionary = Dictionary::new("a sentence that is in every record");
        let (common, short) =
            (b"\x0aa sentence that is in every record".to_vec(), b"\x0ax".to_vec());
        let stored = dictionary.compress(common.clone());
        assert!(stored.len() < common.len() && dictionary.compress(short.clone()) == short);
        for (stored, record) in [(&stored, &common), (&common, &common), (&short, &short)] {
            assert_eq!(dictionary.decompress(stored.clone().into()).unwrap(), *record);
        }
        assert!(dictionary.decompress(stored[..stored.len() - 1].to_vec().into()).is_err());
    }
}
