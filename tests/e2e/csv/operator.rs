//! The HTTPS side of an operator: admission, conversion and an aggregated API.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};

use anyhow::anyhow;
use base64::prelude::{BASE64_STANDARD, Engine};
use olmfleet_testbed::*;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

type Identity = Mutex<Option<Arc<ServerConfig>>>;

/// Listens on loopback until dropped, and closes each connection after one answer.
pub struct Operator {
    pub port: u16,
    identity: Arc<Identity>,
}

impl Operator {
    pub fn start() -> Result<Self> {
        let (listener, identity) = (TcpListener::bind("127.0.0.1:0")?, Arc::default());
        let (port, shared) = (listener.local_addr()?.port(), Arc::downgrade(&identity));
        std::thread::spawn(move || accept(&listener, &shared));
        Ok(Self { port, identity })
    }

    /// Serves with the stage's Secret from now on, and has its Service lead here.
    pub fn mount(&self, s: &Stage) -> Result {
        let secret = s.exists(SECRET, &format!("{}-service-cert", s.name))?;
        let part = |key| BASE64_STANDARD.decode(text(&secret["data"][key]));
        let certificate = CertificateDer::from_pem_slice(&part("tls.crt")?)?;
        let key = PrivateKeyDer::from_pem_slice(&part("tls.key")?)?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?;
        *self.identity.lock().map_err(|_| anyhow!("the server panicked"))? = Some(config.into());
        let spec = json!({"type": "ExternalName", "externalName": "localhost"});
        s.patch(SERVICE, &format!("{}-service", s.name), json!({"spec": spec})).map(drop)
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.identity = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn accept(listener: &TcpListener, identity: &Weak<Identity>) {
    for stream in listener.incoming().flatten() {
        let Some(identity) = identity.upgrade() else { return };
        if let Some(config) = identity.lock().ok().and_then(|config| config.clone()) {
            std::thread::spawn(move || serve(stream, config));
        }
    }
}

fn serve(stream: TcpStream, config: Arc<ServerConfig>) -> Result {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, stream));
    let head: Vec<String> =
        stream.by_ref().lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let target = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
    let (status, answer) = match answer(target, serde_json::from_slice(&body).unwrap_or_default()) {
        Some(answer) => ("200 OK", answer.to_string()),
        None => ("404 Not Found", String::new()),
    };
    let headers = format!(
        "Content-Type: application/json\r\nConnection: close\r\nContent-Length: {}",
        answer.len()
    );
    write!(stream.get_mut(), "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{answer}")?;
    Ok(stream.get_mut().flush()?)
}

fn answer(path: &str, mut review: Value) -> Option<Value> {
    if let Some(group_version) = path.strip_prefix("/apis/") {
        let gauges = json!({"name": "gauges", "singularName": "gauge", "kind": "Gauge", "namespaced": false, "verbs": ["get"]});
        return Some(
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": group_version, "resources": [gauges]}),
        );
    }
    let request = review["request"].take();
    let response = match path {
        "/validate" => {
            json!({"allowed": request["name"] != "bad", "status": {"message": "a bad name"}})
        }
        "/mutate" => {
            let patch = json!([{"op": "add", "path": "/mutated", "value": true}]).to_string();
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)})
        }
        "/convert" => {
            let change = json!({"apiVersion": request["desiredAPIVersion"], "converted": true});
            let objects =
                items(&request["objects"]).iter().map(|object| merge(object.clone(), &change));
            json!({"result": {"status": "Success"}, "convertedObjects": Value::from_iter(objects)})
        }
        _ => return None,
    };
    review["response"] = merge(response, &json!({"uid": request["uid"]}));
    Some(review)
}
