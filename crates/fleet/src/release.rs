//! A FleetSubscription frozen together with a catalog digest, and what that means for one cluster.

use std::collections::{BTreeMap, BTreeSet};

use olmfleet_catalog::{BundleName, Catalog, ChannelName, Digest, PackageName, VersionRange};
use olmfleet_plan::annotations::{FLEET_REVISION, PASS_OVER, ROLLBACK_TO, VERSION};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{GroupSpec, Invalid, SubscriptionSpec, labels::Labels};

/// What one rollout spreads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    /// Counts the FleetSubscription's releases, from 1.
    pub number: u64,
    /// What a rollback undoes. Releases share it until one has completed and the next differs in
    /// more than the catalog's digest.
    #[serde(default)]
    pub change: u64,
    /// What was asked for.
    pub spec: SubscriptionSpec,
    /// The catalog content that holds for the whole rollout.
    pub catalog_digest: Digest,
    /// The bundle to end at: in general, and then for each override.
    pub targets: Vec<BundleName>,
    /// Bundles that earlier rollouts gave up on. An upgrade does not wait for these to succeed.
    pub pass_over: BTreeSet<BundleName>,
    /// The restore after which its spec was last applied, or zero.
    #[serde(default)]
    pub epoch: u64,
}

/// What one cluster is told to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// Where it is installed.
    pub namespace: String,
    /// The OperatorGroup to create if the namespace has none.
    pub group: GroupSpec,
    /// The fleet catalog.
    pub catalog: String,
    /// The content of that catalog to resolve against.
    pub catalog_digest: Digest,
    /// The package.
    pub package: PackageName,
    /// The channel.
    pub channel: Option<ChannelName>,
    /// The version or range to stay within.
    pub version: Option<String>,
    /// The Subscription's `spec.config`.
    pub config: Option<Map<String, Value>>,
    /// Whether to take over a local Subscription.
    pub adopt: bool,
    /// The bundle that it should end at.
    pub target: BundleName,
    /// Whether to go to `target` even if that is a downgrade.
    pub rolls_back: bool,
    /// Bundles that an upgrade does not wait for.
    pub pass_over: BTreeSet<BundleName>,
}

impl Assignment {
    /// Tells it from any other, so that a report can say which one it is about.
    pub fn revision(&self) -> String {
        Digest::of(serde_json::to_vec(self).unwrap_or_default()).hex()[..16].to_owned()
    }

    /// Whether the two have a cluster run the same operator in the same way.
    pub(crate) fn runs_like(&self, other: &Self) -> bool {
        (&self.target, &self.config, &self.group) == (&other.target, &other.config, &other.group)
    }

    /// The annotations that say this to the planner. An upgrade does not wait for `abandoned`.
    pub fn annotations(&self, abandoned: Option<&BundleName>) -> BTreeMap<String, String> {
        let passed: Vec<_> = self.pass_over.iter().chain(abandoned).map(|it| it.as_str()).collect();
        let all = [
            (FLEET_REVISION, Some(self.revision())),
            (VERSION, self.version.clone()),
            (ROLLBACK_TO, self.rolls_back.then(|| self.target.to_string())),
            (PASS_OVER, (!passed.is_empty()).then(|| passed.join(","))),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }
}

/// One combination of settings: the general one, or an override's.
struct Variant<'a> {
    channel: Option<&'a ChannelName>,
    version: Option<&'a String>,
    config: Option<&'a Map<String, Value>>,
}

impl SubscriptionSpec {
    fn variants(&self) -> impl Iterator<Item = Variant<'_>> {
        let (channel, version, config) =
            (self.channel.as_ref(), self.version.as_ref(), self.config.as_ref());
        let overrides = self.overrides.iter().map(move |it| Variant {
            channel: it.channel.as_ref().or(channel),
            version: it.version.as_ref().or(version),
            config: it.config.as_ref().or(config),
        });
        [Variant { channel, version, config }].into_iter().chain(overrides)
    }

    /// Whether the two tell each cluster the same, even if they differ in which clusters and when.
    pub(crate) fn assigns_like(&self, other: &Self) -> bool {
        let Self { cluster_selector, deletion_policy, rollout, allow_field_loss, .. } =
            other.clone();
        Self { cluster_selector, deletion_policy, rollout, allow_field_loss, ..self.clone() }
            == *other
    }

    fn target(&self, variant: &Variant, catalog: &Catalog) -> Result<BundleName, Invalid> {
        let (name, package) = (&self.catalog, &self.package);
        let lacks = |what: String| Invalid(format!("catalog {name} has no {what}"));
        let found =
            catalog.package(package.as_str()).ok_or_else(|| lacks(format!("package {package}")))?;
        let channel = match variant.channel {
            Some(channel) => (found.channel(channel.as_str()))
                .ok_or_else(|| lacks(format!("channel {channel} in package {package}")))?,
            None => found.default_channel(),
        };
        let range = variant.version.and_then(|text| text.parse::<VersionRange>().ok());
        let mut entries = channel.ordered().iter().chain(channel.entries());
        let best = entries
            .find(|entry| range.as_ref().is_none_or(|it| it.contains(&entry.bundle.version)));
        let version = variant.version.map_or("", String::as_str);
        best.map(|entry| entry.bundle.name.clone()).ok_or_else(|| {
            lacks(format!("version {version} in channel {} of {package}", channel.name))
        })
    }
}

impl Release {
    /// The first release of `spec` from this catalog, unless the catalog lacks what it names.
    pub fn new(
        spec: &SubscriptionSpec,
        digest: Digest,
        catalog: &Catalog,
    ) -> Result<Self, Invalid> {
        let targets =
            spec.variants().map(|it| spec.target(&it, catalog)).collect::<Result<_, _>>()?;
        let (spec, pass_over) = (spec.clone(), BTreeSet::new());
        Ok(Self {
            number: 1,
            change: 1,
            spec,
            catalog_digest: digest,
            targets,
            pass_over,
            epoch: 0,
        })
    }

    /// What a cluster with these labels is to run, if it is selected.
    pub fn assignment(&self, labels: &Labels) -> Option<Assignment> {
        let spec = Some(&self.spec).filter(|spec| spec.cluster_selector.matches(labels))?;
        let exception = spec.overrides.iter().position(|it| it.cluster_selector.matches(labels));
        let index = exception.map_or(0, |index| index + 1);
        let variant = spec.variants().nth(index)?;
        Some(Assignment {
            namespace: spec.namespace.clone(),
            group: spec.operator_group.clone(),
            catalog: spec.catalog.clone(),
            catalog_digest: self.catalog_digest,
            package: spec.package.clone(),
            channel: variant.channel.cloned(),
            version: variant.version.cloned(),
            config: variant.config.cloned(),
            adopt: spec.adopt,
            target: self.targets.get(index)?.clone(),
            rolls_back: false,
            pass_over: self.pass_over.clone(),
        })
    }
}
