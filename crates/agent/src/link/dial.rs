//! Connecting to the resolver.

use std::time::Duration;

use tonic::transport::{Channel, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Pings find a half-open link, and keep idle ones open through load balancers.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// Where the resolver is, and who this agent is to it.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The resolver's URL.
    pub url: String,
    /// This cluster's name in the fleet.
    pub cluster: String,
}

/// Why no connection was made.
pub type DialError = Box<dyn std::error::Error + Send + Sync>;

/// Opens a connection to the resolver.
pub async fn channel(config: &Config) -> Result<Channel, DialError> {
    let endpoint = Endpoint::from_shared(config.url.clone())?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    Ok(crate::proxy::connect(&endpoint).await?)
}
