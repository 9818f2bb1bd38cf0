//! `installplans.operators.coreos.com`.

use crate::{ObjectReference, Time, UpdatedCondition, schema};

resource! {
    /// The objects to write in order to install or upgrade a set of operators.
    InstallPlan("v1alpha1", "installplans", NamespaceResourceScope) {
        spec: InstallPlanSpec,
        status: InstallPlanStatus,
    }
}

open_enums! {
    /// Whether a plan waits for a person. Anything but `Manual` is automatic.
    Approval {
        /// It runs at once.
        Automatic,
        /// It runs once `spec.approved` is true.
        Manual,
    }

    /// How far a plan has come.
    InstallPlanPhase {
        /// Its steps are being worked out.
        Planning,
        /// It waits for `spec.approved`.
        RequiresApproval,
        /// Its steps are being applied.
        Installing,
        /// Every step was applied.
        Complete,
        /// A check or a step failed.
        Failed,
    }

    /// What became of one step.
    StepStatus {
        /// It has not been applied.
        Unknown,
        /// The object does not exist.
        NotPresent,
        /// The object existed already.
        Present,
        /// The object was created.
        Created,
        /// An optional object was not created.
        NotCreated,
        /// The CRD was written and is not served yet.
        WaitingForApi,
        /// Bundles may not hold this kind.
        UnsupportedResource,
    }
}

objects! {
    /// What a plan installs, and whether it may.
    InstallPlanSpec {
        required {
            /// The ClusterServiceVersions that it installs.
            cluster_service_version_names: Vec<String>,
            /// Automatic or Manual.
            approval: Approval,
            /// Set this to true to let a manual plan run.
            approved: bool,
        }
        optional {
            /// Orders the plans of a namespace.
            generation: i64,
            /// Unused.
            source: String,
            /// Unused.
            source_namespace: String,
        }
    }

    /// The steps of a plan, and how far it has come.
    InstallPlanStatus {
        required {
            /// The catalogs that its bundles come from.
            catalog_sources: Vec<String>,
        }
        optional {
            /// RequiresApproval, Installing, Complete or Failed.
            phase: Option<InstallPlanPhase>,
            /// Why it is in this phase, for people.
            message: String,
            /// The condition Installed.
            conditions: Vec<UpdatedCondition>,
            /// The steps, in order.
            plan: Vec<Step>,
            /// The bundle images that the steps come from.
            bundle_lookups: Vec<BundleLookup>,
            /// The service account whose rights the steps are applied with.
            #[schemars(with = "schema::ObjectReference")]
            attenuated_service_account_ref: Option<ObjectReference>,
            /// When the first step was tried.
            #[schemars(with = "schema::Time")]
            start_time: Option<Time>,
        }
    }

    /// One object to write.
    Step {
        required {
            /// The ClusterServiceVersion that it belongs to.
            resolving: String,
            /// The object.
            resource: StepResource,
            /// What became of it.
            status: StepStatus,
        }
        optional {
            /// Whether the plan may complete without it.
            optional: bool,
        }
    }

    /// The object of a step.
    StepResource {
        required {
            /// The catalog that it comes from.
            source_name: String,
            /// That catalog's namespace.
            source_namespace: String,
            /// Its API group.
            group: String,
            /// Its API version.
            version: String,
            /// Its kind.
            kind: String,
            /// Its name.
            name: String,
        }
        optional {
            /// Its manifest, or where to find that.
            manifest: String,
        }
    }

    /// A bundle image that a plan draws on.
    BundleLookup {
        required {
            /// The image reference.
            path: String,
            /// The bundle's name.
            identifier: String,
            /// The ClusterServiceVersion that it replaces.
            replaces: String,
            /// The catalog that lists it.
            #[schemars(with = "schema::ObjectReference")]
            catalog_source_ref: ObjectReference,
        }
        optional {
            /// The bundle's properties, as JSON.
            properties: String,
            /// The state of fetching it.
            conditions: Vec<UpdatedCondition>,
        }
    }
}
