//! What is deleted in time, and what never is.

use std::time::SystemTime;

use futures::StreamExt;
use olmfleet_catalog::MemoryBlobs;
use olmfleet_catalog::fixture::{bundle, gvk, load};
use olmfleet_model::{CsvView, Digest, NamespaceView};
use olmfleet_protocol::blobs::chunks;
use olmfleet_protocol::v1::agent_message::Kind as Up;
use olmfleet_store::{Table, Transaction};
use serde_json::json;

use super::script::{planned, subscribed, with_catalog};
use super::*;
use crate::records::{APPROVALS, DICTIONARY, FEEDS, JsonRecord, MEMBERS};
use crate::retention::sweep;

const DAY: Duration = Duration::from_hours(24);

impl Rig {
    async fn sweep_after(&self, days: u32) {
        let blobs = fs::read_dir(self.directory.path().join("store/blobs")).unwrap();
        for blob in blobs.map(|blob| fs::File::open(blob.unwrap().path()).unwrap()) {
            blob.set_modified(SystemTime::now() - DAY * days).unwrap();
        }
        sweep(&self.resolver.0.fleet.retention, SystemTime::now() + DAY * days).await.unwrap();
    }

    /// The keys in a table, of any type.
    async fn keys(&self, table: &'static str) -> Vec<String> {
        let all = self
            .resolver
            .0
            .store
            .scan(&Table::<()>::compressed(table, &DICTIONARY), <_>::default());
        all.map(|record| record.unwrap().key).collect().await
    }

    async fn holds(&self, digest: Digest) -> bool {
        self.resolver.0.store.backend().get_blob(&digest).await.unwrap().is_some()
    }

    async fn wait_until_offline(&self, cluster: &str) {
        let shared = &self.resolver.0;
        until("it is offline", async || !shared.replica.connections.contains(cluster)).await;
    }
}

#[tokio::test]
async fn the_apis_of_a_bundle_are_kept_while_any_view_names_them() {
    let rig = Rig::offering([bundle("app", "1.0.0")]).await;
    let mut agent = rig.agent("east").await;
    for kind in ["Old", "New"] {
        let csv = CsvView { provided: [gvk(kind)].into(), ..CsvView::default() };
        let csvs = [("app.v1.0.0".into(), csv)].into();
        agent.ask("apps", &NamespaceView { csvs, ..subscribed(&["app"]) }).await;
    }
    for (days, kept) in [(0, 2), (2, 1), (29, 1)] {
        rig.sweep_after(days).await;
        assert_eq!(rig.keys("bundle-apis").await.len(), kept, "after {days} days");
    }
}

#[tokio::test]
async fn history_outlives_its_namespace_or_cluster_for_a_while() {
    let rig = Rig::offering([bundle("app", "1.0.0")]).await;
    let (east, gone) = (rig.join("east").await, rig.agent("east-2").await);
    let mut agents = [rig.connect(&east, "", "").await.unwrap().ready().await, gone];
    for agent in &mut agents {
        agent.ask("kept", &subscribed(&["app"])).await;
        agent.ask("deleted", &subscribed(&["app"])).await;
    }
    rig.revoke("east-2").await;
    let mut again = rig.connect(&east, "", "").await.unwrap();
    again.report("kept", &subscribed(&["app"]));
    again.ready().await.decision().await;
    rig.wait_until_offline("east").await;
    let mut approval = Transaction::default();
    approval.put(&APPROVALS, "east/kept/plan", &(SystemTime::now() + DAY).into());
    rig.resolver.0.store.commit(approval).await.unwrap();
    let counts = async || {
        let tables = ["decisions", "namespaces", "standings", "approvals"];
        futures::future::join_all(tables.map(async |table| rig.keys(table).await.len())).await
    };
    let audit = rig.keys("audit").await;

    rig.sweep_after(0).await;
    assert_eq!(counts().await, [5, 4, 3, 1]);
    rig.sweep_after(29).await;
    assert_eq!(counts().await, [5, 4, 3, 0]);
    rig.sweep_after(31).await;
    assert_eq!(counts().await, [1, 1, 1, 0]);
    assert_eq!(rig.keys("namespaces").await, ["east kept"]);
    assert!(!audit.is_empty() && rig.keys("audit").await == audit);
    rig.sweep_after(401).await;
    assert_eq!((rig.keys("audit").await.len(), counts().await), (0, vec![1, 1, 1, 0]));
    assert_eq!(rig.keys("clusters").await, ["east", "east-2"]);
}

