//! Whether an operator that OLM has installed runs. Its CSV's phase does not say: OLM looks at no
//! pod, and leaves the phase as it is until it gets round to a new config.

use jiff::Timestamp;
use olm_api::SubscriptionConfig;
use serde_json::Value;

use super::health::{self, Health, HealthStatus};
use super::{Csv, PodCause, PodSummary, config, drift};

/// Why an operator does not run as it should.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    /// Whether waiting is unlikely to help.
    pub is_failing: bool,
    /// For people.
    pub message: String,
    /// What its pods show.
    pub cause: Option<PodCause>,
    /// When time alone will change this.
    pub revisit: Option<Timestamp>,
}

/// The worst trouble of a CSV's Deployments. `look_up` gives one by name, with its current pods.
pub fn trouble(
    csv: &Csv,
    config: Option<&SubscriptionConfig>,
    look_up: impl Fn(&str) -> Option<(Value, Vec<PodSummary>)>,
    now: Timestamp,
) -> Option<Trouble> {
    let judgements = csv.spec.install.spec.deployments.iter().map(|described| {
        let name = &described.name;
        match look_up(name) {
            None => Health::Waiting(format!("deployment {name} does not exist")).into(),
            Some((live, _)) if config.is_some_and(|config| !is_configured(&live, config)) => {
                Health::Waiting(format!("OLM has yet to give deployment {name} its config")).into()
            }
            Some((live, pods)) => health::of_deployment(described, &live, &pods, now),
        }
    });
    let HealthStatus { health, cause, revisit } = judgements.max()?;
    let (is_failing, message) = match health {
        Health::Healthy => return None,
        Health::Waiting(message) => (false, message),
        Health::Failing(message) => (true, message),
    };
    Some(Trouble { is_failing, message, cause, revisit })
}

fn is_configured(deployment: &Value, config: &SubscriptionConfig) -> bool {
    let live = &deployment["spec"]["template"]["spec"];
    let mut wanted = live.clone();
    config::apply(config, &mut wanted);
    drift::covers("spec", live, &wanted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_config_counts_once_the_deployment_has_it_however_that_spells_it() {
        let config = |mode: &str, memory: &str| {
            let env = json!([{"name": "MODE", "value": mode}]);
            serde_json::from_value(json!({"env": env, "resources": {"limits": {"memory": memory}}}))
                .unwrap()
        };
        let env = json!([{"name": "OTHER", "value": "1"}, {"name": "MODE", "value": "new"}]);
        let container =
            json!({"name": "c", "env": env, "resources": {"limits": {"memory": "1Gi"}}});
        let deployment = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
        assert!(is_configured(&deployment, &config("new", "1024Mi")));
        assert!(!is_configured(&deployment, &config("newer", "1Gi")));
        assert!(!is_configured(&deployment, &config("new", "2Gi")));
    }
}
