//! What a bundle needs from another.

use std::{fmt, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use crate::{CelRule, Gvk, PackageName, Property, VersionRange, limits};

/// A test that one installed or chosen bundle must pass.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Requirement {
    /// It is of this package, at a version in the range.
    Package {
        /// The package.
        name: PackageName,
        /// The versions that will do.
        range: VersionRange,
    },
    /// It provides this API.
    Gvk(Gvk),
    /// It has this `olm.label`.
    Label(Arc<str>),
    /// The same bundle passes every test.
    All(Vec<Requirement>),
    /// It passes at least one test.
    Any(Vec<Requirement>),
    /// It passes none of the tests. This forbids nothing to other bundles.
    Not(Vec<Requirement>),
    /// The rule is true of its properties.
    Cel(CelRule),
    /// A property that cannot be understood, with the cause. Nothing passes.
    Invalid(Arc<str>),
}

impl Requirement {
    /// The requirement that a property states, if it is of such a type.
    pub(crate) fn stated_by(property: &Property) -> Option<Self> {
        let value = &property.value;
        let parsed = match property.kind.as_str() {
            "olm.gvk.required" => read(value).map(Self::Gvk),
            "olm.package.required" => read(value).map(PackageRange::into_requirement),
            "olm.label.required" => read(value).map(|Label { label }| Self::Label(label)),
            "olm.constraint" => constraint(value),
            _ => return None,
        };
        let invalid = |cause| Self::Invalid(format!("{} property: {cause}", property.kind).into());
        Some(parsed.unwrap_or_else(invalid))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = |quantifier: &str, tests: &[Self]| {
            let tests: Vec<String> = tests.iter().map(Self::to_string).collect();
            write!(f, "{quantifier} of [{}]", tests.join(", "))
        };
        match self {
            Self::All(tests) => list("all", tests),
            Self::Any(tests) => list("any", tests),
            Self::Not(tests) => list("none", tests),
            Self::Package { name, range } => write!(f, "package {name} {range}"),
            Self::Gvk(gvk) => write!(f, "API {gvk}"),
            Self::Label(label) => write!(f, "label {label}"),
            Self::Cel(cel) => {
                write!(f, "CEL rule `{}`", cel.rule())?;
                cel.failure_message().map_or(Ok(()), |message| write!(f, " ({message})"))
            }
            Self::Invalid(cause) => write!(f, "an invalid {cause}"),
        }
    }
}

fn read<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| error.to_string())
}

fn constraint(value: &Value) -> Result<Requirement, String> {
    if value.to_string().len() > limits::CONSTRAINT_BYTES {
        return Err(format!("it is larger than the limit of {} bytes", limits::CONSTRAINT_BYTES));
    }
    read::<Constraint>(value)?.into_requirement()
}

#[derive(Deserialize)]
struct Label {
    label: Arc<str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PackageRange {
    package_name: PackageName,
    version_range: VersionRange,
}

impl PackageRange {
    fn into_requirement(self) -> Requirement {
        Requirement::Package { name: self.package_name, range: self.version_range }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Constraint {
    failure_message: Option<String>,
    gvk: Option<Gvk>,
    package: Option<PackageRange>,
    all: Option<Compound>,
    any: Option<Compound>,
    not: Option<Compound>,
    cel: Option<Cel>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Compound {
    constraints: Vec<Constraint>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cel {
    rule: String,
}

impl Constraint {
    fn into_requirement(self) -> Result<Requirement, String> {
        let tests = |compound: Compound| -> Result<Vec<_>, _> {
            compound.constraints.into_iter().map(Self::into_requirement).collect()
        };
        match self {
            Self { gvk: Some(gvk), .. } => Ok(Requirement::Gvk(gvk)),
            Self { package: Some(package), .. } => Ok(package.into_requirement()),
            Self { all: Some(all), .. } => tests(all).map(Requirement::All),
            Self { any: Some(any), .. } => tests(any).map(Requirement::Any),
            Self { not: Some(not), .. } => tests(not).map(Requirement::Not),
            Self { cel: Some(cel), failure_message, .. } => {
                CelRule::compile(&cel.rule, failure_message.as_deref()).map(Requirement::Cel)
            }
            _ => Err("it has none of gvk, package, all, any, not and cel".into()),
        }
    }
}
