//! Types that several kinds share.

use std::collections::BTreeMap;

pub use k8s_openapi::{
    api::{core::v1::ObjectReference, rbac::v1::PolicyRule},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, Time},
};
use serde_json::Value;

use crate::schema;

/// An embedded object, kept whole.
pub type Object = serde_json::Map<String, Value>;

/// Labels or annotations.
pub type StringMap = BTreeMap<String, String>;

open_enums! {
    /// Whether a condition holds.
    ConditionStatus {
        /// It cannot be told.
        Unknown,
        /// It holds.
        True,
        /// It does not hold.
        False,
    }
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

objects! {
    /// One aspect of an object's state, in the standard Kubernetes form.
    Condition {
        required {
            /// The aspect described.
            #[serde(rename = "type")]
            type_: String,
            /// True, False or Unknown.
            #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
            status: ConditionStatus,
            /// The cause, as one CamelCase word.
            reason: String,
            /// The cause, for people.
            message: String,
        }
        optional {
            /// When the status last changed.
            #[schemars(with = "schema::Time")]
            last_transition_time: Option<Time>,
            /// The generation of the object that this describes.
            observed_generation: i64,
        }
    }

    /// One aspect of the state of an InstallPlan or of an Operator's component.
    UpdatedCondition {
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
            /// The cause, for people.
            message: String,
            /// When the status last changed.
            #[schemars(with = "schema::Time")]
            last_transition_time: Option<Time>,
            /// When any part last changed.
            #[schemars(with = "schema::Time")]
            last_update_time: Option<Time>,
        }
    }

    /// An image to show in user interfaces.
    Icon {
        optional {
            /// The image, in base64.
            base64data: String,
            /// Its media type.
            mediatype: String,
        }
    }
}

/// Removes every null member, at any depth: to Kubernetes a null field is an absent one.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
