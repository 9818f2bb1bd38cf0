//! Filling a database from a backup.

use std::io::Read;

use olmfleet_model::Digest;

use super::{Database, PUT_BLOB, Postgres, schema};
use crate::backup::{Contents, Reader};
use crate::{Error, Result};

const IS_USED: &str =
    "SELECT EXISTS (SELECT FROM olmfleet.records) OR EXISTS (SELECT FROM olmfleet.blobs)";
/// Only damage repeats a key, and the checksum is the one to say so.
const INSERT: &str = "INSERT INTO olmfleet.records \
    SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bytea[]) ON CONFLICT DO NOTHING";
const GO_ON_COUNTING: &str = "UPDATE olmfleet.state \
    SET revision = greatest(revision, (SELECT max(revision) FROM olmfleet.records))";

impl Postgres {
    /// Puts a backup's content into a database that holds no fleet. Schema and content are one
    /// transaction, so they appear whole or not at all.
    pub async fn restore(database: &Database, mut backup: Reader<impl Read>) -> Result<Contents> {
        let mut client = database.connections(1)?.get().await?;
        let transaction = client.transaction().await?;
        schema::migrate(&transaction).await?;
        let exclusively = "SELECT FROM olmfleet.state FOR UPDATE; SET LOCAL statement_timeout = 0";
        transaction.batch_execute(exclusively).await?;
        if transaction.query_one(IS_USED, &[]).await?.try_get(0)? {
            return Err(Error::NotEmpty);
        }
        let put_blob = transaction.prepare(PUT_BLOB).await?;
        while let Some(batch) = backup.batch()? {
            let records = batch.records.iter();
            let (keys, revisions, values): (Vec<_>, Vec<_>, Vec<_>) = records
                .map(|it| (it.key.as_bytes(), it.revision.0.cast_signed(), &it.value[..]))
                .collect();
            transaction.execute(INSERT, &[&keys, &revisions, &values]).await?;
            for blob in batch.blobs {
                let digest = Digest::of(&blob);
                transaction.execute(&put_blob, &[&&digest.as_bytes()[..], &&blob[..]]).await?;
            }
        }
        transaction.batch_execute(GO_ON_COUNTING).await?;
        transaction.commit().await?;
        Ok(backup.contents())
    }
}
