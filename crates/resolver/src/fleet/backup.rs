//! Streaming a backup to an admin.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use olmfleet_protocol::v1 as pb;
use olmfleet_store::{Transaction, backup};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::audit::Change;
use crate::error::{Error, Result};
use crate::identity::Pass;
use crate::limits::STALL_TIMEOUT;
use crate::shared::Shared;

pub async fn start(
    shared: Arc<Shared>,
    pass: Pass,
) -> Result<BoxStream<'static, Result<pb::BackupResponse, Status>>> {
    // Whoever has a backup can be anyone to the fleet, so it is on record before a byte leaves.
    let (by, detail) = (&pass.caller, format!("format {}", backup::FORMAT));
    let change = Change { by, action: "Backup", kind: "store", name: "*", detail };
    change.commit(&shared, Transaction::default()).await?;
    let (chunks, sent) = mpsc::channel(2);
    // A task of its own, so that a reader who stalls does not hold the snapshot open.
    let writing = tokio::spawn(async move {
        let mut reader = Reader { shared: &shared, pass, chunks };
        let written =
            shared.shutdown.run_until_cancelled(backup::write(&shared.store, &mut reader));
        written.await.unwrap_or(Err(Error::ShuttingDown))
    });
    let ending = stream::once(writing).filter_map(|ended| async {
        let ended = ended.unwrap_or_else(|panic| Err(Error::Internal(panic.to_string())));
        ended.err().map(|error| Err(error.into()))
    });
    Ok(ReceiverStream::new(sent).map(|data| Ok(pb::BackupResponse { data })).chain(ending).boxed())
}

struct Reader<'a> {
    shared: &'a Shared,
    pass: Pass,
    chunks: mpsc::Sender<Bytes>,
}

impl backup::Sink for Reader<'_> {
    type Error = Error;

    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        self.pass.check_again(self.shared).await?;
        let sent = self.chunks.send_timeout(chunk, STALL_TIMEOUT).await;
        sent.map_err(|_| Error::Aborted("the backup was not read for a minute".into()))
    }
}
