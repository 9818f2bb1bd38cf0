//! Changes that people make, each stored together with who made it.

use std::sync::Arc;

use olmfleet_protocol::v1 as pb;
use olmfleet_store::{Store, Table, Transaction};
use prost::Message;

use super::Caller;
use crate::clock::{Ids, id_text, now};
use crate::error::Result;
use crate::records::{AUDIT, retrying};

/// Where changes are committed, so that none goes without its note.
#[derive(Clone)]
pub struct AuditLog {
    pub store: Store,
    pub ids: Arc<Ids>,
}

/// Who does what. None of it may hold a secret.
pub struct AuditEntry<'a> {
    pub by: &'a Caller,
    pub action: &'static str,
    /// The kind of thing that changes, such as `cluster`.
    pub kind: &'static str,
    /// Its key.
    pub name: &'a str,
    pub detail: String,
}

impl AuditEntry<'_> {
    /// Replaces a record by what `edit` makes of it, or deletes it, and returns the result.
    pub async fn make<T: Message + Default + Clone + PartialEq>(
        self,
        audit: &AuditLog,
        table: &Table<T>,
        edit: impl Fn(Option<T>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        retrying(|| async {
            let read = audit.store.get(table, self.name).await?;
            let (revision, old) = read.map(|record| (record.revision, record.value)).unzip();
            let new = edit(old.clone())?;
            if new != old {
                let mut transaction = Transaction::default();
                match &new {
                    Some(value) => transaction.put(table, self.name, value),
                    None => transaction.delete(table, self.name),
                };
                transaction.expect(table, self.name, revision);
                self.commit(audit, transaction).await?;
            }
            Ok(new)
        })
        .await
    }

    /// Commits a transaction of several records together with the note of who made it.
    pub async fn commit(&self, audit: &AuditLog, mut transaction: Transaction) -> Result<()> {
        let record = self.note(audit, &mut transaction);
        audit.store.commit(transaction).await?;
        let pb::AuditRecord { actor, action, target, detail, .. } = record;
        tracing::info!(%actor, %action, object = %target, detail, "changed");
        Ok(())
    }

    /// Adds the note to a transaction that someone else commits.
    pub fn note(&self, audit: &AuditLog, transaction: &mut Transaction) -> pb::AuditRecord {
        let record = pb::AuditRecord {
            id: id_text(audit.ids.next()),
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
