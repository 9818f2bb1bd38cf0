//! Content in chunks, so that no message is large and a transfer holds up no decision for long.

use bytes::{Bytes, BytesMut};
use olmfleet_model::Digest;

use crate::v1::BlobChunk;

const CHUNK_BYTES: usize = 256 << 10;

/// Splits a blob into the chunks to send. Even an empty blob gives one.
pub fn chunks(digest: Digest, content: Bytes) -> impl Iterator<Item = BlobChunk> {
    let size = content.len();
    (0..size.max(1)).step_by(CHUNK_BYTES).map(move |offset| BlobChunk {
        digest: digest.to_string(),
        size: size as u64,
        offset: offset as u64,
        data: content.slice(offset..size.min(offset + CHUNK_BYTES)),
    })
}

/// Why a blob was not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlobError {
    /// It is larger than the receiver allows.
    #[error("its {size} bytes are more than the limit of {limit}")]
    TooLarge {
        /// The size that the sender gave.
        size: u64,
        /// The most that the receiver allows.
        limit: u64,
    },
    /// A chunk does not continue the last.
    #[error("its chunks do not follow one another")]
    OutOfOrder,
    /// It is not what was asked for.
    #[error("its content has the digest {0}")]
    WrongDigest(Digest),
}

/// Puts together one blob that was asked for.
#[derive(Debug)]
pub struct Assembler {
    digest: Digest,
    limit: u64,
    content: BytesMut,
}

impl Assembler {
    /// Expects the blob with this digest, of at most `limit` bytes.
    pub fn new(digest: Digest, limit: u64) -> Self {
        Self { digest, limit, content: BytesMut::new() }
    }

    /// Adds a chunk, and returns the blob once it is whole and its digest is right.
    pub fn add(&mut self, chunk: &BlobChunk) -> Result<Option<Bytes>, BlobError> {
        if chunk.size > self.limit {
            return Err(BlobError::TooLarge { size: chunk.size, limit: self.limit });
        }
        let received = self.content.len() as u64;
        if chunk.offset != received || received + chunk.data.len() as u64 > chunk.size {
            return Err(BlobError::OutOfOrder);
        }
        self.content.extend_from_slice(&chunk.data);
        if (self.content.len() as u64) < chunk.size {
            return Ok(None);
        }
        let content = std::mem::take(&mut self.content).freeze();
        match Digest::of(&content) {
            digest if digest == self.digest => Ok(Some(content)),
            other => Err(BlobError::WrongDigest(other)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assemble(
        digest: Digest,
        limit: u64,
        parts: &[BlobChunk],
    ) -> Result<Option<Bytes>, BlobError> {
        let mut assembler = Assembler::new(digest, limit);
        parts.iter().try_fold(None, |_, chunk| assembler.add(chunk))
    }

    #[test]
    fn a_blob_of_any_size_comes_back_whole() {
        for size in [0, 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1] {
            let content: Bytes = (0..size).map(|byte| byte as u8).collect();
            let digest = Digest::of(&content);
            let parts: Vec<_> = chunks(digest, content.clone()).collect();
            assert_eq!(assemble(digest, u64::MAX, &parts), Ok(Some(content)));
        }
    }

    #[test]
    fn a_wrong_blob_is_refused() {
        let content = Bytes::from(vec![7; CHUNK_BYTES + 1]);
        let (digest, size) = (Digest::of(&content), content.len() as u64);
        let parts: Vec<_> = chunks(digest, content).collect();
        assert_eq!(assemble(digest, 9, &parts[..1]), Err(BlobError::TooLarge { size, limit: 9 }));
        assert_eq!(assemble(digest, size, &parts[1..]), Err(BlobError::OutOfOrder));
        assert_eq!(
            assemble(Digest::of("other"), size, &parts),
            Err(BlobError::WrongDigest(digest))
        );
    }
}
