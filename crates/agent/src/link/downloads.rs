//! Blobs on their way from the resolver.

use std::collections::HashMap;

use bytes::Bytes;
use olmfleet_model::Digest;
use olmfleet_protocol::blobs::{Assembler, BlobError};
use olmfleet_protocol::v1::BlobChunk;
use tokio::sync::oneshot;

const LARGEST_BLOB: u64 = 256 << 20;

/// Why content did not arrive. All but [`Self::Refused`] may pass.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FetchError {
    /// There is no stream.
    #[error("the resolver cannot be reached")]
    ResolverAway,
    /// The resolver lacks it.
    #[error("the resolver does not have it: {0}")]
    Missing(String),
    /// It took too long.
    #[error("the resolver did not send it in time")]
    TimedOut,
    /// What arrived was not acceptable.
    #[error("the resolver's answer was refused: {0}")]
    Refused(#[from] BlobError),
}

type Outcome = Result<Bytes, FetchError>;

/// Each blob is downloaded once, however many wait for it.
#[derive(Default)]
pub(super) struct Downloads(HashMap<Digest, (Assembler, Vec<oneshot::Sender<Outcome>>)>);

impl Downloads {
    /// Joins the wait for a blob, and says whether it is still to be asked for.
    pub fn expect(&mut self, digest: Digest) -> (oneshot::Receiver<Outcome>, bool) {
        let (sender, receiver) = oneshot::channel();
        let start = || (Assembler::new(digest, LARGEST_BLOB), Vec::new());
        let (_, waiting) = self.0.entry(digest).or_insert_with(start);
        waiting.push(sender);
        (receiver, waiting.len() == 1)
    }

    pub fn add(&mut self, digest: Digest, chunk: &BlobChunk) {
        let Some((assembler, _)) = self.0.get_mut(&digest) else { return };
        if let Some(outcome) = assembler.add(chunk).transpose() {
            self.finish(digest, &outcome.map_err(FetchError::from));
        }
    }

    pub fn finish(&mut self, digest: Digest, outcome: &Outcome) {
        for waiter in self.0.remove(&digest).into_iter().flat_map(|(_, waiting)| waiting) {
            let _ = waiter.send(outcome.clone());
        }
    }

    pub fn abandon(&mut self) {
        self.0.clear();
    }
}
