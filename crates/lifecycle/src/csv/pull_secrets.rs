//! The pull secrets that a Subscription gives its operator's pods.

use olm_api::Subscription;
use serde_json::{Value, json};

use super::config::edit_list;
use crate::labels::annotation;

/// Annotation on a Subscription: Secrets of its namespace, separated by commas.
pub const PULL_SECRETS: &str = "olmfleet.io/image-pull-secrets";

const LONGEST_NAME: usize = 253;

/// An entry of the annotation that no Secret could be named.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{PULL_SECRETS} has {0:?}, which is not the name of a Secret. List Secrets of this namespace, \
     separated by commas, as in \"quay,mirror\""
)]
pub struct InvalidPullSecret(String);

/// The Secrets that a Subscription names, each once.
pub fn pull_secrets(subscription: &Subscription) -> Result<Vec<String>, InvalidPullSecret> {
    let listed = annotation(&subscription.metadata, PULL_SECRETS).unwrap_or_default();
    let mut names = Vec::new();
    for name in listed.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        if !is_subdomain(name) {
            return Err(InvalidPullSecret(format!("{name:.LONGEST_NAME$}")));
        }
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

fn is_subdomain(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    };
    name.len() <= LONGEST_NAME && name.split('.').all(is_label)
}

/// Adds `names` to the pod's own pull secrets.
pub(super) fn add(names: &[String], pod: &mut Value) {
    edit_list(pod, "imagePullSecrets", |secrets| {
        for name in names {
            if !secrets.iter().any(|secret| secret["name"] == *name) {
                secrets.push(json!({"name": name}));
            }
        }
    });
}
