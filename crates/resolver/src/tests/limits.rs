//! What one cluster can cost the store and the rest of the fleet.

use futures::TryStreamExt;
use olmfleet_catalog::fixture::{bundle, load};
use olmfleet_catalog::{Digest, MemoryBlobs};
use olmfleet_plan::{CatalogSourceView, ImageCatalog, NamespaceView};
use olmfleet_protocol::blobs::chunks;
use olmfleet_protocol::v1::{agent_message::Kind as Up, resolver_message::Kind as Down};
use olmfleet_store::{Scan, Transaction};
use prost::Message;

use super::script::{subscribed, with_catalog};
use super::*;
use crate::limits::{MAX_EMPTIED_NAMESPACES, MAX_GREETING_BYTES, MAX_INDEX_BYTES_STORED};
use crate::records::{DECISIONS, NAMESPACES, UPLOADS, UploadRecord};
use crate::session::Batch;

#[tokio::test]
async fn an_upload_is_stored_only_if_it_is_an_index_and_its_cluster_has_room() {
    let (rig, blobs) = (Rig::start().await, MemoryBlobs::default());
    let store = &rig.resolver.0.store;
    let index = blobs.get(&load([bundle("app", "1.0.0")], &blobs).digest).unwrap().to_vec();
    let mut long_ago = Transaction::default();
    long_ago.put(&UPLOADS, "full/old", &UploadRecord { size: MAX_INDEX_BYTES_STORED, time: None });
    store.commit(long_ago).await.unwrap();
    for (cluster, blob, answer, is_stored) in [
        ("garbled", b"no index".to_vec(), "cannot use its index", false),
        ("full", index.clone(), "stores 1024 MiB of indexes", false),
        ("sound", index, "app.v1.0.0", true),
    ] {
        let (mut agent, digest) = (rig.agent(cluster).await, Digest::of(&blob));
        agent.report("olm", &with_catalog(digest));
        agent.report("apps", &subscribed(&["app"]));
        agent.upload_request().await;
        chunks(digest, blob.into()).for_each(|chunk| agent.send(Up::BlobChunk(chunk)));
        agent.wait(|down| format!("{down:?}").contains(answer).then_some(())).await;
        assert_eq!(store.backend().get_blob(&digest).await.unwrap().is_some(), is_stored);
    }
}

#[tokio::test]
async fn a_batch_ends_when_its_time_is_up() {
    let rig = Rig::start().await;
    let batch = || Batch {
        shared: rig.resolver.0.clone(),
        cluster: "east".into(),
        views: Default::default(),
        catalogs: Default::default(),
        namespaces: vec![("a".into(), None), ("b".into(), None)],
    };
    let decided = [Duration::ZERO, PATIENCE].map(|slice| batch().decide(slice).unwrap().len());
    assert_eq!(decided, [1, 2]);
}

#[tokio::test]
async fn long_names_do_not_reach_the_answers_about_the_fleet() {
    let rig = Rig::offering([bundle("app", "1.0.0")]).await;
    let mut view = subscribed(&["app"]);
    let subscription = view.subscriptions.get_mut("app").unwrap();
    let long = "€".repeat(50_000);
    (subscription.package, subscription.channel) = ((*long).into(), Some((*long).into()));
    rig.agent("east").await.ask("apps", &view).await;
    let listed = rig.fleet().list_subscriptions(pb::ListSubscriptionsRequest::default()).await;
    let listed = listed.unwrap().into_inner();
    assert_eq!(listed.subscriptions[0].package, "€".repeat(170));
    assert!(listed.encoded_len() < 64 << 10, "{}", listed.encoded_len());
}

#[tokio::test]
async fn a_greeting_and_an_enrolment_must_be_small() {
    let (rig, long) = (Rig::start().await, "x".repeat(MAX_GREETING_BYTES));
    let greeting = rig.connect(&rig.join("east").await, "", &long).await.err().unwrap();
    let enrolment = rig.enrol(&long, &generate_key().unwrap()).await.unwrap_err();
    for refusal in [greeting, enrolment] {
        assert!(refusal.message().contains("the limit is: 16384 bytes"), "{refusal}");
    }
}

#[tokio::test]
async fn an_image_wakes_only_its_users() {
    let rig = Rig::start().await;
    let mut agent = rig.agent("east").await;
    let fleet = rig.resolver.0.catalogs.subscribe();
    // No registry is allowed, so loading fails without a connection.
    let registry = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/catalog:latest", registry.local_addr().unwrap());
    let fetch = Some(ImageCatalog { image, directory: String::new(), poll_seconds: 0 });
    let source = CatalogSourceView { fetch, ..Default::default() };
    let catalog_sources = [("own".to_owned(), source)].into();
    agent.report("apps", &NamespaceView { catalog_sources, ..Default::default() });
    let has_failed =
        |down: Down| matches!(down, Down::Catalogs(_)) && format!("{down:?}").contains("127.0.0.1");
    agent.wait(|down| has_failed(down).then_some(())).await;
    assert!(!fleet.has_changed().unwrap());
}

#[tokio::test]
async fn the_history_of_only_so_many_emptied_namespaces_is_kept() {
    let rig = Rig::offering([bundle("app", "1.0.0")]).await;
    let (credential, view) = (rig.join("east").await, subscribed(&["app"]));
    // Each stream empties the namespaces of the one before it.
    for (prefix, count) in [("a", 2), ("b", MAX_EMPTIED_NAMESPACES), ("c", 1)] {
        let mut agent = rig.connect(&credential, "", "").await.unwrap();
        (0..count).for_each(|n| agent.report(&format!("{prefix}{n}"), &view));
        let mut agent = agent.ready().await;
        for _ in 0..count {
            agent.decision().await;
        }
    }
    let store = &rig.resolver.0.store;
    let kept: Vec<_> = store.scan(&NAMESPACES, Scan::default()).try_collect().await.unwrap();
    assert_eq!((kept.len(), kept[0].key.as_str()), (MAX_EMPTIED_NAMESPACES + 1, "east b0"));
    let decisions: Vec<_> = store.scan(&DECISIONS, Scan::default()).try_collect().await.unwrap();
    assert_eq!(decisions.len(), 2 * MAX_EMPTIED_NAMESPACES + 1);
}
