//! Sending the blobs that an agent asks for, between the decisions.

use olmfleet_model::Digest;
use olmfleet_protocol::blobs::chunks;
use olmfleet_protocol::v1::resolver_message::Kind;
use olmfleet_protocol::v1::{self as pb};
use tokio::sync::mpsc;

use super::{Outbox, Sessions};
use crate::error::Result;
use crate::records::{UPLOADS, upload_key};

pub struct BlobRequest {
    pub digest: Digest,
    /// Whether it is part of a catalog that the resolver loads for the cluster.
    pub offered: bool,
}

pub async fn send(
    sessions: &Sessions,
    cluster: &str,
    mut requests: mpsc::Receiver<BlobRequest>,
    outbox: &Outbox,
) -> Result<()> {
    while let Some(BlobRequest { digest, offered }) = requests.recv().await {
        let entitled =
            offered || sessions.store.get(&UPLOADS, &upload_key(cluster, &digest)).await?.is_some();
        let blob = if entitled { sessions.catalogs.blob(digest).await? } else { None };
        let Some(blob) = blob else {
            // One answer for both, or it would tell what other clusters hold.
            let message = "no catalog that the resolver loads for this cluster holds it".into();
            let missing = pb::BlobMissing { digest: digest.to_string(), message };
            outbox.send(Kind::BlobMissing(missing)).await?;
            continue;
        };
        for chunk in chunks(digest, (*blob).clone()) {
            outbox.send(Kind::BlobChunk(chunk)).await?;
        }
    }
    Ok(())
}
