//! Listing Subscriptions, and explaining one.

use futures::TryStreamExt;
use olmfleet_protocol::v1 as pb;
use olmfleet_store::Scan;

use super::admits;
use super::clusters::{self, Selection};
use super::page::Page;
use crate::clock::id_text;
use crate::error::{Error, Result};
use crate::records::{DECISIONS, NAMESPACES, namespace_key};
use crate::shared::Shared;

/// How many other Subscriptions the answer for an unknown one names.
const SUGGESTIONS: usize = 8;

pub async fn list(
    shared: &Shared,
    request: pb::ListSubscriptionsRequest,
) -> Result<pb::ListSubscriptionsResponse> {
    let clusters = Selection::read(shared, &request.cluster, &request.selector).await?;
    let wanted = |subscription: &pb::SubscriptionSummary| {
        clusters.contains(&subscription.cluster)
            && admits(&request.namespace, &subscription.namespace)
            && admits(&request.package, &subscription.package)
            && !(request.with_findings && subscription.findings.is_empty())
    };
    let prefix = match request.cluster.as_str() {
        "" => String::new(),
        cluster => namespace_key(cluster, &request.namespace),
    };
    // A page may end in the middle of a namespace's record.
    let (after, last_name) = request.page_token.rsplit_once('/').unzip();
    let mut unfinished = match after {
        Some(key) => shared.store.get(&NAMESPACES, key).await?,
        None => None,
    };
    if let Some(record) = &mut unfinished {
        record.value.subscriptions.retain(|subscription| Some(&*subscription.name) > last_name);
    }
    let rest = shared.store.scan(&NAMESPACES, Scan { after, ..Scan::prefix(&prefix) });
    let mut records = futures::StreamExt::chain(futures::stream::iter(unfinished.map(Ok)), rest);
    let mut page = Page::new(request.page_size);
    while page.is_open()
        && let Some(record) = records.try_next().await?
    {
        for subscription in record.value.subscriptions.into_iter().filter(wanted) {
            page.offer(format!("{}/{}", record.key, subscription.name), subscription);
        }
    }
    Ok(pb::ListSubscriptionsResponse {
        subscriptions: page.items,
        next_page_token: page.next_token,
    })
}

pub async fn explain(shared: &Shared, request: pb::ExplainRequest) -> Result<pb::ExplainResponse> {
    let cluster = clusters::get(shared, &request.cluster).await?;
    let key = namespace_key(&request.cluster, &request.namespace);
    let record = shared.store.get(&NAMESPACES, &key).await?.map(|r| r.value).unwrap_or_default();
    let Some(subscription) = record.subscriptions.iter().find(|s| s.name == request.name) else {
        return Err(unknown(shared, request).await?);
    };
    let mut last_plan = None;
    for id in record.history.iter().rev() {
        let decision = shared.store.get(&DECISIONS, &id_text(*id)).await?.map(|r| r.value);
        last_plan = decision.filter(|decision| chosen(decision, &subscription.package).is_some());
        if last_plan.is_some() {
            break;
        }
    }
    Ok(pb::ExplainResponse {
        explanation: explanation(subscription),
        subscription: Some(subscription.clone()),
        last_plan,
        cluster: Some(cluster),
    })
}

/// The bundle of a package that a decision planned.
pub fn chosen<'a>(decision: &'a pb::DecisionRecord, package: &str) -> Option<&'a pb::ChosenBundle> {
    decision.plans.iter().flat_map(|plan| &plan.bundles).find(|bundle| bundle.package == package)
}

async fn unknown(shared: &Shared, request: pb::ExplainRequest) -> Result<Error> {
    let pb::ExplainRequest { cluster, namespace, name } = request;
    let all = pb::ListSubscriptionsRequest { cluster: cluster.clone(), ..Default::default() };
    let mut others = list(shared, all).await?.subscriptions;
    others.sort_by_key(|other| (other.name != name, other.namespace != namespace));
    let names = others.iter().take(SUGGESTIONS).map(|s| format!("{}/{}", s.namespace, s.name));
    let hint = match names.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "it has reported none".to_owned(),
        names if others.len() > SUGGESTIONS => format!("it has {names} and more"),
        names => format!("it has {names}"),
    };
    Ok(Error::NotFound(format!("cluster {cluster} has no Subscription {namespace}/{name}; {hint}")))
}

fn explanation(subscription: &pb::SubscriptionSummary) -> String {
    let pb::SubscriptionSummary { package, installed_csv, current_csv, phase, .. } = subscription;
    let mut lines = vec![match (installed_csv.as_str(), phase.as_str()) {
        ("", _) => format!("{package} is not installed."),
        (csv, "") => format!("{csv} is installed."),
        (csv, phase) => format!("{csv} is installed, in phase {phase}."),
    }];
    if !current_csv.is_empty() && current_csv != installed_csv {
        lines.push(format!("{current_csv} is next, by InstallPlan {}.", subscription.install_plan));
    } else if subscription.findings.is_empty() && subscription.state == "AtLatestKnown" {
        lines.push(format!("Catalog {} offers no upgrade for it.", subscription.catalog));
    }
    for pb::Finding { r#type, reason, message } in &subscription.findings {
        let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
        lines.push(format!("\n{type}{reason}:\n{message}").trim_end_matches([':', '\n']).into());
    }
    lines.join("\n")
}
