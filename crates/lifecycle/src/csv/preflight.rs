//! Whether a CSV could start, asked before its plan has written anything.

use olm_api::{CsvReason, OperatorGroup, Subscription};

use super::{
    Chain, Change, Cluster, Csv, cluster::name_of, condition, config, deployment::Wanted, facts,
    requirements, webhooks,
};
use crate::service;

/// Why `csv` would not start in place of `chain.earlier`, as the reason that it would have shown.
/// `shipped` says whether its plan writes the CRD of a name.
pub fn preflight(
    csv: &Csv,
    chain: &Chain,
    cluster: &dyn Cluster,
    shipped: &dyn Fn(&str) -> bool,
) -> Option<(CsvReason, String)> {
    let conversion = || {
        let fault =
            csv.spec.webhooks.iter().find_map(|hook| webhooks::conversion_fault(csv, hook))?;
        Some((CsvReason::InvalidWebhookDescription, fault.to_string()))
    };
    let conflict = || Some((CsvReason::OwnerConflict, facts::conflict(csv, chain, cluster)?));
    let unmet = || {
        let mut needed = requirements::check(csv, chain, cluster);
        needed.retain(|entry| match entry.kind.as_str() {
            "ServiceAccount" => false,
            "CustomResourceDefinition" => !shipped(&entry.name),
            _ => true,
        });
        let unmet = requirements::unmet(&needed)?;
        Some((CsvReason::RequirementsNotMet, format!("its requirements are not met: {unmet}")))
    };
    let objection = || {
        let running = chain.earlier.first()?;
        condition::objection(running, cluster)?;
        let message = format!(
            "{} says in its OperatorCondition that it is not upgradeable",
            name_of(running)
        );
        Some((CsvReason::OperatorConditionNotUpgradeable, message))
    };
    facts::invalid(csv).or_else(conversion).or_else(conflict).or_else(unmet).or_else(objection)
}

/// The creations of a CSV's Deployments and admission webhooks, for the API server to validate in a
/// dry run. Each object is given in every form in which it may be written, and one has to pass.
pub fn trials(
    csv: &Csv,
    subscriptions: &[&Subscription],
    cluster: &dyn Cluster,
) -> Vec<Vec<Change>> {
    let mut csv = csv.clone();
    // Owner references need one, and the CSV is not written yet.
    csv.metadata.uid = Some("unwritten".to_owned());
    let csv = &csv;
    let subscription = config::subscription_of(csv, subscriptions);
    let deployments = csv.spec.install.spec.deployments.iter().map(|described| {
        let ca_hash = (!service::ports(csv, &described.name).is_empty()).then_some("");
        // A config may be corrected at any time, and a Deployment may count on one.
        let config = config::for_deployment(subscription, described, None, None);
        let forms = [None].into_iter().chain(config.as_ref().map(Some));
        let wanted =
            forms.filter_map(|config| Wanted::new(csv, described, config, None, ca_hash).ok());
        wanted.filter_map(|wanted| wanted.change(csv, None)).collect()
    });
    let hooks = csv.spec.webhooks.iter().map(|hook| {
        Vec::from_iter(webhooks::admission_change(
            csv,
            hook,
            &OperatorGroup::default(),
            "",
            cluster,
        ))
    });
    deployments.chain(hooks).collect()
}
