//! Reading Subscriptions and batches from files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use olm_api::SubscriptionSpec;
use olmfleet_model::annotations::VERSION as VERSION_ANNOTATION;
use serde::Deserialize;
use serde_json::Value;

use super::namespace::SubscriptionInput;

const LIMIT_MIB: u64 = 64;

/// The content of a file, or of standard input for `-`.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let reader: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    let size = reader.take((LIMIT_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(size as u64 <= LIMIT_MIB << 20, "it is larger than the limit of {LIMIT_MIB} MiB");
    Ok(bytes)
}

/// The Subscriptions among a file's objects and lists of objects.
pub fn subscriptions(path: &Path) -> anyhow::Result<Vec<SubscriptionInput>> {
    let mut subscriptions = Vec::new();
    for document in olmfleet_catalog::documents(&read(path)?) {
        let document = document?;
        let objects = document["items"].as_array().map_or(std::slice::from_ref(&document), |a| a);
        for object in objects.iter().filter(|object| is_subscription(object)) {
            let name = object["metadata"]["name"].as_str().context("a Subscription has no name")?;
            subscriptions
                .push(subscription(name, object).with_context(|| format!("subscription {name}"))?);
        }
    }
    ensure!(!subscriptions.is_empty(), "it holds no subscriptions.{}", olm_api::GROUP);
    Ok(subscriptions)
}

fn is_subscription(object: &Value) -> bool {
    let group = object["apiVersion"].as_str().and_then(|version| version.split('/').next());
    object["kind"] == "Subscription" && group == Some(olm_api::GROUP)
}

fn subscription(name: &str, object: &Value) -> anyhow::Result<SubscriptionInput> {
    let spec = SubscriptionSpec::deserialize(&object["spec"])
        .context("invalid spec (is a value that looks like a number or boolean left unquoted?)")?;
    ensure!(!spec.name.is_empty(), "spec.name is missing");
    let metadata = &object["metadata"];
    let pin = Option::deserialize(&metadata["annotations"][VERSION_ANNOTATION])
        .with_context(|| format!("invalid annotation {VERSION_ANNOTATION}"))?;
    Ok(SubscriptionInput {
        namespace: metadata["namespace"].as_str().unwrap_or_default().into(),
        name: name.into(),
        package: spec.name,
        source: Some(spec.source),
        channel: Some(spec.channel),
        pin,
        starting_csv: Some(spec.starting_csv),
        installed_csv: object["status"]["installedCSV"].as_str().map(Into::into),
    })
}
