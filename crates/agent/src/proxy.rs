//! Dialling the resolver through an HTTP proxy.

use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use olmfleet_sources::is_loopback;
use tonic::transport::{Channel, Endpoint, Error};

/// Connects as `HTTPS_PROXY` and `NO_PROXY` say. TLS runs inside the tunnel, from end to end.
pub async fn connect(endpoint: &Endpoint) -> Result<Channel, Error> {
    let uri = endpoint.uri();
    let remote = !uri.host().is_some_and(is_loopback);
    let Some(proxy) = Matcher::from_env().intercept(uri).filter(|_| remote) else {
        return endpoint.connect().await;
    };
    let mut to_proxy = HttpConnector::new();
    to_proxy.set_nodelay(true);
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
    if let Some(password) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(password.clone());
    }
    endpoint.connect_with_connector(tunnel).await
}
