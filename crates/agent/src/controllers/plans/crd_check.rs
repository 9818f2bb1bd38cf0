//! Checking that replacing a CRD harms neither its objects nor the operators that share it.

use kube_cache::{Api, Path};
use olm_api::{ClusterServiceVersion, CsvPhase};
use olmfleet_lifecycle::crd_safety::{self, Keeper, Objects, Replacement};
use olmfleet_lifecycle::json::text;
use olmfleet_lifecycle::steps::Step;
use olmfleet_model::annotations::ALLOW_FIELD_LOSS;
use serde_json::Value;

use super::blocker::{Blocker, Cause};
use super::consent;
use super::shared_crds::{self, Others};
use super::work::Work;
use crate::custom_resources;
use crate::link::Link;
use crate::state::Caches;

/// What the check of one step found.
#[derive(Default)]
pub struct Findings {
    pub blockers: Vec<Blocker>,
    pub warnings: Vec<String>,
    /// Whether the CRD must keep the definition that it has.
    pub keeps_live: bool,
}

impl Findings {
    fn keep(warning: String) -> Self {
        Self { warnings: vec![warning], keeps_live: true, ..Self::default() }
    }
}

impl From<Blocker> for Findings {
    fn from(blocker: Blocker) -> Self {
        Self { blockers: vec![blocker], ..Self::default() }
    }
}

/// Checks the step that would replace the CRD `live`.
pub async fn check(
    (caches, api, link): (&Caches, &Api, &Link),
    others: &Others<'_>,
    work: &Work,
    live: &Value,
) -> Findings {
    let Step { name, bundle, namespace, manifest, .. } = &work.step;
    let replacement = Replacement::new(live, manifest, work.converted);
    if let Some(found) = check_users(caches, others, work, live, &replacement) {
        return found;
    }
    let users = others.users_of(name);
    let owners = users.iter().filter(|user| user.owns).map(|user| &user.namespace);
    let keepers = owners.chain([namespace]).map(|home| consent::keeper(caches, link, home, bundle));
    let keepers = Vec::from_iter(keepers);
    let only = crd_safety::storage_version(live).filter(|_| is_converter_down(caches, live));
    check_objects(api, &work.step, &replacement, &keepers, only).await
}

/// Why other installations keep the CRD from being replaced, if they do.
fn check_users(
    caches: &Caches,
    others: &Others,
    work: &Work,
    live: &Value,
    replacement: &Replacement,
) -> Option<Findings> {
    let Step { name, bundle, .. } = &work.step;
    let (old, new) = (&replacement.live, &replacement.new);
    if new.served().any(|version| old.serves(&version.name))
        && let Some(csv) = shared_crds::newer_user(caches, work, live)
    {
        return Some(Findings::keep(format!("{name} stays as the newer {csv} defines it")));
    }
    let users = others.users_of(name);
    let mut staying = users.iter().filter(|user| !others.moves_to(user, bundle));
    let (user, what) = staying.find_map(|user| Some((user, user.would_lose(old, new)?)))?;
    if old.covers(new) {
        return Some(Findings::keep(format!("{name} stays as it is, since {user} uses {what}")));
    }
    let message = format!(
        "{} would take {what} of {name} from the running operator {user}. Upgrade or \
         uninstall that; this plan then resumes by itself",
        if bundle.is_empty() { "the plan" } else { bundle }
    );
    Some(Blocker::of_bundle(Cause::InUse, bundle, message).into())
}

/// Whether a CRD converts through an operator that does not run.
fn is_converter_down(caches: &Caches, crd: &Value) -> bool {
    let converts = |csv: &ClusterServiceVersion| {
        let mut converted = csv.spec.webhooks.iter().flat_map(|hook| &hook.conversion_crds);
        converted.any(|name| crd["metadata"]["name"] == *name)
    };
    let service = &crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"];
    let mut converters = caches.csvs.within(text(&service["namespace"]));
    converters.retain(|csv| converts(csv));
    !converters.is_empty()
        && converters.iter().all(|csv| csv.status.phase != Some(CsvPhase::Succeeded))
}

