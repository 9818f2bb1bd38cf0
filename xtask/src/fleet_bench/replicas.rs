//! The resolver under test: one process on sled, or several on PostgreSQL.

use anyhow::Context;
use olmfleet_testbed::{Postgres, Resolver, Result, binary, free_port, http_get, logs};

use super::usage;

pub struct Replicas {
    /// Each with the address of its metrics. There is at least one.
    all: Vec<(Resolver, String)>,
    /// The server, and the URL of the database.
    postgres: Option<(Postgres, String)>,
}

impl Replicas {
    pub fn start(on_postgres: Option<u8>, flags: &[String]) -> Result<Self> {
        let logs = logs("fleet-bench")?;
        let mut replicas = Self { all: Vec::new(), postgres: None };
        if on_postgres.is_some() {
            let server = Postgres::start(Some(&logs.join("postgres.log")))?;
            let url = server.database()?;
            replicas.postgres = Some((server, url));
        }
        for number in 0..on_postgres.unwrap_or(1) {
            let metrics = format!("127.0.0.1:{}", free_port()?);
            let mut command = binary()?.command(&["resolver", "--metrics-listen", &metrics]);
            command.args(flags);
            if let Some((server, url)) = &replicas.postgres {
                command.env("OLMFLEET_STORE", url).env("OLMFLEET_STORE_CA", server.ca());
            }
            let resolver = Resolver::launch(command, &logs.join(format!("resolver-{number}.log")))?;
            replicas.all.push((resolver, metrics));
        }
        replicas.announce();
        Ok(replicas)
    }

    /// The one that people ask.
    pub fn first(&self) -> &Resolver {
        &self.all[0].0
    }

    pub fn urls(&self) -> impl Iterator<Item = String> {
        self.all.iter().map(|(resolver, _)| resolver.url())
    }

    /// Kills all of them, and then starts them again.
    pub fn restart(&mut self) -> Result {
        self.all.iter_mut().for_each(|(resolver, _)| resolver.process.kill());
        self.all.iter_mut().try_for_each(|(resolver, _)| resolver.restart())?;
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        self.processes().for_each(|process| eprintln!("a resolver is process {process}"));
    }

    fn processes(&self) -> impl Iterator<Item = u32> {
        self.all.iter().map(|(resolver, _)| resolver.process.id())
    }

    /// Of all together, without PostgreSQL's.
    pub fn cpu_seconds(&self) -> Result<f64> {
        self.processes().map(usage::cpu_seconds).sum()
    }

    /// Of the largest.
    pub fn peak_mib(&self) -> Result<f64> {
        self.processes().try_fold(0.0, |most, process| Ok(usage::peak_mib(process)?.max(most)))
    }

    pub fn store_bytes(&self) -> Result<u64> {
        let Some((server, url)) = &self.postgres else {
            return Ok(usage::disk_bytes(self.first().data_dir()));
        };
        Ok(server.sql(url, "SELECT pg_database_size(current_database())")?.trim().parse()?)
    }

    /// Summed over all of them.
    pub fn counters<const N: usize>(&self, names: [&str; N]) -> Result<[f64; N]> {
        let mut values = [0.0; N];
        for (_, address) in &self.all {
            let (_, page) = http_get(address, "/metrics")?;
            for (name, value) in names.into_iter().zip(&mut values) {
                let found = page.lines().find_map(|line| {
                    let (series, value) =
                        line.strip_prefix("olmfleet_resolver_")?.split_once(' ')?;
                    (series.trim_end_matches("_total") == name).then_some(value)
                });
                *value +=
                    found.with_context(|| format!("there is no metric {name}"))?.parse::<f64>()?;
            }
        }
        Ok(values)
    }
}
