//! `clusterserviceversions.operators.coreos.com`: the status.

use crate::{Object, Time, schema};

open_enums! {
    /// Where a ClusterServiceVersion is in its life.
    CsvPhase {
        /// Its requirements are not known to be met.
        Pending,
        /// Its requirements are met, and its objects are about to be written.
        InstallReady,
        /// Its objects are written, and not yet healthy.
        Installing,
        /// It is running and healthy.
        Succeeded,
        /// It cannot run, or has stopped being healthy.
        Failed,
        /// A newer version is taking over.
        Replacing,
        /// A newer version has taken over.
        Deleting,
    }

    /// Why a ClusterServiceVersion is in its phase.
    CsvReason {
        /// Requirements have not been checked yet.
        RequirementsUnknown,
        /// Something that it needs is missing.
        RequirementsNotMet,
        /// Everything that it needs is present.
        AllRequirementsMet,
        /// The version it replaces asks not to be upgraded.
        OperatorConditionNotUpgradeable,
        /// Another ClusterServiceVersion owns one of its APIs.
        OwnerConflict,
        /// Its install strategy is malformed.
        InvalidInstallStrategy,
        /// One of its webhooks is not allowed.
        InvalidWebhookDescription,
        /// One of its objects could not be written.
        InstallComponentFailed,
        /// Writing one of its objects was forbidden.
        InstallComponentFailedNoRetry,
        /// Its objects were written, or have become healthy.
        InstallSucceeded,
        /// Its objects are not healthy yet.
        InstallWaiting,
        /// Its objects did not become healthy in time.
        InstallCheckFailed,
        /// One of its objects is no longer healthy.
        ComponentUnhealthy,
        /// Its objects must be written again.
        NeedsReinstall,
        /// Its serving certificates are due for renewal.
        NeedsCertRotation,
        /// Part of an owned aggregated API is missing.
        ApiServiceResourceIssue = "APIServiceResourceIssue",
        /// The parts of an owned aggregated API must be written again.
        ApiServiceResourcesNeedReinstall = "APIServiceResourcesNeedReinstall",
        /// An owned aggregated API could not be checked.
        ApiServiceInstallFailed = "APIServiceInstallFailed",
        /// Permissions changed, so a forbidden install is tried again.
        DetectedClusterChange,
        /// A newer version exists.
        BeingReplaced,
        /// A newer version is running.
        Replaced,
        /// It is a copy of one that runs in another namespace.
        Copied,
        /// Its namespace has no OperatorGroup.
        NoOperatorGroup,
        /// Its namespace has several OperatorGroups.
        TooManyOperatorGroups,
        /// Its OperatorGroup selects no namespace.
        NoTargetNamespaces,
        /// It lists an install mode twice.
        InvalidInstallModes,
        /// It cannot watch its OperatorGroup's targets.
        UnsupportedOperatorGroup,
        /// Its APIs are not among those that a static OperatorGroup lists.
        CannotModifyStaticOperatorGroupProvidedApis = "CannotModifyStaticOperatorGroupProvidedAPIs",
        /// An overlapping OperatorGroup provides one of its APIs.
        InterOperatorGroupOwnerConflict,
    }

    /// Whether one requirement is met.
    RequirementState {
        /// It does not exist.
        NotPresent,
        /// It is met.
        Present,
        /// It exists and is not ready.
        PresentNotAvailable,
        /// It exists and is not what is needed.
        PresentNotSatisfied,
        /// The Deployment that serves an owned API is in the install strategy.
        DeploymentFound,
        /// The Deployment that serves an owned API is not in the install strategy.
        DeploymentNotFound,
        /// A policy rule is granted.
        Satisfied,
        /// A policy rule is not granted.
        NotSatisfied,
    }
}

objects! {
    /// The state of an operator.
    CsvStatus {
        optional {
            /// Pending, InstallReady, Installing, Succeeded, Failed, Replacing or Deleting.
            phase: Option<CsvPhase>,
            /// Why it is in this phase, as one CamelCase word.
            reason: Option<CsvReason>,
            /// Why it is in this phase, for people.
            message: String,
            /// When the phase last changed.
            #[schemars(with = "schema::Time")]
            last_transition_time: Option<Time>,
            /// When the phase, reason or message last changed.
            #[schemars(with = "schema::Time")]
            last_update_time: Option<Time>,
            /// The latest changes of phase or reason, oldest first.
            conditions: Vec<CsvCondition>,
            /// Each requirement, and whether it is met.
            requirement_status: Vec<RequirementStatus>,
            /// When the serving certificates were issued.
            #[schemars(with = "schema::Time")]
            certs_last_updated: Option<Time>,
            /// When the serving certificates will be renewed.
            #[schemars(with = "schema::Time")]
            certs_rotate_at: Option<Time>,
            /// Never set.
            cleanup: Object,
        }
    }

    /// One entry of the phase history.
    CsvCondition {
        optional {
            /// The phase.
            phase: Option<CsvPhase>,
            /// The reason.
            reason: Option<CsvReason>,
            /// The message.
            message: String,
            /// When the phase was entered.
            #[schemars(with = "schema::Time")]
            last_transition_time: Option<Time>,
            /// When the entry was made.
            #[schemars(with = "schema::Time")]
            last_update_time: Option<Time>,
        }
    }

    /// One requirement, and whether it is met.
    RequirementStatus {
        required {
            /// The API group of what is required.
            group: String,
            /// Its API version.
            version: String,
            /// Its kind.
            kind: String,
            /// Its name.
            name: String,
            /// Whether it is met.
            status: RequirementState,
            /// Details, for people.
            message: String,
        }
        optional {
            /// The UID of the object found.
            uuid: String,
            /// The parts of the requirement, such as an account's policy rules.
            dependents: Vec<DependentStatus>,
        }
    }

    /// One part of a requirement.
    DependentStatus {
        required {
            /// Its API group.
            group: String,
            /// Its API version.
            version: String,
            /// Its kind.
            kind: String,
            /// Whether it is met.
            status: RequirementState,
        }
        optional {
            /// Details, for people.
            message: String,
            /// The UID of the object found.
            uuid: String,
        }
    }
}
