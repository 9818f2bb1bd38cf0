//! The change feed: a connection that listens for the keys that commits announce.

use std::time::Duration;

use futures::stream::{self, StreamExt};
use tokio::sync::broadcast;
use tokio::time::sleep;
use tokio_postgres::{AsyncMessage, Client};
use tokio_util::task::AbortOnDropHandle;

use super::database::{Database, in_time};
use crate::{Changes, Error, Result};

/// How many items a watcher may fall behind.
const BACKLOG: usize = 1024;
/// How many notifications that have arrived together make one item.
const BURST: usize = 64;
const PING_INTERVAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

pub struct Feed {
    changes: broadcast::Sender<Changes>,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    /// Returns once it listens.
    pub async fn start(database: &Database) -> Result<Self> {
        let changes = broadcast::Sender::new(BACKLOG);
        let listener = in_time(Listener::connect(database, changes.clone())).await?;
        let task = tokio::spawn(follow(listener, database.clone(), changes.clone()));
        Ok(Self { changes, _task: AbortOnDropHandle::new(task) })
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Changes> {
        self.changes.subscribe()
    }
}

async fn follow(mut listener: Listener, database: Database, changes: broadcast::Sender<Changes>) {
    loop {
        let error = listener.failure().await;
        tracing::warn!(%error, "lost the connection to PostgreSQL; trying again");
        listener = loop {
            sleep(RETRY).await;
            match in_time(Listener::connect(&database, changes.clone())).await {
                Ok(listener) => break listener,
                Err(error) => tracing::debug!(%error, "PostgreSQL is still away"),
            }
        };
        tracing::info!("connected to PostgreSQL again");
        let _ = changes.send(Changes::Unknown);
    }
}

struct Listener {
    client: Client,
    reading: AbortOnDropHandle<Error>,
}

impl Listener {
    async fn connect(database: &Database, changes: broadcast::Sender<Changes>) -> Result<Self> {
        let (client, mut connection) = database.config.connect(database.tls.clone()).await?;
        let mut bursts = stream::poll_fn(move |cx| connection.poll_message(cx)).ready_chunks(BURST);
        let reading = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(burst) = bursts.next().await {
                let mut keys = Vec::new();
                for message in burst {
                    match message {
                        Ok(AsyncMessage::Notification(it)) => keys.extend(decode(it.payload())),
                        Ok(_) => {}
                        Err(error) => return error.into(),
                    }
                }
                let _ = changes.send(Changes::Keys(keys.into()));
            }
            Error::unavailable("PostgreSQL closed the connection")
        }));
        client.batch_execute("LISTEN olmfleet").await?;
        Ok(Self { client, reading })
    }

    /// Waits until the connection fails. Only a question finds one that is half open.
    async fn failure(self) -> Error {
        let Self { client, reading } = self;
        let ping = async {
            loop {
                sleep(PING_INTERVAL).await;
                if let Err(error) = in_time(async { Ok(client.check_connection().await?) }).await {
                    return error;
                }
            }
        };
        tokio::select! {
            ended = reading => ended.unwrap_or_else(Error::unavailable),
            error = ping => error,
        }
    }
}

fn decode(payload: &str) -> impl Iterator<Item = String> {
    payload.split(' ').filter_map(|key| String::from_utf8(hex::decode(key).ok()?).ok())
}
