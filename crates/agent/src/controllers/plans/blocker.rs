//! What keeps a plan from finishing.

use kube_cache::{ApiError, Path};
use olmfleet_lifecycle::steps::Step;
use olmfleet_model::HoldReason;

/// The kind of a blocker, which decides the plan's phase and when it is tried again.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// Somebody else wrote the object first.
    Race,
    /// The API server is in trouble, or something is still on its way.
    Transient,
    /// The bundle's content cannot be fetched.
    Content,
    /// It is unclear whose rights apply.
    Group,
    /// A right is missing, or admission said no.
    Forbidden,
    /// The API server would not take an object as it is.
    Refused,
    /// The bundle holds a kind that the cluster does not serve.
    NotServed,
    /// A CRD would lose a stored version.
    DataLoss,
    /// A CRD would reject existing objects, or prune them. The path selects the first of them.
    Objects(Box<Path>),
    /// Another operator has an API that the bundle would claim or diminish.
    InUse,
    /// The CSV of an upgrade could not start.
    Held(HoldReason),
    /// The bundle can be installed nowhere.
    InvalidBundle,
}

impl Cause {
    /// Whether the plan, once approved, is Failed for as long as this lasts.
    pub fn fails(&self) -> bool {
        use Cause::*;
        match self {
            Held(reason) => *reason != HoldReason::NotUpgradeable,
            _ => {
                matches!(self, Refused | NotServed | DataLoss | Objects(_) | InUse | InvalidBundle)
            }
        }
    }

    /// Whether nobody has to do anything about it.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Race | Self::Transient)
    }
}

#[derive(Clone, Debug)]
pub struct Blocker {
    pub cause: Cause,
    /// The bundle at fault, if one is.
    pub bundle: Option<String>,
    pub message: String,
}

impl Blocker {
    pub fn of_plan(cause: Cause, message: String) -> Self {
        Self { cause, bundle: None, message }
    }

    pub fn of_bundle(cause: Cause, bundle: &str, message: String) -> Self {
        Self { cause, bundle: Some(bundle.to_owned()), message }
    }

    /// The failure of a request about the object of `step`.
    pub fn of_request(step: &Step, error: &ApiError) -> Self {
        let bundle = &step.bundle;
        let (cause, message) = match error {
            ApiError::Forbidden(_) => {
                (Cause::Forbidden, format!("cannot write {step} of {bundle}"))
            }
            ApiError::Invalid(_) => (
                Cause::Refused,
                format!("the InstallPlan contains invalid data: {step} of {bundle}"),
            ),
            ApiError::AlreadyExists(_) | ApiError::Conflict(_) => (Cause::Race, step.to_string()),
            _ => (Cause::Transient, step.to_string()),
        };
        Self::of_bundle(cause, bundle, format!("{message}: {error}"))
    }
}
