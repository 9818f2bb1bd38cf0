//! A small operator for a real pod: an admission webhook and a conversion webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::bail;
use olmfleet_testbed::*;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub const PORT: u16 = 9443;
pub const REFUSAL: &str = "a widget may not be called bad";
/// Where OLM mounts a webhook's certificate.
const CERTIFICATES: &str = "/tmp/k8s-webhook-server/serving-certs";

#[derive(clap::Args)]
pub struct Args {
    /// The version that it says it is
    release: String,
    /// Exit instead of serving
    #[arg(long)]
    crash: bool,
    /// Fill 256 MiB before serving
    #[arg(long)]
    leak: bool,
}

impl Args {
    pub fn run(self) -> Result {
        if self.crash {
            bail!("this version crashes");
        }
        // Gradually, since containerd can miss the OOM event of a container that has just started.
        let leak = |_| {
            thread::sleep(Duration::from_millis(50));
            vec![1_u8; 1 << 20]
        };
        let _leaked = std::hint::black_box(self.leak.then(|| Vec::from_iter((0..256).map(leak))));

        let certificate = fs::read_to_string(format!("{CERTIFICATES}/tls.crt"))?;
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
        let key = PrivateKeyDer::from_pem_file(format!("{CERTIFICATES}/tls.key"))?;
        let tls = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        let tls = Arc::new(tls);
        let pod = env::var("HOSTNAME")?;
        let identity = json!({"version": self.release, "pod": pod, "certificate": certificate});
        for stream in TcpListener::bind(("0.0.0.0", PORT))?.incoming().flatten() {
            let (tls, identity) = (tls.clone(), identity.clone());
            thread::spawn(move || serve(stream, tls, &identity));
        }
        Ok(())
    }
}

/// Answers one review. A converted object says who converted it.
fn serve(stream: TcpStream, tls: Arc<ServerConfig>, identity: &Value) -> Result {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, stream));
    stream.by_ref().lines().map_while(Result::ok).find(String::is_empty);
    let Some(review) = serde_json::Deserializer::from_reader(&mut stream).into_iter().next() else {
        return Ok(());
    };
    let mut review: Value = review?;
    let request = review["request"].take();
    review["response"] = if review["kind"] == "ConversionReview" {
        let change = json!({"apiVersion": request["desiredAPIVersion"], "convertedBy": identity});
        let objects = items(&request["objects"]).iter().map(|it| merge(it.clone(), &change));
        json!({"result": {"status": "Success"}, "convertedObjects": Value::from_iter(objects)})
    } else {
        json!({"allowed": request["name"] != "bad", "status": {"message": REFUSAL}})
    };
    review["response"]["uid"] = request["uid"].clone();

    let (stream, body) = (stream.get_mut(), review.to_string());
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    stream
        .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    stream.conn.send_close_notify();
    Ok(stream.flush()?)
}