/// With `only`, reads the objects at that version alone.
async fn check_objects(
    api: &Api,
    step: &Step,
    replacement: &Replacement<'_>,
    keepers: &[Keeper],
    only: Option<&str>,
) -> Findings {
    let Step { name, bundle, .. } = step;
    let blocker = |cause, message| Blocker::of_bundle(cause, bundle, message);
    let review = replacement.review();
    if let Some(loss) = review.data_loss {
        return blocker(Cause::DataLoss, loss.to_string()).into();
    }
    let (mut warnings, mut loss, mut rejection) = (Vec::new(), None, None);
    for scan in review.scans {
        if let Some(stored) = only.filter(|stored| *stored != scan.version()) {
            warnings.push(format!(
                "the objects of {name} are checked as {stored} and not as {}, because its \
                 conversion webhook is down",
                scan.version()
            ));
            continue;
        }
        let all = custom_resources::path(name, scan.version());
        let may_lose = |namespace: &str| crd_safety::may_lose(keepers, namespace);
        let report = match custom_resources::scan(api, &all, scan, &may_lose).await {
            Ok(report) => report,
            Err(error) => {
                let message = format!("cannot read the objects of {name}: {error}");
                return blocker(Cause::Transient, message).into();
            }
        };
        for warning in report.warnings {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        // Each version shows the same objects, so the first to find any speaks for all.
        loss = loss.or_else(|| {
            Some(blocker(blocked_by(&all, &report.lost)?, field_loss(step, &report.lost)))
        });
        rejection = rejection.or_else(|| {
            let rejection = report.rejection?;
            Some(blocker(blocked_by(&all, &rejection.objects)?, rejection.to_string()))
        });
    }
    Findings { blockers: loss.into_iter().chain(rejection).collect(), warnings, keeps_live: false }
}

fn blocked_by(all: &Path, objects: &Objects) -> Option<Cause> {
    let (namespace, name) = objects.first()?;
    Some(Cause::Objects(all.clone().within(namespace).only(name).into()))
}

fn field_loss(Step { name, bundle, .. }: &Step, objects: &Objects) -> String {
    // Consent names a bundle, which a hand-written step need not have.
    if bundle.is_empty() {
        return format!(
            "risk of data loss updating {name}: the plan drops fields that existing objects set: \
             {objects}. Remove these fields first"
        );
    }
    format!(
        "risk of data loss updating {name}: {bundle} drops fields that existing objects set: \
         {objects}. Remove these fields; this plan then resumes by itself. To give them up instead, \
         set the annotation {ALLOW_FIELD_LOSS}={bundle} on the Subscription (for objects in its \
         namespace) or on the OperatorGroup (for all that it serves), or `allowFieldLoss: {bundle}` \
         in the FleetSubscription. Objects that another installation serves need its consent"
    )
}

#[cfg(test)]
mod tests {
    use kube_cache::Key;
    use olmfleet_model::PlannedBundle;
    use serde_json::json;

    use super::super::work;
    use super::*;
    use crate::fixtures::{caches, object};

    const NAME: &str = "widgets.example.com";

    fn crd(versions: &[&str]) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = |name: &&str| json!({"name": name, "served": true, "schema": schema});
        let spec = json!({"versions": Vec::from_iter(versions.iter().map(version))});
        let fields = json!({"apiVersion": "apiextensions.k8s.io/v1", "spec": spec});
        object("CustomResourceDefinition", NAME, fields)
    }

    /// Checks `team/a.v2`, which serves `versions`, while `user` runs on v1 of a CRD with v1 and v2.
    fn check_beside(user: &str, versions: &[&str]) -> Option<Findings> {
        let owned = json!([{"name": NAME, "version": "v1", "kind": "Widget"}]);
        let spec = json!({"spec": {"customresourcedefinitions": {"owned": owned}}});
        let caches = caches([object("ClusterServiceVersion", user, spec)]);
        let bundle = PlannedBundle {
            name: "a.v2".into(),
            replaces: Some("a.v1".into()),
            ..PlannedBundle::default()
        };
        let csv = object("ClusterServiceVersion", "a.v2", json!({"spec": {}}));
        let work =
            work::of_bundle(&caches, &Key::new("team", "plan"), &bundle, vec![csv, crd(versions)])
                .unwrap();
        let live = crd(&["v1", "v2"]);
        let replacement = Replacement::new(&live, &work[1].step.manifest, false);
        check_users(&caches, &Others::of(&caches, &work), &work[1], &live, &replacement)
    }

    #[test]
    fn a_version_that_another_operator_uses_is_not_taken() {
        let narrower = check_beside("other/b.v1", &["v2"]).unwrap();
        assert!(narrower.keeps_live && narrower.blockers.is_empty());
        let different = check_beside("other/b.v1", &["v2", "v3"]).unwrap();
        assert_eq!(different.blockers[0].cause, Cause::InUse);
        assert!(check_beside("other/b.v1", &["v1", "v3"]).is_none());
    }

    #[test]
    fn neither_the_replaced_csv_nor_the_same_bundle_elsewhere_is_in_the_way() {
        for user in ["team/a.v1", "other/a.v2"] {
            assert!(check_beside(user, &["v2", "v3"]).is_none(), "{user}");
        }
    }
}
