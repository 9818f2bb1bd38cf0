//! Starting clusters and olmfleet, with the binary that Cargo has just built.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, anyhow, ensure};

use crate::{Cluster, Olmfleet, Process, Resolver, Result, Value};

/// `target/debug`, where tests are one level down.
fn build_directory() -> Result<PathBuf> {
    let mut directory = env::current_exe()?;
    directory.pop();
    if directory.ends_with("deps") {
        directory.pop();
    }
    Ok(directory)
}

/// An empty directory for logs, which stays after the run.
pub fn logs(name: &str) -> Result<PathBuf> {
    let directory = build_directory()?.join("testbed-logs").join(name);
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    Ok(directory)
}

/// The olmfleet under test: `$OLMFLEET_BINARY`, else the one that Cargo has built.
pub fn binary() -> Result<Olmfleet> {
    let chosen = env::var_os("OLMFLEET_BINARY").map(PathBuf::from);
    let path = chosen.map_or_else(|| build_directory().map(|built| built.join("olmfleet")), Ok)?;
    let missing = || format!("there is no {}; `cargo build` makes it", path.display());
    Ok(Olmfleet(fs::canonicalize(&path).with_context(missing)?))
}

/// Runs an olmfleet command that needs no cluster.
pub fn olmfleet(args: &[&str]) -> Result<Ran> {
    binary()?.command(args).run()
}

/// The status and body of a plain HTTP GET, as of `/metrics`.
pub fn http_get(address: &str, path: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    Ok((head.split(' ').nth(1).unwrap_or_default().parse()?, body.to_owned()))
}

/// The cluster that tests share, and the `olmfleet standalone` on it. Started on first use.
pub fn shared() -> Result<&'static (Cluster, Resolver)> {
    static SHARED: OnceLock<Result<(Cluster, Resolver)>> = OnceLock::new();
    let start = || {
        let cluster = Cluster::start("shared")?;
        let standalone = cluster.standalone(&[])?;
        Ok((cluster, standalone))
    };
    SHARED.get_or_init(start).as_ref().map_err(|error| anyhow!("no shared cluster: {error:#}"))
}

/// Starting a private cluster, and olmfleet on it. Keep what is returned: dropping it stops it.
pub trait Roles: Sized {
    /// A control plane with no CRDs and no olmfleet. `name` is its directory of logs.
    fn start(name: &str) -> Result<Self>;
    /// `olmfleet standalone` with further flags.
    fn standalone(&self, flags: &[&str]) -> Result<Resolver>;
    /// `olmfleet-agent --cluster NAME` with further flags.
    fn agent(&self, name: &str, resolver: &Resolver, flags: &[&str]) -> Result<Process>;
    /// Runs an olmfleet command with this cluster's kubeconfig.
    fn olmfleet(&self, args: &[&str]) -> Result<Ran>;
}

impl Roles for Cluster {
    fn start(name: &str) -> Result<Self> {
        Self::start_in(&logs(name)?)
    }

    fn standalone(&self, flags: &[&str]) -> Result<Resolver> {
        binary()?.standalone(self, flags)
    }

    fn agent(&self, name: &str, resolver: &Resolver, flags: &[&str]) -> Result<Process> {
        binary()?.agent(self, name, &resolver.url(), flags)
    }

    fn olmfleet(&self, args: &[&str]) -> Result<Ran> {
        binary()?.command_on(self, args).run()
    }
}

/// Starting a resolver on its own.
pub trait StartResolver: Sized {
    /// `olmfleet resolver --insecure` with further flags. `name` is its directory of logs.
    fn start(name: &str, flags: &[&str]) -> Result<Self>;
}

impl StartResolver for Resolver {
    fn start(name: &str, flags: &[&str]) -> Result<Self> {
        binary()?.resolver(&logs(&format!("{name}-resolver"))?.join("resolver.log"), flags)
    }
}

/// What a finished command left behind.
#[derive(Debug)]
pub struct Ran {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Ran {
    /// Its standard output, if it succeeded.
    pub fn ok(self) -> Result<String> {
        ensure!(self.code == Some(0), "the command failed: {self:#?}");
        Ok(self.stdout)
    }

    /// Its standard output as JSON, if it succeeded.
    pub fn json(self) -> Result<Value> {
        let stdout = self.ok()?;
        serde_json::from_str(&stdout).with_context(|| format!("not JSON: {stdout}"))
    }

    /// Its standard error, if it failed.
    pub fn failed(self) -> Result<String> {
        ensure!(self.code != Some(0), "the command succeeded: {self:#?}");
        Ok(self.stderr)
    }
}

/// Running any command to its end.
pub trait Run {
    /// Runs it with no input, and collects its output.
    fn run(&mut self) -> Result<Ran>;
}

impl Run for Command {
    fn run(&mut self) -> Result<Ran> {
        let output = self.output().with_context(|| format!("cannot run {self:?}"))?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Ok(Ran { code: output.status.code(), stdout, stderr })
    }
}
