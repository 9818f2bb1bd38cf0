//! `operatorgroups.operators.coreos.com`.

use crate::{Condition, LabelSelector, ObjectReference, Time, schema};

resource! {
    /// Chooses the namespaces that the operators installed beside it watch.
    OperatorGroup("v1", "operatorgroups", NamespaceResourceScope) {
        spec: OperatorGroupSpec,
        status: OperatorGroupStatus,
    }
}

open_enums! {
    /// What happens after an install or upgrade fails.
    UpgradeStrategy {
        /// Nothing newer is installed until the failure is mended.
        Default,
        /// A newer version may replace the failed one.
        FailForward = "TechPreviewUnsafeFailForward",
    }
}

objects! {
    /// The target namespaces, and how operators are installed.
    #[schemars(extend("default" = {"upgradeStrategy": "Default"}))]
    OperatorGroupSpec {
        optional {
            /// The target namespaces by name. Wins over selector.
            #[schemars(extend("x-kubernetes-list-type" = "set"))]
            target_namespaces: Vec<String>,
            /// The target namespaces by label. With neither field, all namespaces are targets.
            #[schemars(with = "schema::LabelSelector")]
            selector: Option<LabelSelector>,
            /// An account in this namespace whose rights limit what operators may install.
            service_account_name: String,
            /// Keeps the annotation olm.providedAPIs as it is written.
            #[serde(rename = "staticProvidedAPIs")]
            static_provided_apis: bool,
            /// TechPreviewUnsafeFailForward lets a newer version replace one that failed.
            #[schemars(extend("default" = "Default", "enum" = ["Default", "TechPreviewUnsafeFailForward"]))]
            upgrade_strategy: UpgradeStrategy,
        }
    }

    /// The namespaces that a group targets now.
    OperatorGroupStatus {
        optional {
            /// The target namespaces. One empty name stands for all.
            #[schemars(extend("x-kubernetes-list-type" = "set"))]
            namespaces: Vec<String>,
            /// The account that spec.serviceAccountName names.
            #[schemars(with = "schema::ObjectReference")]
            service_account_ref: Option<ObjectReference>,
            /// What is wrong with the group.
            conditions: Vec<Condition>,
            /// When the status last changed.
            #[schemars(with = "schema::Time")]
            last_updated: Option<Time>,
        }
    }
}
