//! `subscriptions.operators.coreos.com`.

use crate::{
    Approval, ConditionStatus, LabelSelector, Object, ObjectReference, StringMap, Time, schema,
};

resource! {
    /// Installs a package from a catalog and keeps it up to date.
    Subscription("v1alpha1", "subscriptions", NamespaceResourceScope) {
        spec: SubscriptionSpec,
        status: SubscriptionStatus,
    }
}

open_enums! {
    /// Whether the version that a Subscription resolved to is in the cluster.
    SubscriptionState {
        /// It is not yet.
        UpgradePending,
        /// It is, in any phase.
        AtLatestKnown,
        /// Its plan failed, and a newer version may take its place.
        UpgradeFailed,
        /// A newer version is known.
        UpgradeAvailable,
    }
}

objects! {
    /// What to install, and from where.
    SubscriptionSpec {
        required {
            /// The package.
            name: String,
            /// The CatalogSource to install from.
            source: String,
            /// That CatalogSource's namespace.
            source_namespace: String,
        }
        optional {
            /// The channel to follow, by default the package's default channel.
            channel: String,
            /// The version to install first, by default the head of the channel.
            #[serde(rename = "startingCSV")]
            starting_csv: String,
            /// Automatic, or Manual to have each InstallPlan wait for approval.
            install_plan_approval: Approval,
            /// Changes to the operator's Deployments.
            config: Option<SubscriptionConfig>,
        }
    }

    /// Changes to an operator's Deployments. Container fields reach all but init containers.
    SubscriptionConfig {
        optional {
            /// Environment variables. Each replaces the one of its name.
            env: Vec<Object>,
            /// Further sources of environment variables.
            env_from: Vec<Object>,
            /// Volumes. Each replaces the one of its name.
            volumes: Vec<Object>,
            /// Volume mounts. Each replaces the one of its name.
            volume_mounts: Vec<Object>,
            /// Further tolerations.
            tolerations: Vec<Object>,
            /// Replaces the containers' resource requests and limits.
            resources: Option<Object>,
            /// Replaces the node selector.
            node_selector: Option<StringMap>,
            /// Each part given replaces that part of the affinity; an empty one removes it.
            affinity: Option<Object>,
            /// Annotations for the Deployments and their pods. The operator's own win.
            annotations: StringMap,
            /// Limits these changes to Deployments whose pods match. Read only if the
            /// Subscription is annotated olmfleet.io/honor-config-selector: "true".
            #[schemars(with = "schema::LabelSelector")]
            selector: Option<LabelSelector>,
        }
    }

    /// What is installed, what comes next and what is in the way.
    SubscriptionStatus {
        optional {
            /// The ClusterServiceVersion that was last resolved.
            #[serde(rename = "currentCSV")]
            current_csv: String,
            /// The ClusterServiceVersion that is in the cluster.
            #[serde(rename = "installedCSV")]
            installed_csv: String,
            /// UpgradePending, AtLatestKnown or UpgradeFailed.
            state: Option<SubscriptionState>,
            /// Never set: see conditions.
            reason: String,
            /// The latest InstallPlan.
            #[schemars(with = "schema::ObjectReference")]
            install_plan_ref: Option<ObjectReference>,
            /// The latest InstallPlan, in an older form.
            #[serde(rename = "installplan")]
            install_plan: Option<InstallPlanReference>,
            /// That plan's generation.
            install_plan_generation: i64,
            /// The health of each catalog that this namespace sees.
            catalog_health: Vec<CatalogHealth>,
            /// What is in the way, and why.
            conditions: Vec<SubscriptionCondition>,
            /// When the status last changed.
            #[schemars(with = "schema::Time")]
            last_updated: Option<Time>,
        }
    }

    /// Names an InstallPlan.
    InstallPlanReference {
        required {
            /// Its API group and version.
            api_version: String,
            /// Its kind.
            kind: String,
            /// Its name.
            name: String,
            /// Its UID.
            uuid: String,
        }
    }

    /// The health of one catalog.
    CatalogHealth {
        required {
            /// The catalog.
            #[schemars(with = "schema::ObjectReference")]
            catalog_source_ref: ObjectReference,
            /// Whether it can be read.
            healthy: bool,
        }
        optional {
            /// When that last changed.
            #[schemars(with = "schema::Time")]
            last_updated: Option<Time>,
        }
    }

    /// One aspect of a Subscription's state.
    SubscriptionCondition {
        required {
            /// The aspect described.
            #[serde(rename = "type")]
            type_: String,
            /// True, False or Unknown.
            status: ConditionStatus,
        }
        optional {
            /// The cause, as one CamelCase word.
            reason: String,
            /// The cause and the remedy, for people.
            message: String,
            /// When the status last changed.
            #[schemars(with = "schema::Time")]
            last_transition_time: Option<Time>,
            /// Never set.
            #[schemars(with = "schema::Time")]
            last_heartbeat_time: Option<Time>,
        }
    }
}
