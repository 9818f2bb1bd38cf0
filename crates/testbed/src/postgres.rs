//! A real PostgreSQL server on loopback, with a password and TLS.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use rcgen::{KeyPair, PublicKeyData};
use rustix::process::{Signal, geteuid};

use crate::programs::POSTGRES;
use crate::{Process, Scratch, credentials, free_port};

/// PostgreSQL refuses to run as root, so for root it runs as this user.
const NOBODY: u32 = 65534;

/// A running server. Its certificate names `127.0.0.1` and nothing else.
pub struct Postgres {
    process: Process,
    installation: Installation,
    databases: AtomicU32,
}

struct Installation {
    programs: PathBuf,
    files: Scratch,
    user: Option<u32>,
    port: u16,
    password: String,
}

impl Installation {
    fn prepare() -> Result<Self> {
        let user = geteuid().is_root().then_some(NOBODY);
        let server = if user.is_some() { POSTGRES.path_for_all_users() } else { POSTGRES.path() };
        let programs = fs::canonicalize(server?)?.with_file_name("");
        // A public key that is thrown away at once is as good as any random bytes.
        let password = hex::encode(&KeyPair::generate()?.der_bytes()[1..17]);
        let files = Scratch::new()?;
        let dir = files.path();
        fs::write(dir.join("password"), &password)?;
        credentials::issue(dir, "server", &["127.0.0.1"], &credentials::authority(dir, "ca")?)?;
        credentials::authority(dir, "other-ca")?;
        for file in ["", "password", "server.crt", "server.key"].map(|name| dir.join(name)) {
            let mode = if file.is_dir() { 0o700 } else { 0o600 };
            fs::set_permissions(&file, Permissions::from_mode(mode))?;
            chown(file, user, user)?;
        }
        Ok(Self { programs, files, user, port: free_port()?, password })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.files.path()).env_clear().env("PGDATA", "data");
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", "olmfleet").env("PGPASSWORD", &self.password);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        let output = self.command(program).args(args).output();
        let output = output.with_context(|| format!("cannot run {program}"))?;
        ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

impl Postgres {
    /// Starts a server that logs to the file `log`, or else to one that goes with it.
    pub fn start(log: Option<&Path>) -> Result<Self> {
        let installation = Installation::prepare()?;
        let access = ["--username=olmfleet", "--pwfile=password", "--auth=scram-sha-256"];
        installation.run("initdb", &[&access[..], &["--no-sync", "--no-locale"]].concat())?;
        let mut server = installation.command("postgres");
        server.args(["--listen_addresses=127.0.0.1", "--unix_socket_directories="]);
        server.args(["--ssl=on", "--ssl_cert_file=../server.crt", "--ssl_key_file=../server.key"]);
        server.arg("--dynamic_shared_memory_type=mmap");
        let own_log = installation.files.path().join("log");
        let process = Process::start(server, log.unwrap_or(&own_log))?;
        let mut postgres = Self { process, installation, databases: AtomicU32::new(0) };
        postgres.wait_until_ready()?;
        Ok(postgres)
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let answers = || self.installation.run("pg_isready", &["--dbname=postgres"]).map(Some);
        self.process.until("PostgreSQL is ready", answers).map(drop)
    }

    /// Creates an empty database, and returns its URL.
    pub fn database(&self) -> Result<String> {
        let name = format!("fleet{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.installation.run("createdb", &[&name])?;
        let Installation { port, password, .. } = &self.installation;
        Ok(format!("postgres://olmfleet:{password}@127.0.0.1:{port}/{name}"))
    }

    /// Runs SQL in the database with this URL, and returns the rows as text.
    pub fn sql(&self, url: &str, sql: &str) -> Result<String> {
        self.installation.run("psql", &["--no-psqlrc", "-tA", "--command", sql, url])
    }

    /// The password in its URLs.
    pub fn password(&self) -> &str {
        &self.installation.password
    }

    /// The file with the authority behind its certificate.
    pub fn ca(&self) -> PathBuf {
        self.installation.files.path().join("ca.crt")
    }

    /// A file with an authority that has nothing to do with it.
    pub fn other_ca(&self) -> PathBuf {
        self.installation.files.path().join("other-ca.crt")
    }

    /// Restarts it with a self-signed certificate that names no host, and returns that file.
    pub fn sign_for_itself(&mut self) -> Result<PathBuf> {
        self.crash()?;
        credentials::self_signed(self.installation.files.path(), "server", &[])?;
        self.recover()?;
        Ok(self.installation.files.path().join("server.crt"))
    }

    /// Stops it with no checkpoint, so that the next start recovers as from a crash.
    pub fn crash(&mut self) -> Result<()> {
        self.process.signal(Signal::QUIT)?;
        self.process.wait().map(drop)
    }

    /// Starts it again after [`Postgres::crash`].
    pub fn recover(&mut self) -> Result<()> {
        self.process.restart()?;
        self.wait_until_ready()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // A server that is killed outright leaves its shared memory behind.
        let _ = self.crash();
    }
}
