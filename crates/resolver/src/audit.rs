//! Changes that people make, each stored together with who made it.

use olmfleet_protocol::v1 as pb;
use olmfleet_store::{Error::Conflict, Table, Transaction};
use prost::Message;

use crate::clock::{id_text, now};
use crate::error::{Error, Result};
use crate::identity::Caller;
use crate::records::AUDIT;
use crate::shared::Shared;

/// How often an edit is tried again when someone else got in between.
const ATTEMPTS: usize = 8;

/// Makes an edit again from the start if someone else got in between.
pub async fn retrying<T, F: Future<Output = Result<T>>>(edit: impl Fn() -> F) -> Result<T> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        match edit().await {
            Err(Error::Store(Conflict { .. })) if attempts.next().is_some() => {}
            outcome => return outcome,
        }
    }
}

/// Who does what. None of it may hold a secret.
pub struct Change<'a> {
    pub by: &'a Caller,
    pub action: &'static str,
    /// The kind of thing that changes, such as `cluster`.
    pub kind: &'static str,
    /// Its key.
    pub name: &'a str,
    pub detail: String,
}

impl Change<'_> {
    /// Replaces a record by what `edit` makes of it, or deletes it, and returns the result.
    pub async fn make<T: Message + Default + Clone + PartialEq>(
        self,
        shared: &Shared,
        table: &Table<T>,
        edit: impl Fn(Option<T>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        retrying(|| async {
            let read = shared.store.get(table, self.name).await?;
            let (revision, old) = read.map(|record| (record.revision, record.value)).unzip();
            let new = edit(old.clone())?;
            if new != old {
                let mut transaction = Transaction::default();
                match &new {
                    Some(value) => transaction.put(table, self.name, value),
                    None => transaction.delete(table, self.name),
                };
                transaction.expect(table, self.name, revision);
                self.commit(shared, transaction).await?;
            }
            Ok(new)
        })
        .await
    }

    /// Commits a transaction of several records together with the note of who made it.
    pub async fn commit(&self, shared: &Shared, mut transaction: Transaction) -> Result<()> {
        let record = self.note(shared, &mut transaction);
        shared.store.commit(transaction).await?;
        let pb::AuditRecord { actor, action, target, detail, .. } = record;
        tracing::info!(%actor, %action, object = %target, detail, "changed");
        Ok(())
    }

    /// Adds the note to a transaction that someone else commits.
    pub fn note(&self, shared: &Shared, transaction: &mut Transaction) -> pb::AuditRecord {
        let record = pb::AuditRecord {
            id: id_text(shared.ids.next()),
            time: now(),
            actor: self.by.to_string(),
            action: self.action.to_owned(),
            target: format!("{}/{}", self.kind, self.name),
            detail: self.detail.clone(),
        };
        transaction.put(&AUDIT, &record.id, &record);
        record
    }
}
