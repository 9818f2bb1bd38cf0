//! What an agent is told, and what it cannot do to another.

use olmfleet_catalog::MemoryBlobs;
use olmfleet_catalog::fixture::{bundle, load};
use olmfleet_model::{Digest, NamespaceView};
use olmfleet_protocol::blobs::chunks;
use olmfleet_protocol::v1::OutcomeState;
use olmfleet_protocol::v1::agent_message::Kind as Up;
use tonic::Code;

use super::script::{planned, subscribed, with_catalog};
use super::*;
use crate::clock::id_text;
use crate::limits::MAX_OBJECTS;

fn result(decision: &pb::NamespaceDecision, error: &str) -> Up {
    let (id, namespace) = (decision.id, decision.namespace.clone());
    Up::Result(pb::DecisionResult { id, namespace, error: error.into() })
}

fn messages(decision: &pb::NamespaceDecision) -> String {
    format!("{:?}", decision.orders.as_ref().unwrap().subscriptions)
}

async fn outcomes(rig: &Rig, cluster: &str) -> Vec<OutcomeState> {
    let request = pb::ListDecisionsRequest { cluster: cluster.into(), ..Default::default() };
    rig.decisions(request).await.into_iter().map(|d| d.outcome.unwrap().state()).collect()
}

#[tokio::test]
async fn a_decision_is_stored_before_it_is_sent_and_only_if_it_differs() {
    let rig = Rig::offering([bundle("app", "1.0.0"), bundle("db", "1.0.0")]).await;
    let mut agent = rig.agent("east").await;
    let first = agent.ask("apps", &subscribed(&["app"])).await;
    let stored = rig.fleet().get_decision(pb::GetDecisionRequest { id: id_text(first.id) }).await;
    assert_eq!(stored.unwrap().into_inner().decision.unwrap().summary, "install app.v1.0.0");

    let again = agent.ask("apps", &subscribed(&["app"])).await;
    assert_eq!((again.id, again.view_digest.as_str()), (first.id, "view 2"));
    let second = agent.ask("apps", &subscribed(&["db"])).await;
    assert_eq!(outcomes(&rig, "east").await, [OutcomeState::Pending, OutcomeState::Superseded]);

    // An answer to a later event shows that what was sent before it has been taken in.
    let mut other = rig.agent("west").await;
    other.send(result(&second, "not mine to say"));
    other.ask("apps", &subscribed(&[])).await;
    agent.send(result(&first, ""));
    agent.ask("apps", &subscribed(&[])).await;
    assert_eq!(outcomes(&rig, "east").await, [OutcomeState::Pending, OutcomeState::Applied]);
    for (error, state) in [("forbidden", OutcomeState::Failed), ("", OutcomeState::Applied)] {
        agent.send(result(&second, error));
        agent.ask("apps", &subscribed(&[])).await;
        assert_eq!(outcomes(&rig, "east").await[0], state);
    }
}

#[tokio::test]
async fn clusters_that_ask_the_same_share_a_solution_and_all_follow_the_directory() {
    let rig = Rig::offering([bundle("app", "1.0.0")]).await;
    let mut agents = [rig.agent("east").await, rig.agent("west").await];
    let mut solves = Vec::new();
    for agent in &mut agents {
        assert_eq!(planned(&agent.ask("apps", &subscribed(&["app"])).await), ["app.v1.0.0"]);
        solves.push(rig.resolver.0.metrics.solves.get());
    }
    assert!(solves[0] > 0 && solves[1] == solves[0], "{solves:?}");

    let index = rig.directory.path().join("catalog/index.json");
    fs::write(&index, file([bundle("app", "1.0.0"), bundle("app", "2.0.0").replaces("1.0.0")]))
        .unwrap();
    for agent in &mut agents {
        assert_eq!(planned(&agent.decision().await), ["app.v2.0.0"]);
    }
    fs::remove_dir_all(index.parent().unwrap()).unwrap();
    let unhealthy = agents[0].decision().await;
    assert_eq!(planned(&unhealthy), ["app.v2.0.0"]);
    assert!(messages(&unhealthy).contains("CatalogSourcesUnhealthy"));
}

