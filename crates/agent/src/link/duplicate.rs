//! Two agents in one cluster. The resolver takes one; the other must not fight it over objects.

use std::time::Duration;

use olmfleet_protocol::v1::{self, agent_client::AgentClient, agent_message::Kind};
use tokio::time::{sleep, timeout};

use super::Config;
use super::session::{Broken, OPEN_TIMEOUT};

const ASK_EVERY: Duration = Duration::from_secs(5);

/// Another agent, which holds this cluster's stream.
#[derive(Clone)]
pub(crate) struct DuplicateAgent {
    refused: v1::Hello,
}

impl DuplicateAgent {
    pub(super) fn met_with(refused: v1::Hello) -> Self {
        Self { refused }
    }

    /// Waits for as long as the resolver vouches for it. In doubt, two agents are better than none.
    pub async fn gone(&self, resolver: &Config) {
        loop {
            sleep(ASK_EVERY).await;
            let answer = timeout(OPEN_TIMEOUT, self.greet(resolver)).await;
            if !matches!(answer, Ok(Err(refusal)) if refusal.is_duplicate()) {
                return;
            }
        }
    }

    async fn greet(&self, resolver: &Config) -> Result<(), Broken> {
        let channel = super::channel(resolver).await.map_err(Broken::Dial)?;
        let hello = v1::AgentMessage { kind: Some(Kind::Hello(self.refused.clone())) };
        let stream = AgentClient::new(channel).sync(tokio_stream::once(hello)).await?;
        Ok(stream.into_inner().message().await.map(drop)?)
    }
}
