//! The selector of clusters and that of PackageManifests agree on whatever the first accepts.
#![no_main]

#[path = "../../crates/fleet/src/labels.rs"]
mod clusters;
#[path = "../../crates/agent/src/packages/selector.rs"]
mod packages;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

mod status {
    #[derive(Debug)]
    pub enum Refusal {
        BadRequest(String),
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let of_packages = packages::Selector::parse(text, "");
    let _ = packages::Selector::parse("", text);
    let Ok(of_clusters) = text.parse::<clusters::Selector>() else { return };
    let of_packages = of_packages.unwrap();
    let words = text.split(|c| " ,()=!".contains(c)).filter(|word| !word.is_empty());
    let pairs = words.clone().zip(words.skip(1).chain([""]));
    let mentioned = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    for labels in [mentioned, clusters::Labels::new()] {
        assert_eq!(
            of_clusters.matches(&labels),
            of_packages.admits_labels(&serde_json::json!(labels))
        );
    }
});
