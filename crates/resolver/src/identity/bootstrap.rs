//! The credentials that the resolver hands to whoever started it.

use std::time::{Duration, SystemTime};

use olmfleet_protocol::certificate::{CertificateInfo, Credential, generate_key_pair};
use olmfleet_protocol::v1::{self as pb, Role};

use super::enrol::certify;
use super::{Caller, Subject, random_id};
use crate::audit::Change;
use crate::clock::now;
use crate::error::{Error, Result};
use crate::labels::check_name;
use crate::records::{ClusterRecord, USERS, UserRecord};
use crate::shared::Shared;

const ADMIN: &str = "admin";
const ADMIN_LIFETIME: Duration = Duration::from_hours(365 * 24);

/// A credential for the user `admin`, unless the certificate that is `held` should stay.
pub async fn admin_credential(shared: &Shared, held: Option<&str>) -> Result<Option<Credential>> {
    let held = held.and_then(|pem| CertificateInfo::from_pem(pem).ok());
    let ours = CertificateInfo::from_pem(&shared.authority.certificate).ok().map(|ca| ca.name);
    if let Some(held) = held.filter(|held| Some(&held.issuer) == ours.as_ref()) {
        let record = shared.store.get(&USERS, ADMIN).await?;
        let removed = record.is_none_or(|record| record.value.credential_id != held.unit);
        if removed || SystemTime::now() < held.renewal_time() {
            return Ok(None);
        }
    }
    let expires = SystemTime::now() + ADMIN_LIFETIME;
    let extend = |old: Option<UserRecord>| {
        let (name, role) = (ADMIN.into(), Role::Admin.into());
        let mut record = match old.filter(|old| old.user.role == role && old.token_hash.is_empty())
        {
            Some(record) => record,
            None => UserRecord {
                user: pb::User { name, role, create_time: now(), expire_time: None },
                credential_id: random_id()?,
                token_hash: String::new(),
            },
        };
        record.user.expire_time = Some(expires.into());
        Ok(Some(record))
    };
    let (by, detail) = (&Caller::Resolver, Role::Admin.as_str_name().to_owned());
    let change = Change { by, action: "AddUser", kind: "user", name: ADMIN, detail };
    let record = change.make(shared, &USERS, extend).await?.unwrap_or_default();
    let key = generate_key_pair()?;
    let subject = Subject::user(ADMIN, &record.credential_id);
    let certificate = shared.authority.issue(&subject, &key, expires)?;
    Ok(Some(Credential { certificate, key: key.serialize_pem() }))
}

/// Enrols an agent that runs in the resolver's own process.
pub async fn local_agent_credential(shared: &Shared, cluster: &str) -> Result<Credential> {
    check_name(cluster, "cluster name")?;
    let admit = |record: &mut ClusterRecord| {
        if record.revoked {
            return Err(Error::Denied(format!(
                "cluster {cluster} was revoked; to let it back in, run `olmfleet resolver` on this \
                 data directory, and then `olmfleet cluster add {cluster} --rejoin`"
            )));
        }
        if record.credential_id.is_empty() {
            record.credential_id = random_id()?;
        }
        record.created = record.created.or_else(now);
        Ok(())
    };
    let key = generate_key_pair()?;
    let certificate = certify(shared, &Caller::Resolver, "Enroll", cluster, &key, admit).await?;
    Ok(Credential { certificate, key: key.serialize_pem() })
}