#[tokio::test]
async fn a_blob_stays_for_as_long_as_anything_needs_it() {
    let app = |version: &str| {
        let csv = olmfleet_testbed::Bundle::new("app", version).csv();
        bundle("app", version).manifests([csv])
    };
    let rig = Rig::offering([app("1.0.0")]).await;
    let (shared, blobs) = (&rig.resolver.0, MemoryBlobs::default());
    let parts = |version| {
        let loaded = load([app(version)], &blobs);
        loaded.catalog.blobs().chain([loaded.digest]).collect::<Vec<_>>()
    };
    let [planned_from, offered, held, abandoned] = ["1.0.0", "2.0.0", "3.0.0", "4.0.0"].map(parts);
    assert_eq!(held.len(), 3, "summaries, a bundle and the index");

    // A cluster goes offline with a plan under way, and then the catalog moves on.
    let mut away = rig.agent("away").await;
    assert_eq!(planned(&away.ask("apps", &subscribed(&["app"])).await), ["app.v1.0.0"]);
    drop(away);
    rig.wait_until_offline("away").await;
    fs::write(rig.directory.path().join("catalog/index.json"), file([app("2.0.0")])).unwrap();
    let is_loaded = || shared.catalogs.offered("shared").unwrap().state.index == Some(offered[2]);
    until("the catalog is loaded", async || is_loaded()).await;

    for digest in held.iter().chain(&abandoned) {
        shared.store.backend().put_blob(blobs.get(digest).unwrap().into()).await.unwrap();
    }
    let mut records = Transaction::default();
    let member = json!({"lastGood": {"catalogDigest": held[2].to_string()}});
    records.put(&MEMBERS, "away/app", &JsonRecord::of(&member));
    let state = pb::CatalogState { index: abandoned[2].to_string(), ..Default::default() };
    records.put(&FEEDS, "directory/withdrawn", &state);
    shared.store.commit(records).await.unwrap();

    let private = load([bundle("secret", "1.0.0")], &blobs).digest;
    let mut owner = rig.agent("owner").await;
    owner.report("olm", &with_catalog(private));
    owner.upload_request().await;
    chunks(private, blobs.get(&private).unwrap().into()).for_each(|c| owner.send(Up::BlobChunk(c)));
    until("it is uploaded", async || shared.catalogs.indexes_in_use().len() == 2).await;

    rig.sweep_after(0).await;
    assert_eq!(rig.keys("feeds").await, ["directory/shared"]);
    assert!(rig.holds(abandoned[2]).await, "the grace period");
    rig.sweep_after(2).await;
    for needed in [planned_from.clone(), offered.clone(), held, vec![private]].concat() {
        assert!(rig.holds(needed).await);
    }
    assert!(!rig.holds(abandoned[2]).await && rig.keys("uploads").await.len() == 1);

    drop(owner);
    rig.wait_until_offline("owner").await;
    rig.revoke("away").await;
    rig.sweep_after(31).await;
    assert!(!rig.holds(private).await && rig.keys("uploads").await.is_empty());
    assert_eq!(shared.store.backend().blobs().await.unwrap().len(), offered.len());
}

#[tokio::test]
async fn a_cluster_that_is_removed_leaves_nothing_to_the_next_of_its_name() {
    let rig = Rig::offering([bundle("app", "1.0.0")]).await;
    let east = rig.join("east").await;
    let mut agents =
        [rig.connect(&east, "", "").await.unwrap().ready().await, rig.agent("east-2").await];
    for agent in &mut agents {
        agent.ask("kept", &subscribed(&["app"])).await;
    }
    let spec = json!({"namespace": "app", "catalog": "shared", "package": "app"});
    let object = json!({"apiVersion": "olmfleet.io/v1", "kind": "FleetSubscription", "metadata": {"name": "app"}, "spec": spec});
    let objects = vec![olmfleet_protocol::json::to_struct(&object)];
    rig.fleet().apply_objects(pb::ApplyObjectsRequest { objects, ..<_>::default() }).await.unwrap();
    until("both are told", async || rig.keys("members").await.len() == 2).await;

    let remove =
        async || rig.fleet().remove_cluster(pb::RemoveClusterRequest { name: "east".into() }).await;
    remove().await.unwrap();
    rig.wait_until_offline("east").await;
    for table in ["clusters", "sessions", "namespaces", "standings", "members"] {
        let keys = rig.keys(table).await;
        assert!(matches!(&keys[..], [only] if only.starts_with("east-2")), "{table}: {keys:?}");
    }
    assert_eq!(rig.keys("decisions").await.len(), 1);
    assert_eq!(remove().await.unwrap_err().code(), tonic::Code::NotFound);
    rig.join("east").await;
    assert!(rig.connect(&east, "", "").await.is_err());
}
