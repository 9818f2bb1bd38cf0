//! Whether a CSV may run in its group, and who keeps an API that two groups want.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use olm_api::{ClusterServiceVersion, CsvReason, OperatorGroup, StringMap};
use olmfleet_model::Targets;

use super::{
    Apis, claimed_apis, provided_apis,
    targets::{intersect, modes_needed},
};
use crate::labels::{self, OPERATOR_GROUP, OPERATOR_NAMESPACE, TARGET_NAMESPACES};

/// What its group makes of a CSV. `annotations` belong on the CSV, and may be none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described with their variants")]
pub enum Membership {
    /// It may run.
    Member { annotations: StringMap },
    /// The group is about to work out its targets, or to claim the CSV's APIs.
    Wait { annotations: StringMap },
    /// It fails with this reason and message, and maybe loses its Deployments.
    Refused { reason: CsvReason, message: String, stop_deployments: bool, annotations: StringMap },
}

/// Where a CSV has copies and rights, beyond its own namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// They are kept up in these namespaces.
    Serves(Targets),
    /// What exists in these namespaces stays, and nothing is added.
    Holds(Targets),
    /// It has none.
    Nowhere,
}

impl Reach {
    /// The namespaces in which nothing is taken back.
    pub fn kept(&self) -> Option<&Targets> {
        match self {
            Self::Serves(targets) | Self::Holds(targets) => Some(targets),
            Self::Nowhere => None,
        }
    }
}

/// An original CSV, and when its operator was first installed.
#[derive(Clone, Debug)]
pub struct Installation {
    /// The CSV.
    pub csv: Arc<ClusterServiceVersion>,
    /// Upgrades do not reset this.
    pub since: Timestamp,
}

/// The groups and installations of a cluster.
pub struct Tenancy<'a> {
    /// Every group.
    pub groups: &'a [Arc<OperatorGroup>],
    /// The installations in one namespace.
    pub installations: &'a dyn Fn(&str) -> Vec<Installation>,
}

enum ApiClaim {
    Holds,
    MayClaim,
    Refused(CsvReason, String),
}

