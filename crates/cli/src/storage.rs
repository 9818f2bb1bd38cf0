//! Where a fleet is stored, and `olmfleet backup` and `restore`.

use std::fs::{self, File};
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use olmfleet_protocol::v1 as pb;
use olmfleet_resolver::{REBUILDABLE_TABLES, seal};
use olmfleet_store::backup::{Contents, Reader};
use olmfleet_store::{Database, Embedded, Postgres, Store};
use tempfile::NamedTempFile;

use crate::client::{Connection, answer, refusal};
use crate::failure::WithHint;
use crate::fleet::restore::Confirm;
use crate::output::print;
use crate::progress::Progress;

/// The flags that choose PostgreSQL over the data directory.
#[derive(clap::Args)]
#[group(skip)]
pub struct Location {
    // Text, since clap would repeat a URL that it refuses, password and all.
    /// Keep the fleet in PostgreSQL, which replicas can share: postgres://USER:PASSWORD@HOST/DB;
    /// prefer the variable to the flag
    #[arg(long, env = "OLMFLEET_STORE", hide_env_values = true, value_name = "URL")]
    store: Option<String>,
    /// The authority that PostgreSQL's certificate must come from [default: the system's]
    #[arg(long, env = "OLMFLEET_STORE_CA", value_name = "FILE", requires = "store")]
    store_ca: Option<PathBuf>,
}

fn embedded_in(data_dir: &Path) -> PathBuf {
    data_dir.join("store")
}

impl Location {
    fn database(&self) -> anyhow::Result<Option<Database>> {
        let database = self.store.as_ref().map(|url| Database::new(url, self.store_ca.as_deref()));
        Ok(database.transpose()?)
    }

    pub async fn open(&self, data_dir: &Path) -> anyhow::Result<Store> {
        if let Some(database) = self.database()? {
            let opened = Postgres::open(&database).await;
            return opened.map(Store::new).with_context(|| format!("cannot open {database}"));
        }
        let directory = embedded_in(data_dir);
        let opened = match Embedded::open_with(&directory, REBUILDABLE_TABLES).map(Store::new) {
            damaged @ Err(olmfleet_store::Error::Damaged(_)) => {
                damaged.hint("move it aside, and put a backup in its place with `olmfleet restore`")
            }
            other => other.map_err(Into::into),
        };
        opened.with_context(|| format!("cannot open the store in {}", directory.display()))
    }
}

fn in_words(Contents { records, blobs }: Contents) -> String {
    format!("{records} records and {blobs} blobs")
}

/// Save everything that a running resolver knows, with the key of its certificate authority
#[derive(clap::Args)]
pub struct Backup {
    /// The file to create, or - for standard output
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        if self.file == Path::new("-") {
            ensure!(!io::stdout().is_terminal(), "a backup is not for a terminal; name a file");
            return self.download(&mut io::stdout()).await;
        }
        let (path, name) = (std::path::absolute(&self.file)?, self.file.display());
        ensure!(!path.try_exists()?, "{name} exists already, and a backup overwrites nothing");
        let directory = path.parent().unwrap_or(&path);
        // Only its owner can read it, and it gets its name only once it is known to be whole.
        let mut file =
            NamedTempFile::new_in(directory).with_context(|| format!("cannot create {name}"))?;
        self.download(&mut file).await?;
        let progress = Progress::start("checking the backup");
        file.as_file().sync_all()?;
        let contents = Reader::new(BufReader::new(file.reopen()?))?.verify()?;
        drop(progress);
        file.persist_noclobber(&path).with_context(|| format!("cannot create {name}"))?;
        File::open(directory)?.sync_all()?;
        Ok(print(&format!("Saved {} in {name}. Keep it secret.", in_words(contents)))?)
    }

    async fn download(&self, to: &mut impl Write) -> anyhow::Result<()> {
        // As text, because a broken pipe that is recognised counts as success.
        let unwritten = |error: io::Error| anyhow!("cannot write the backup: {error}");
        let progress = Progress::start("waiting for the resolver");
        let mut received = 0;
        let mut chunks = answer(self.connection.fleet().await?.backup(pb::BackupRequest {}).await)?;
        while let Some(chunk) = chunks.message().await.or_else(refusal)? {
            to.write_all(&chunk.data).map_err(unwritten)?;
            received += chunk.data.len();
            progress.set(&format!("received {} MiB", received >> 20));
        }
        to.flush().map_err(unwritten)
    }
}

/// Make a new, sealed store from a backup, in a data directory or in PostgreSQL
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Restore {
    #[command(subcommand)]
    step: Option<Step>,
    /// What `olmfleet backup` wrote, or - for standard input
    #[arg(required = true)]
    file: Option<PathBuf>,
    /// A resolver's data directory that holds no store yet; with --store it is not used
    #[arg(long, env = "OLMFLEET_DATA_DIR", value_name = "DIR", required_unless_present = "store")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    location: Location,
}

#[derive(clap::Subcommand)]
enum Step {
    Confirm(Confirm),
}

impl Restore {
    pub async fn run(self) -> anyhow::Result<()> {
        if let Some(Step::Confirm(confirm)) = self.step {
            return confirm.run().await;
        }
        let path = self.file.context("name a backup")?;
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            let file = File::open(&path);
            Box::new(file.with_context(|| format!("cannot read {}", path.display()))?)
        };
        let progress = Progress::start("restoring the backup");
        let backup = Reader::new(BufReader::new(source))?.amended(seal());
        let (place, restored) = match (self.location.database()?, self.data_dir) {
            (Some(database), _) => {
                (database.to_string(), Postgres::restore(&database, backup).await)
            }
            (None, directory) => {
                let directory = directory.context("give --data-dir or --store")?;
                (directory.display().to_string(), restore_embedded(&directory, backup))
            }
        };
        drop(progress);
        let contents = restored.with_context(|| format!("cannot restore into {place}"))?;
        print(&format!("Restored {} into {place}.", in_words(contents)))?;
        Ok(print(
            "The store is sealed. Start a resolver on it, and then run \
             `olmfleet restore confirm --context DATA_DIR/admin`.",
        )?)
    }
}

fn restore_embedded(
    data_dir: &Path,
    backup: Reader<impl Read>,
) -> olmfleet_store::Result<Contents> {
    let created: Vec<_> = data_dir.ancestors().take_while(|path| !path.exists()).collect();
    fs::create_dir_all(data_dir)?;
    Embedded::restore(&embedded_in(data_dir), REBUILDABLE_TABLES, backup).inspect_err(|_| {
        let _ = created.iter().try_for_each(fs::remove_dir);
    })
}
