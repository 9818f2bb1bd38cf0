//! `olmconfigs.operators.coreos.com`.

use crate::Condition;

resource! {
    /// Settings for the whole cluster. Only the one named cluster is read.
    OLMConfig("v1", "olmconfigs", ClusterResourceScope) {
        spec: OlmConfigSpec,
        status: OlmConfigStatus,
    }
}

objects! {
    /// Settings for the whole cluster.
    OlmConfigSpec {
        optional {
            /// Behaviour that can be switched.
            features: Features,
        }
    }

    /// Behaviour that can be switched.
    Features {
        optional {
            /// Stops copying the ClusterServiceVersions of operators that watch all namespaces.
            #[serde(rename = "disableCopiedCSVs")]
            disable_copied_csvs: bool,
            /// Has no effect: package listings follow their catalogs at once.
            package_server_sync_interval: String,
        }
    }

    /// Whether the settings have taken effect.
    OlmConfigStatus {
        optional {
            /// The condition DisabledCopiedCSVs.
            conditions: Vec<Condition>,
        }
    }
}
