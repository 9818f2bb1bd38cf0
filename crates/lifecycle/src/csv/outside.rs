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

/// A Subscription's config, and the one that it had before.
#[derive(Clone, Debug, Default)]
pub struct ConfigChange {
    now: Option<SubscriptionConfig>,
    before: Option<SubscriptionConfig>,
}

impl ConfigChange {
    /// Takes in the config as it is.
    pub fn follow(&mut self, config: Option<&SubscriptionConfig>) {
        if self.now.as_ref() != config {
            self.before = std::mem::replace(&mut self.now, config.cloned());
        }
    }

    /// Whether the pod template `live` has all of the config, and has lost what was taken out of
    /// that. `described` is the CSV's own template.
    fn has_reached(&self, live: &Value, described: &Value) -> bool {
        let (live, mut fresh) = (&live["spec"], described["spec"].clone());
        if let Some(config) = self.now.as_ref().filter(|_| fresh.is_object()) {
            config::apply(config, &mut fresh);
        }
        let lingers = |old| has(live, old) && !has(&fresh, old);
        self.now.iter().all(|config| has(live, config)) && !self.before.iter().any(lingers)
    }
}

fn has(pod: &Value, config: &SubscriptionConfig) -> bool {
    let mut wanted = pod.clone();
    if wanted.is_object() {
        config::apply(config, &mut wanted);
    }
    drift::covers("spec", pod, &wanted)
}

/// The worst trouble of a CSV's Deployments. `look_up` gives one by name, with its current pods.
pub fn trouble(
    csv: &Csv,
    config: &ConfigChange,
    look_up: impl Fn(&str) -> Option<(Value, Vec<PodSummary>)>,
    now: Timestamp,
) -> Option<Trouble> {
    let judgements = csv.spec.install.spec.deployments.iter().map(|described| {
        let name = &described.name;
        let Some((live, pods)) = look_up(name) else {
            return Health::Waiting(format!("deployment {name} does not exist")).into();
        };
        // OLM may start a version without its config, and add that only once the pods are ready.
        let status = health::of_deployment(described, &live, &pods, now);
        let template = described.spec.get("template").unwrap_or(&Value::Null);
        if status.health != Health::Healthy
            || config.has_reached(&live["spec"]["template"], template)
        {
            return status;
        }
        Health::Waiting(format!("OLM has yet to give deployment {name} its config")).into()
    });
    let HealthStatus { health, cause, revisit } = judgements.max()?;
    let (is_failing, message) = match health {
        Health::Healthy => return None,
        Health::Waiting(message) => (false, message),
        Health::Failing(message) => (true, message),
    };
    Some(Trouble { is_failing, message, cause, revisit })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_config_counts_once_the_deployment_has_it_and_no_more_of_the_last() {
        let template = |container: Value| json!({"spec": {"containers": [container]}});
        let env = |mode: &str| json!([{"name": "MODE", "value": mode}]);
        let limit = |memory: &str| json!({"limits": {"memory": memory}});
        let described = template(json!({"name": "c"}));
        let live = template(json!({"name": "c", "env": env("new"), "resources": limit("1Gi")}));
        let mut change = ConfigChange::default();
        let mut has_reached = |config: Value, live: &Value| {
            change.follow(Some(&serde_json::from_value(config).unwrap()));
            change.has_reached(live, &described)
        };
        assert!(!has_reached(json!({"env": env("newer")}), &live));
        assert!(!has_reached(json!({"resources": limit("2Gi")}), &live));
        assert!(has_reached(json!({"env": env("new"), "resources": limit("1024Mi")}), &live));
        assert!(!has_reached(json!({}), &live));
        assert!(has_reached(json!({}), &described));
    }
}
