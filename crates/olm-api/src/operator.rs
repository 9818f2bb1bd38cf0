//! `operators.operators.coreos.com`.

use crate::{LabelSelector, Object, UpdatedCondition, schema};

resource! {
    /// A list of everything that belongs to one installed package.
    Operator("v1", "operators", ClusterResourceScope) {
        spec: Object,
        status: OperatorStatus,
    }
}

objects! {
    /// What belongs to an installed package.
    OperatorStatus {
        optional {
            /// The objects, and the label that marks them.
            components: Option<Components>,
        }
    }

    /// The objects of an installed package.
    Components {
        required {
            /// Selects them.
            #[schemars(with = "schema::LabelSelector")]
            label_selector: LabelSelector,
        }
        optional {
            /// Names them.
            refs: Vec<ComponentRef>,
        }
    }

    /// One object of an installed package.
    ComponentRef {
        optional {
            /// Its API group and version.
            api_version: String,
            /// Its kind.
            kind: String,
            /// Its namespace.
            namespace: String,
            /// Its name.
            name: String,
            /// Its UID.
            uid: String,
            /// Its revision.
            resource_version: String,
            /// The part of it that is meant.
            field_path: String,
            /// Its conditions.
            conditions: Vec<UpdatedCondition>,
        }
    }
}
