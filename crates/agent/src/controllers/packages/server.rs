//! TLS connections from the API server.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::auth::FrontProxy;
use super::{Packages, routes};

const CONNECTIONS: usize = 256;
/// How long a handshake may take, and how long a client without a certificate may stay.
const STRANGER_TIME: Duration = Duration::from_secs(5);

pub async fn accept(listener: TcpListener, packages: &Arc<Packages>) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = serve(stream, packages.clone());
        connections.spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%peer, %error, "a connection for PackageManifests failed");
            }
        });
    }
}

async fn serve(
    stream: TcpStream,
    packages: Arc<Packages>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    // Read for each connection, so that a new front-proxy authority needs no restart.
    let verifier = FrontProxy::current(&packages.front_proxy).verifier().ok_or("no front proxy")?;
    let (certificate, key) = (&packages.exposure.certificate, &packages.exposure.key);
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate.clone()], key.clone_key())?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];

    stream.set_nodelay(true)?;
    let stream =
        timeout(STRANGER_TIME, TlsAcceptor::from(Arc::new(config)).accept(stream)).await??;
    let verified = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let client: Option<Arc<str>> = verified.and_then(common_name);
    let is_stranger = client.is_none();
    let service = TowerToHyperService::new(routes::router(packages.clone(), client));
    let builder = auto::Builder::new(TokioExecutor::new());
    let connection = builder.serve_connection(TokioIo::new(stream), service);
    if is_stranger { timeout(STRANGER_TIME, connection).await? } else { connection.await }
}

fn common_name(certificate: &CertificateDer) -> Option<Arc<str>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.into())
}
