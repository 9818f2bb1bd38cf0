//! Bringing a database to the format that this build writes.

use tokio_postgres::Transaction;

use crate::{Error, Result};

/// Migration `n` takes a database from format `n - 1` to `n`. Add one; never change one.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

pub const FORMAT: i32 = MIGRATIONS.len() as i32;

/// "olmfleet" in ASCII. Replicas that start together take turns under this advisory lock.
const LOCK: i64 = 0x6f6c_6d66_6c65_6574;

pub fn newer(found: i32) -> Error {
    Error::NewerFormat { found: found.unsigned_abs(), supported: FORMAT.unsigned_abs() }
}

pub async fn migrate(transaction: &Transaction<'_>) -> Result<()> {
    transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&LOCK]).await?;
    let exists = "SELECT EXISTS (SELECT FROM pg_tables \
                  WHERE schemaname = 'olmfleet' AND tablename = 'state')";
    let found: i32 = match transaction.query_one(exists, &[]).await?.try_get(0)? {
        true => {
            transaction.query_one("SELECT format FROM olmfleet.state", &[]).await?.try_get(0)?
        }
        false => 0,
    };
    if found > FORMAT {
        return Err(newer(found));
    }
    for (format, migration) in (1..=FORMAT).zip(MIGRATIONS).filter(|(format, _)| *format > found) {
        transaction.batch_execute(migration).await?;
        transaction.execute("UPDATE olmfleet.state SET format = $1", &[&format]).await?;
        tracing::debug!(format, "migrated the database");
    }
    Ok(())
}