#[tokio::test]
async fn naming_another_clusters_catalog_gives_nothing() {
    let rig = Rig::offering([bundle("public", "1.0.0")]).await;
    let blobs = MemoryBlobs::default();
    let private = load([bundle("secret", "1.0.0")], &blobs).digest;
    let public = load([bundle("public", "1.0.0")], &blobs).catalog.summaries();
    let credential = rig.join("owner").await;
    let mut owner = rig.connect(&credential, "", "").await.unwrap().ready().await;
    owner.report("olm", &with_catalog(private));
    owner.report("apps", &subscribed(&["secret"]));
    assert_eq!(owner.upload_request().await, private.to_string());
    chunks(private, blobs.get(&private).unwrap().into()).for_each(|c| owner.send(Up::BlobChunk(c)));
    assert_eq!(planned(&owner.decision().await), ["secret.v1.0.0"]);
    assert!(owner.download(private).await.is_some());

    let mut other = rig.agent("other").await;
    assert_eq!(other.download(public).await.map(Digest::of), Some(public));
    other.report("olm", &with_catalog(private));
    other.report("apps", &subscribed(&["secret"]));
    other.upload_request().await;
    chunks(private, "a guess".into()).for_each(|chunk| other.send(Up::BlobChunk(chunk)));
    let refused = other.decision().await;
    assert!(planned(&refused).is_empty() && messages(&refused).contains("cannot use its index"));
    assert_eq!(other.download(private).await, None);

    // The owner does not have to upload it again.
    let mut again = rig.connect(&credential, "", "").await.unwrap();
    again.report("olm", &with_catalog(private));
    again.report("apps", &subscribed(&["secret"]));
    assert_eq!(planned(&again.ready().await.decision().await), ["secret.v1.0.0"]);
}

#[tokio::test]
async fn an_agent_takes_over_from_itself_but_not_from_another() {
    let rig = Rig::offering([bundle("app", "1.0.0")]).await;
    let credential = rig.join("east").await;
    let mut old = rig.connect(&credential, "", "one").await.unwrap().ready().await;
    let decided = old.ask("kept", &subscribed(&["app"])).await;
    old.ask("deleted", &subscribed(&["app"])).await;
    assert_eq!(
        rig.connect(&credential, "", "two").await.err().unwrap().code(),
        Code::AlreadyExists
    );
    let namesake = pb::Hello { cluster_uid: "another".into(), ..Default::default() };
    let refusal = rig.greet(&credential, namesake).await.err().unwrap();
    assert_eq!(refusal.code(), Code::PermissionDenied, "it would stand by, alone in its cluster");

    let mut new = rig.connect(&credential, "", "one").await.unwrap();
    assert_eq!(old.ending().await.code(), Code::Aborted);
    new.report("kept", &subscribed(&["app"]));
    assert_eq!(new.ready().await.decision().await.id, decided.id);
    let listed = rig.fleet().list_subscriptions(pb::ListSubscriptionsRequest::default()).await;
    let listed = listed.unwrap().into_inner().subscriptions;
    assert_eq!(listed.iter().map(|s| s.namespace.as_str()).collect::<Vec<_>>(), ["kept"]);
    until("the other gets in", async || rig.connect(&credential, "", "two").await.is_ok()).await;
}

#[tokio::test]
async fn an_agent_that_floods_and_never_reads_holds_up_no_other() {
    let rig = Rig::offering([bundle("app", "1.0.0")]).await;
    let (mut stalled, mut other) = (rig.agent("stalled").await, rig.agent("other").await);
    let bulky = subscribed(&[&"x".repeat(50_000)]);
    (0..400).for_each(|n| stalled.report(&format!("ns{n}"), &bulky));
    let metrics = &rig.resolver.0.metrics;
    until("the flood is being answered", async || metrics.decisions_stored.get() > 0).await;
    for namespace in ["a", "b", "c"] {
        assert_eq!(planned(&other.ask(namespace, &subscribed(&["app"])).await), ["app.v1.0.0"]);
    }
    assert!(metrics.decisions_stored.get() < 400, "answers pile up for an agent that reads none");
}

#[tokio::test]
async fn input_past_a_limit_ends_the_stream_with_the_reason() {
    let rig = Rig::start().await;
    let groups = (0..=MAX_OBJECTS).map(|n| (n.to_string(), Default::default())).collect();
    let cases = [
        ("crowded", NamespaceView { groups, ..Default::default() }, "at most 50000 objects"),
        ("large", subscribed(&[&"x".repeat(2 << 20)]), "the limit is: 4194304 bytes"),
        ("other/apps", subscribed(&[]), "is not a valid namespace"),
    ];
    for (cluster, (namespace, view, reason)) in ["a", "b", "c"].into_iter().zip(cases) {
        let mut agent = rig.agent(cluster).await;
        agent.report(namespace, &view);
        let ending = agent.ending().await;
        assert!(ending.message().contains(reason), "{ending}");
    }
}
