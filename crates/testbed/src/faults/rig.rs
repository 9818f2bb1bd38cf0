//! A resolver and an agent, each a process, with a relay on each of the agent's two links.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::Relay;
use crate::*;

/// A fleet of the one cluster `east`, with TLS. The resolver offers the catalog `olm/main`.
pub struct Rig {
    /// The agent.
    pub agent: Process,
    /// The resolver.
    pub resolver: Resolver,
    /// Between the agent and the resolver.
    pub link: Relay,
    /// Between the agent and the API server.
    pub api_link: Relay,
    agent_flags: Vec<String>,
    files: Scratch,
}

impl Rig {
    /// Starts both roles, and waits until they are connected. `name` is the directory of the
    /// resolver's log.
    pub fn start(cluster: &Cluster, name: &str, bundles: &[Bundle]) -> Result<Self> {
        let files = Scratch::new()?;
        let at = |name: &str| files.path().join(name).display().to_string();
        write_catalog(at("catalog").as_ref(), bundles)?;
        let command =
            binary()?.command(&["resolver", &format!("--catalog=main={}", at("catalog"))]);
        let resolver = Resolver::launch(command, &logs(name)?.join("resolver.log"))?;
        let link = Relay::start(&resolver.address)?;
        let api_link = relay_api_server(cluster, at("kubeconfig").as_ref())?;
        let agent_flags = vec![
            format!("--kubeconfig={}", at("kubeconfig")),
            format!("--ca={}/ca.crt", resolver.context()),
        ];
        cluster.api.delete(SECRET, "default", "olmfleet-agent-identity")?;
        let agent = join(cluster, &resolver, &link, &agent_flags)?;
        Ok(Self { agent, resolver, link, api_link, agent_flags, files })
    }

    /// Replaces the agent with one that has a new join token, and further flags.
    pub fn rejoin(&mut self, cluster: &Cluster, flags: &[&str]) -> Result {
        self.agent.kill();
        let flags = flags.iter().map(|&flag| flag.to_owned());
        let flags: Vec<_> = self.agent_flags.iter().cloned().chain(flags).collect();
        self.agent = join(cluster, &self.resolver, &self.link, &flags)?;
        Ok(())
    }

    /// Starts another agent, which finds the first one's credential in the cluster.
    pub fn second_agent(&self, cluster: &Cluster) -> Result<Process> {
        let mut command = binary()?.agent_command(&["--resolver", &self.resolver.url()]);
        command.args(&self.agent_flags);
        Process::start(command, &cluster.logs().join("second-agent.log"))
    }

    /// A directory for the test's own files.
    pub fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    /// Replaces the content of the catalog.
    pub fn publish(&self, bundles: &[Bundle]) -> Result {
        write_catalog(&self.file("catalog"), bundles)
    }

    /// What a Subscription's spec needs in order to use the catalog.
    pub fn source() -> Value {
        json!({"source": "main", "sourceNamespace": "olm"})
    }

    /// Runs a command as the resolver's admin.
    pub fn admin(&self, args: &[&str]) -> Result<Ran> {
        admin(&self.resolver, args)
    }

    /// The stored decisions about a namespace, newest first.
    pub fn decisions(&self, namespace: &str) -> Result<Vec<Value>> {
        let history = self.admin(&["history", "-n", namespace, "--limit=1000", "-o", "json"])?;
        Ok(items(&history.json()?).to_vec())
    }
}

fn admin(resolver: &Resolver, args: &[&str]) -> Result<Ran> {
    olmfleet(&[args, &["--context", &resolver.context()]].concat())
}

fn join(cluster: &Cluster, resolver: &Resolver, link: &Relay, flags: &[String]) -> Result<Process> {
    let added = admin(resolver, &["cluster", "add", "east", "--rejoin", "-o", "json"])?.json()?;
    let mut flags: Vec<_> = flags.iter().map(String::as_str).collect();
    flags.extend(["--join-token", text(&added["joinToken"])]);
    let agent = binary()?.agent(cluster, "east", &format!("https://{}", link.address), &flags)?;
    agent.wait_for_log("enrolled with the resolver")?;
    agent.wait_for_log("connected to the resolver")?;
    Ok(agent)
}

/// Writes a kubeconfig that leads through the relay.
fn relay_api_server(cluster: &Cluster, kubeconfig: &Path) -> Result<Relay> {
    let mut config: Value = serde_json::from_slice(&fs::read(cluster.agent_kubeconfig())?)?;
    let server = &mut config["clusters"][0]["cluster"]["server"];
    let relay = Relay::start(text(server).strip_prefix("https://").context("no server")?)?;
    *server = json!(format!("https://{}", relay.address));
    fs::write(kubeconfig, config.to_string())?;
    Ok(relay)
}
