//! The least that connecting can take: the same agents, and a server that only greets them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, process};

use futures::stream::{self, BoxStream, StreamExt};
use olmfleet_protocol::v1::agent_server::{self, AgentServer};
use olmfleet_protocol::v1::{self as pb, resolver_message::Kind};
use olmfleet_testbed::simulated::Agent;
use olmfleet_testbed::{Process, Result, Scratch, block_on, free_port, logs};
use tokio::net::TcpSocket;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use super::within_limit;

const READY: &str = "greeting on ";
/// As the resolver's.
const BACKLOG: u32 = 4096;

/// Greet agents, and do nothing else
#[derive(clap::Args)]
pub struct Args {
    listen: SocketAddr,
    /// Whose clients to accept
    client_ca: PathBuf,
    /// Where to write what they must trust
    own_ca: PathBuf,
}

struct Greeter;

#[tonic::async_trait]
impl agent_server::Agent for Greeter {
    type SyncStream = BoxStream<'static, Result<pb::ResolverMessage, Status>>;

    async fn sync(
        &self,
        request: Request<Streaming<pb::AgentMessage>>,
    ) -> Result<Response<Self::SyncStream>, Status> {
        let mut messages = request.into_inner();
        messages.message().await?;
        let welcome = pb::ResolverMessage { kind: Some(Kind::Welcome(pb::Welcome::default())) };
        let silence = messages.filter_map(|_| async { None });
        Ok(stream::iter([Ok(welcome)]).chain(silence).boxed().into())
    }
}

impl Args {
    pub fn run(self) -> Result {
        let own = rcgen::generate_simple_self_signed([self.listen.ip().to_string()])?;
        fs::write(&self.own_ca, own.cert.pem())?;
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(own.cert.pem(), own.signing_key.serialize_pem()))
            .client_ca_root(Certificate::from_pem(fs::read(&self.client_ca)?));
        block_on(async {
            let socket = TcpSocket::new_v4()?;
            socket.bind(self.listen)?;
            let incoming = TcpIncoming::from(socket.listen(BACKLOG)?).with_nodelay(Some(true));
            println!("{READY}{}", self.listen);
            let router = Server::builder().tls_config(tls)?.add_service(AgentServer::new(Greeter));
            Ok(router.serve_with_incoming(incoming).await?)
        })
    }
}

/// From when all dial, until each is welcomed.
pub fn measure(agents: &[Agent], client_ca: &Path) -> Result<Duration> {
    let files = Scratch::new()?;
    let own_ca = files.path().join("ca.crt");
    let address = format!("127.0.0.1:{}", free_port()?);
    let mut command = process::Command::new(env::current_exe()?);
    command.args(["greeter", &address]).args([client_ca, &own_ca]);
    let greeter = Process::start(command, &logs("fleet-bench-floor")?.join("greeter.log"))?;
    greeter.wait_for_log(READY)?;

    let url = format!("https://{address}");
    let mut empty: Vec<_> = agents.iter().map(|agent| agent.emptied(&url, &own_ca)).collect();
    let start = Instant::now();
    empty.iter_mut().for_each(Agent::connect);
    within_limit("every cluster is greeted", async {
        for agent in &empty {
            let _ = agent.link().allowed_registries().wait_for(Option::is_some).await;
        }
    })?;
    Ok(start.elapsed())
}
