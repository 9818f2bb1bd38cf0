//! What people are told.

use olmfleet_catalog::fixture::bundle;
use tonic::Code;

use super::script::subscribed;
use super::*;
use crate::clock::id_text;

#[tokio::test]
async fn pages_join_up_and_filters_apply() {
    let rig = Rig::offering([bundle("a", "1.0.0"), bundle("b", "1.0.0")]).await;
    let mut ids = Vec::new();
    for (cluster, namespaces) in [("east", ["ns", "ns-2"]), ("east-2", ["x", "y"])] {
        let mut agent = rig.agent(cluster).await;
        for namespace in namespaces {
            ids.insert(0, id_text(agent.ask(namespace, &subscribed(&["a", "b", "c"])).await.id));
        }
    }
    let subscriptions = async |mut request: pb::ListSubscriptionsRequest| {
        let mut names = Vec::new();
        request.page_size = 2;
        loop {
            let page = rig.fleet().list_subscriptions(request.clone()).await.unwrap().into_inner();
            names.extend(page.subscriptions.iter().map(|s| format!("{}/{}", s.namespace, s.name)));
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return names.join(" ");
            }
        }
    };
    let all = pb::ListSubscriptionsRequest::default;
    let everything = "ns/a ns/b ns/c ns-2/a ns-2/b ns-2/c x/a x/b x/c y/a y/b y/c";
    assert_eq!(subscriptions(all()).await, everything);
    let one =
        pb::ListSubscriptionsRequest { cluster: "east".into(), namespace: "ns".into(), ..all() };
    assert_eq!(subscriptions(one).await, "ns/a ns/b ns/c");
    let (selector, package) = ("site!=east".into(), "b".into());
    assert_eq!(
        subscriptions(pb::ListSubscriptionsRequest { selector, package, ..all() }).await,
        "x/b y/b"
    );

    for (cluster, expected) in [("", &ids[..]), ("east", &ids[2..])] {
        let mut request =
            pb::ListDecisionsRequest { cluster: cluster.into(), ..Default::default() };
        request.page_size = 1;
        for (place, id) in expected.iter().enumerate() {
            let page = rig.fleet().list_decisions(request.clone()).await.unwrap().into_inner();
            assert_eq!(&page.decisions[0].id, id);
            assert_eq!(page.next_page_token.is_empty(), place + 1 == expected.len());
            request.page_token = page.next_page_token;
        }
    }
}

#[tokio::test]
async fn only_the_newest_decisions_of_a_namespace_are_kept() {
    let rig = Rig::start().await;
    let (mut agent, mut view, mut ids) =
        (rig.agent("east").await, subscribed(&["app"]), Vec::new());
    for incarnation in 0..53 {
        view.subscriptions.values_mut().for_each(|s| s.uid = incarnation.to_string());
        ids.insert(0, id_text(agent.ask("apps", &view).await.id));
    }
    let kept = rig.decisions(Default::default()).await;
    assert_eq!(kept.into_iter().map(|decision| decision.id).collect::<Vec<_>>(), ids[..50]);
}

#[tokio::test]
async fn a_first_installation_is_not_recorded_as_an_upgrade() {
    let rig =
        Rig::offering([bundle("app", "1.0.0"), bundle("app", "2.0.0").replaces("1.0.0")]).await;
    let orders = rig.agent("east").await.ask("apps", &subscribed(&["app"])).await.orders.unwrap();
    assert_eq!(orders.plans[0].bundles[0].replaces, "app.v1.0.0");
    let recorded = rig.decisions(Default::default()).await.remove(0);
    assert_eq!(recorded.summary, "install app.v2.0.0");
    assert_eq!(recorded.plans[0].bundles[0].replaces, "");
}

#[tokio::test]
async fn explain_repeats_the_condition_word_for_word() {
    let rig = Rig::offering([bundle("prometheus", "1.0.0")]).await;
    let mut agent = rig.agent("east").await;
    let orders = agent.ask("apps", &subscribed(&["promethus"])).await.orders.unwrap();
    let explain = async |name: &str| {
        let (cluster, namespace, name) = ("east".into(), "apps".into(), name.into());
        rig.fleet().explain(pb::ExplainRequest { cluster, namespace, name }).await
    };
    let explanation = explain("promethus").await.unwrap().into_inner().explanation;
    assert!(explanation.contains("ResolutionFailed") && explanation.contains("prometheus"));
    let status = olmfleet_model::SubscriptionStatus::from(orders.subscriptions[0].clone());
    let failed = status.condition(olmfleet_model::ConditionKind::ResolutionFailed).unwrap();
    assert_eq!(explanation.matches(&failed.message).count(), 1, "{explanation}");
    assert!(explain("other").await.unwrap_err().message().ends_with("it has apps/promethus"));
}

#[tokio::test]
async fn a_watch_follows_its_filter_until_its_user_is_removed() {
    let rig = Rig::start().await;
    let mut viewer = FleetClient::new(rig.channel(Some(&rig.user("vera", Role::Viewer).await)));
    let filter = pb::WatchDecisionsRequest { selector: "site=west".into(), ..Default::default() };
    let mut watch = viewer.watch_decisions(filter).await.unwrap().into_inner();
    rig.agent("east").await.ask("apps", &subscribed(&["app"])).await;
    let mut west = rig.agent("west").await;
    let decided = west.ask("apps", &subscribed(&["app"])).await;
    assert_eq!(watch.message().await.unwrap().unwrap().decision.unwrap().id, id_text(decided.id));

    rig.fleet().remove_user(pb::RemoveUserRequest { name: "vera".into() }).await.unwrap();
    west.ask("more", &subscribed(&["app"])).await;
    assert_eq!(watch.message().await.unwrap_err().code(), Code::Unauthenticated);
}
