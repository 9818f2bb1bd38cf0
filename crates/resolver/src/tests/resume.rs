//! A stream that takes up an earlier one skips only what has not changed.

use olmfleet_catalog::fixture::bundle;
use olmfleet_protocol::v1::agent_message::Kind as Up;
use olmfleet_protocol::v1::resolver_message::Kind as Down;

use super::script::{planned, subscribed};
use super::*;

/// A cluster whose namespace `apps` has been decided, and what its agent would say to resume.
async fn decided() -> (Rig, Credential, pb::Hello) {
    let rig = Rig::offering([bundle("app", "1.0.0"), bundle("db", "1.0.0")]).await;
    let credential = rig.join("east").await;
    let mut agent = rig.connect(&credential, "", "only").await.unwrap().ready().await;
    let resume_tokens = vec![agent.ask("apps", &subscribed(&["app"])).await.resume_token];
    let settled = |down| if let Down::Settled(settled) = down { Some(settled.basis) } else { None };
    let basis = agent.wait(settled).await;
    let hello = pb::Hello { instance: "only".into(), basis, resume_tokens, ..Default::default() };
    (rig, credential, hello)
}

/// The next message that says whether the agent's decisions hold.
async fn verdict(agent: &mut Agent) -> Down {
    let is_verdict = |down: &Down| {
        matches!(down, Down::Settled(_) | Down::SnapshotRequest(_) | Down::Decision(_))
    };
    agent.wait(|down| Some(down).filter(is_verdict)).await
}

async fn resumed(rig: &Rig, credential: &Credential, hello: pb::Hello) -> Agent {
    let agent = rig.greet(credential, hello).await.unwrap();
    assert_eq!(agent.resumed, ["apps"]);
    agent.ready().await
}

fn release_an_upgrade(rig: &Rig) {
    let bundles = [bundle("app", "1.0.0"), bundle("app", "2.0.0").replaces("1.0.0")];
    fs::write(rig.directory.path().join("catalog/index.json"), file(bundles)).unwrap();
}

async fn is_asked_for_its_views_and_upgraded(mut agent: Agent) {
    assert!(matches!(verdict(&mut agent).await, Down::SnapshotRequest(_)));
    agent.report("apps", &subscribed(&["app"]));
    agent.send(Up::SnapshotEnd(pb::SnapshotEnd {}));
    assert_eq!(planned(&agent.decision().await), ["app.v2.0.0"]);
}

#[tokio::test]
async fn an_unchanged_namespace_keeps_its_decision_until_the_catalog_changes() {
    let (rig, credential, hello) = decided().await;
    let mut agent = resumed(&rig, &credential, hello).await;
    assert!(matches!(verdict(&mut agent).await, Down::Settled(_)));
    let stored = rig.decisions(Default::default()).await;
    assert_eq!(Vec::from_iter(stored.iter().map(|d| &d.summary)), ["install app.v1.0.0"]);

    release_an_upgrade(&rig);
    is_asked_for_its_views_and_upgraded(agent).await;
}

#[tokio::test]
async fn a_catalog_that_changed_while_the_cluster_was_away_is_followed() {
    let (rig, credential, hello) = decided().await;
    let mut witness = rig.agent("west").await;
    witness.ask("apps", &subscribed(&["app"])).await;
    release_an_upgrade(&rig);
    assert_eq!(planned(&witness.decision().await), ["app.v2.0.0"]);

    is_asked_for_its_views_and_upgraded(resumed(&rig, &credential, hello).await).await;
}

#[tokio::test]
async fn a_token_resumes_nothing_once_the_store_holds_another_decision() {
    let (rig, credential, hello) = decided().await;
    let mut agent = rig.connect(&credential, "", "only").await.unwrap();
    agent.report("apps", &subscribed(&["db"]));
    assert_eq!(planned(&agent.ready().await.decision().await), ["db.v1.0.0"]);

    assert_eq!(rig.greet(&credential, hello).await.unwrap().resumed, [""; 0]);
}

#[tokio::test]
async fn a_token_without_a_basis_resumes_nothing() {
    let (rig, credential, hello) = decided().await;
    let hello = pb::Hello { basis: Default::default(), ..hello };
    assert_eq!(rig.greet(&credential, hello).await.unwrap().resumed, [""; 0]);
}
