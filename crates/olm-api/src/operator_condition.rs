//! `operatorconditions.operators.coreos.com`.

use crate::Condition;

resource! {
    /// Lets an operator report its state, such as that it must not be upgraded now.
    OperatorCondition("v2", "operatorconditions", NamespaceResourceScope) {
        spec: OperatorConditionSpec,
        status: OperatorConditionStatus,
    }
}

objects! {
    /// What an operator reports, and who may report it.
    OperatorConditionSpec {
        optional {
            /// The operator's Deployments.
            deployments: Vec<String>,
            /// The accounts that may update this object.
            service_accounts: Vec<String>,
            /// Written by the operator. Upgradeable=False holds its next version back.
            conditions: Vec<Condition>,
            /// Written by an administrator. Each wins over the operator's condition of its type.
            overrides: Vec<Condition>,
        }
    }

    /// What an operator has reported.
    OperatorConditionStatus {
        optional {
            /// The operator's conditions, each with the generation it was read from.
            conditions: Vec<Condition>,
        }
    }
}
