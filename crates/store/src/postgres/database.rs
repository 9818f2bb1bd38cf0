//! Where the database is, and how it is reached.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use olmfleet_sources::Trust;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, Result};

/// For a connection, and then for an answer on it.
pub const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SESSION_SETTINGS: &str = concat!(
    // Guards must see what was committed while they waited for the lock.
    r"-c default_transaction_isolation=read\ committed",
    // The server lets go of a replica that has frozen.
    " -c statement_timeout=30s -c idle_in_transaction_session_timeout=120s -c tcp_user_timeout=60s",
    // A plan that was made while the table was small must not read all of it later.
    " -c enable_seqscan=off -c jit=off",
);

/// A PostgreSQL database. It is displayed without its password.
#[derive(Clone)]
pub struct Database {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

fn refused(why: impl Into<String>) -> Error {
    Error::BadAddress(why.into())
}

impl Database {
    /// Reads a `postgres://` URL. Unless it says `sslmode=disable`, the server's certificate must
    /// come from an authority in the file `ca`, or else from the system's. It must also name its
    /// host, except with `sslmode=verify-ca` and a `ca`.
    pub fn new(url: &str, ca: Option<&Path>) -> Result<Self> {
        let (mut config, verification) = parse(url.trim())?;
        let trust = match (verification, ca) {
            (Verification::Disabled, None) => Trust::new(Vec::new()),
            (Verification::Disabled, Some(_)) => {
                return Err(refused("it says sslmode=disable, yet a CA is given"));
            }
            (Verification::Authority, Some(_)) => authorities(ca)?.for_any_name(),
            // Anybody can get a certificate for some name from one of the system's authorities.
            (Verification::Authority | Verification::Full, _) => authorities(ca)?,
        };
        let options = format!("{SESSION_SETTINGS} {}", config.get_options().unwrap_or_default());
        config.options(options.trim_end());
        // A standby would answer from the past.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("olmfleet");
        }
        let tls = trust.into_client_config().map_err(Error::unavailable)?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub(super) fn connections(&self, most: usize) -> Result<Connections> {
        let pool = Pool::builder(Manager::new(self.config.clone(), self.tls.clone()));
        Ok(Connections(pool.max_size(most).build().map_err(Error::unavailable)?))
    }
}

/// What `sslmode` asks for.
#[derive(Clone, Copy, PartialEq)]
enum Verification {
    Disabled,
    Authority,
    Full,
}

/// No refusal quotes the URL, of which any part may be a misplaced piece of the password.
fn parse(url: &str) -> Result<(Config, Verification)> {
    let malformed = || {
        refused(
            "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters \
             percent-encoded and only the parameters that docs/operations.md lists",
        )
    };
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let is_postgres = base.starts_with("postgres://") || base.starts_with("postgresql://");
    if !is_postgres || base.matches('@').count() > 1 || query.contains('@') {
        return Err(malformed());
    }
    let (mut mode, mut others) = (Verification::Full, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sslmode", "disable")) => mode = Verification::Disabled,
            Some(("sslmode", "verify-ca")) => mode = Verification::Authority,
            Some(("sslmode", "require" | "verify-full")) => mode = Verification::Full,
            Some(("sslmode", _)) => {
                return Err(refused("sslmode must be verify-full, verify-ca or disable"));
            }
            Some(("sslrootcert", _)) => return Err(refused("give sslrootcert as --store-ca")),
            _ => others.push(parameter),
        }
    }
    let mut config: Config =
        format!("{base}?{}", others.join("&")).parse().map_err(|_| malformed())?;
    if config.get_hosts().is_empty() {
        return Err(malformed());
    }
    config.ssl_mode(if mode == Verification::Disabled {
        SslMode::Disable
    } else {
        SslMode::Require
    });
    Ok((config, mode))
}

fn authorities(file: Option<&Path>) -> Result<Trust> {
    let trust = match file {
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map(Trust::new)
            .map_err(|error| refused(format!("cannot read {}: {error}", file.display())))?,
        None => Trust::new(Vec::new()).with_system_roots(),
    };
    if trust.is_empty() {
        let place = file.map_or("this system".into(), Path::to_string_lossy);
        return Err(refused(format!("{place} holds no CA certificate; give one with --store-ca")));
    }
    Ok(trust)
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(directory) => directory.display().to_string(),
        };
        let hosts: Vec<_> = self.config.get_hosts().iter().map(name).collect();
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "the database {database} on {}", hosts.join(" or "))
    }
}

/// Connections that are opened when they are needed, and again after they have failed.
#[derive(Clone)]
pub struct Connections(Pool);

pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| Err(silent()))
}

fn silent() -> Error {
    Error::unavailable(format!("PostgreSQL has not answered for {TIMEOUT:?}"))
}

impl Connections {
    pub async fn get(&self) -> Result<Object> {
        in_time(async {
            self.0.get().await.map_err(|error| match error {
                PoolError::Backend(error) => error.into(),
                other => Error::unavailable(other.to_string()),
            })
        })
        .await
    }

    /// Runs one statement.
    pub async fn query(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let client = self.get().await?;
        let rows = in_time(async {
            Ok(client.query(&client.prepare_cached(sql).await?, parameters).await?)
        })
        .await;
        if rows.is_err() {
            // It may lead to a server that is gone, or that is now a standby.
            drop(Object::take(client));
        }
        rows
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::unavailable(match (error.as_db_error(), std::error::Error::source(&error)) {
            // The server's detail can quote a row, and so a secret.
            (Some(refusal), _) => format!("PostgreSQL says: {}", refusal.message()),
            (None, Some(cause)) => format!("PostgreSQL: {error}: {cause}"),
            (None, None) => format!("PostgreSQL: {error}"),
        })
    }
}