impl Tenancy<'_> {
    /// Applies the membership checks to an original CSV.
    pub fn verdict(&self, csv: &ClusterServiceVersion) -> Membership {
        let group = match self.only_group(labels::namespace(&csv.metadata)) {
            Ok(group) => group,
            Err((reason, message)) => return refused(reason, message.into(), StringMap::new()),
        };
        let Some(targets) = Targets::of_group(group) else {
            return Membership::Wait { annotations: StringMap::new() };
        };
        let annotations = annotations(group, &targets);
        match self.api_claim(csv, group, &targets) {
            ApiClaim::Holds => Membership::Member { annotations },
            ApiClaim::MayClaim => Membership::Wait { annotations },
            ApiClaim::Refused(reason, message) => refused(reason, message, annotations),
        }
    }

    /// Where an original CSV has copies and rights.
    pub fn reach(&self, csv: &ClusterServiceVersion) -> Reach {
        let group = self.only_group(labels::namespace(&csv.metadata)).ok();
        let Some((group, targets)) = group.zip(group.and_then(Targets::of_group)) else {
            return Targets::of_csv(csv).map_or(Reach::Nowhere, Reach::Holds);
        };
        match self.api_claim(csv, group, &targets) {
            ApiClaim::Holds => Reach::Serves(targets),
            ApiClaim::Refused(CsvReason::InterOperatorGroupOwnerConflict, _) => Reach::Nowhere,
            _ => Reach::Holds(targets),
        }
    }

    /// What a group's annotation should list.
    pub fn claims(&self, group: &OperatorGroup) -> Apis {
        let home = labels::namespace(&group.metadata);
        let claimed = claimed_apis(group);
        if group.spec.static_provided_apis {
            return claimed;
        }
        let targets = Targets::of_group(group).filter(|_| self.only_group(home).is_ok());
        let claims_of = |Installation { csv, .. }| {
            let mut apis = provided_apis(&csv);
            match targets.as_ref().map(|targets| self.api_claim(&csv, group, targets)) {
                Some(ApiClaim::Holds | ApiClaim::MayClaim) => {}
                Some(ApiClaim::Refused(CsvReason::InterOperatorGroupOwnerConflict, _)) => {
                    apis.clear()
                }
                _ => apis.retain(|api| claimed.contains(api)),
            }
            apis
        };
        (self.installations)(home).into_iter().flat_map(claims_of).collect()
    }

    fn only_group(&self, home: &str) -> Result<&OperatorGroup, (CsvReason, &'static str)> {
        let mut groups = self.groups.iter().filter(|g| labels::namespace(&g.metadata) == home);
        match (groups.next(), groups.next()) {
            (Some(group), None) => Ok(group),
            (None, _) => {
                Err((CsvReason::NoOperatorGroup, "csv in namespace with no operatorgroups"))
            }
            _ => Err((
                CsvReason::TooManyOperatorGroups,
                "csv created in namespace with multiple operatorgroups, can't pick one automatically",
            )),
        }
    }

    fn api_claim(
        &self,
        csv: &ClusterServiceVersion,
        group: &OperatorGroup,
        targets: &Targets,
    ) -> ApiClaim {
        if let Some((reason, message)) = unsupported(csv, targets) {
            return ApiClaim::Refused(reason, message);
        }
        let apis = provided_apis(csv);
        let claimed = apis.is_subset(&claimed_apis(group));
        let is_static = group.spec.static_provided_apis;
        let rival = self.rival(group, &apis, claimed);
        match (claimed, rival, is_static) {
            (true, None, _) => ApiClaim::Holds,
            (false, None, false) => ApiClaim::MayClaim,
            (false, None, true) | (true, Some(_), true) => ApiClaim::Refused(
                CsvReason::CannotModifyStaticOperatorGroupProvidedApis,
                "static provided api operatorgroup cannot be modified by these apis".to_owned(),
            ),
            (_, Some((rival, api)), _) => ApiClaim::Refused(
                CsvReason::InterOperatorGroupOwnerConflict,
                format!(
                    "intersecting operatorgroups provide the same apis: {api} belongs to {}/{}",
                    labels::namespace(&rival.metadata),
                    labels::name(&rival.metadata),
                ),
            ),
        }
    }

    /// An intersecting group that keeps one of `apis`. Of two claims, the older one stands.
    fn rival(
        &self,
        group: &OperatorGroup,
        apis: &Apis,
        claimed: bool,
    ) -> Option<(&OperatorGroup, String)> {
        let mut others =
            self.groups.iter().filter(|other| other.metadata.namespace != group.metadata.namespace);
        others.find_map(|other| {
            let stands = |api: &String| {
                self.seniority(other, api).is_some_and(|theirs| {
                    !claimed || self.seniority(group, api).is_none_or(|ours| theirs < ours)
                })
            };
            let mut contested = claimed_apis(other).into_iter().filter(|api| apis.contains(api));
            Some((&**other, contested.find(|api| intersect(group, other) && stands(api))?))
        })
    }

    /// Orders claims, oldest first. One that nothing backs has none, and is about to be pruned.
    fn seniority<'g>(
        &self,
        group: &'g OperatorGroup,
        api: &str,
    ) -> Option<(Timestamp, bool, &'g str)> {
        let home = labels::namespace(&group.metadata);
        let is_static = group.spec.static_provided_apis;
        let reserved = group.metadata.creation_timestamp.as_ref().filter(|_| is_static);
        let providers = (self.installations)(home).into_iter();
        let installed = providers
            .filter(|provider| provided_apis(&provider.csv).contains(api))
            .map(|provider| provider.since);
        Some((installed.chain(reserved.map(|time| time.0)).min()?, !is_static, home))
    }
}

fn refused(reason: CsvReason, message: String, annotations: StringMap) -> Membership {
    let stop_deployments = matches!(
        reason,
        CsvReason::InterOperatorGroupOwnerConflict
            | CsvReason::CannotModifyStaticOperatorGroupProvidedApis
    );
    Membership::Refused { reason, message, stop_deployments, annotations }
}

fn annotations(group: &OperatorGroup, targets: &Targets) -> StringMap {
    let mut annotations = StringMap::from([
        (OPERATOR_GROUP.to_owned(), labels::name(&group.metadata).to_owned()),
        (OPERATOR_NAMESPACE.to_owned(), labels::namespace(&group.metadata).to_owned()),
    ]);
    if !targets.is_empty() {
        annotations.insert(TARGET_NAMESPACES.to_owned(), targets.names().join(","));
    }
    annotations
}

fn unsupported(csv: &ClusterServiceVersion, targets: &Targets) -> Option<(CsvReason, String)> {
    let modes = &csv.spec.install_modes;
    if targets.is_empty() {
        let message = "no targetNamespaces are matched operatorgroups namespace selection";
        return Some((CsvReason::NoTargetNamespaces, message.to_owned()));
    }
    if modes.iter().map(|mode| &mode.type_).collect::<BTreeSet<_>>().len() < modes.len() {
        let listed: Vec<_> =
            modes.iter().map(|m| format!("{{{} {}}}", m.type_, m.supported)).collect();
        let listed = listed.join(" ");
        let message = format!("InstallMode list contains duplicates, cannot make set: [{listed}]");
        return Some((CsvReason::InvalidInstallModes, message));
    }
    let (mode, what) = (modes_needed(targets, labels::namespace(&csv.metadata)).into_iter())
        .find(|(needed, _)| !modes.iter().any(|mode| mode.type_ == *needed && mode.supported))?;
    let message = format!("{mode} InstallModeType not supported, cannot configure to watch {what}");
    Some((CsvReason::UnsupportedOperatorGroup, message))
}
