//! Simulated agents: the real link and the real protocol, with no Kubernetes behind them.
//!
//! Each keeps its cluster's objects in memory. It applies decisions and fleet assignments to them,
//! runs approved plans and lets CSVs succeed, one step for each answer from the resolver.
//!
//! ```text
//! let fleet = Fleet::of(&resolver)?;
//! let east = fleet.join("east", &[("env", "prod")])?;
//! east.edit("team", |team| team.subscribe("etcd", "community").manual = true);
//! east.settle()?;
//! ```

mod agent;
mod assignment;
mod namespace;

use std::path::Path;
use std::{fs, sync::Arc};

pub use agent::{Agent, Answered, State};
pub use namespace::Namespace;
use olmfleet_agent::link::{self, Enrolment, Tls};
use olmfleet_protocol::certificate::{Credential, generate_key, request_for};
use olmfleet_protocol::v1::{self, fleet_client::FleetClient, identity_client::IdentityClient};
use parking_lot::Mutex;
use tonic::transport::Channel;

use crate::{Resolver, Result, block_on};

/// The namespace in which simulated clusters have the fleet's catalogs.
pub const GLOBAL_NAMESPACE: &str = "olm";

/// The addresses that agents dial, each in turn. Clones share them.
type Urls = Arc<Mutex<Vec<String>>>;

/// A resolver as its admin sees it, and the maker of its simulated agents.
#[derive(Clone)]
pub struct Fleet {
    admin: link::Config,
    channel: Channel,
    urls: Urls,
}

impl Fleet {
    /// Connects with the admin's context of a resolver, which may or may not serve TLS.
    pub fn of(resolver: &Resolver) -> Result<Self> {
        let (url, context) = (resolver.url(), resolver.context());
        let file = |name| Path::new(&context).join(name);
        let mut admin = link::Config { url: url.clone(), ..Default::default() };
        if url.starts_with("https:") {
            let certificate = fs::read_to_string(file("tls.crt"))?;
            let credential = Credential { certificate, key: fs::read_to_string(file("tls.key"))? };
            admin.tls = Some(Tls::new(file("ca.crt"), Enrolment::Given(credential)));
        }
        let channel = block_on(link::channel(&admin)).map_err(anyhow::Error::from_boxed)?;
        Ok(Self { admin, channel, urls: Arc::new(Mutex::new(vec![url])) })
    }

    /// The `Fleet` service. Run its calls with [`block_on`].
    pub fn client(&self) -> FleetClient<Channel> {
        FleetClient::new(self.channel.clone())
    }

    /// The `Identity` service.
    pub fn identity(&self) -> IdentityClient<Channel> {
        IdentityClient::new(self.channel.clone())
    }

    /// From now on each agent dials the next of these replicas whenever it needs a stream.
    pub fn spread_over(&self, urls: impl IntoIterator<Item = String>) {
        *self.urls.lock() = urls.into_iter().collect();
    }

    /// Adds a cluster and connects its agent.
    pub fn join(&self, name: &str, labels: &[(&str, &str)]) -> Result<Agent> {
        let mut agent = block_on(self.enrol(name, labels))?;
        agent.connect();
        Ok(agent)
    }

    /// Adds a cluster and gets its agent a certificate. The agent is not connected yet.
    pub async fn enrol(&self, name: &str, labels: &[(&str, &str)]) -> Result<Agent> {
        let labels = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let request = v1::AddClusterRequest { name: name.into(), labels, ..Default::default() };
        let join_token = self.client().add_cluster(request).await?.into_inner().join_token;
        let mut config = link::Config { cluster: name.into(), ..Default::default() };
        if let Some(admin) = &self.admin.tls {
            let key = generate_key()?;
            let request = v1::EnrollRequest { join_token, certificate_request: request_for(&key)? };
            let enrolled = self.identity().enroll(request).await?;
            let credential = Credential { certificate: enrolled.into_inner().certificate, key };
            config.tls = Some(Tls::new(admin.ca.clone(), Enrolment::Given(credential)));
        }
        Ok(Agent::new(config, self.urls.clone()))
    }
}
