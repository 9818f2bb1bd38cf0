//! The agent, as the link sees it.

use std::sync::LazyLock;

use bytes::Bytes;
use olmfleet_model::Digest;
use olmfleet_protocol::v1::Hello;
use tonic::transport::Channel;

use super::Controller;
use crate::link::{self, DialError, Peer};

/// The same for every stream of this process, which so never takes itself for another agent.
static INSTANCE: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

pub struct Agent<'a> {
    controller: &'a Controller,
    hello: Hello,
}

impl<'a> Agent<'a> {
    pub async fn introduce(controller: &'a Controller) -> Self {
        // The version is only shown to people, and is not worth waiting for.
        let version = controller.api.client().apiserver_version();
        let version = tokio::time::timeout(std::time::Duration::from_secs(5), version).await;
        let system = controller.caches.namespaces.named("kube-system");
        let hello = Hello {
            cluster: controller.resolver.cluster.clone(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            kubernetes_version: version.ok().and_then(Result::ok).unwrap_or_default().git_version,
            global_namespace: controller.catalogs.global_namespace.clone(),
            cluster_uid: system.and_then(|ns| ns.metadata.uid.clone()).unwrap_or_default(),
            instance: format!("{:016x}", *INSTANCE),
            ..Hello::default()
        };
        Self { controller, hello }
    }
}

impl Peer for Agent<'_> {
    async fn dial(&self) -> Result<Channel, DialError> {
        link::channel(&self.controller.resolver).await
    }

    fn hello(&self) -> Hello {
        self.hello.clone()
    }

    async fn blob(&self, digest: Digest) -> Option<Bytes> {
        self.controller.catalogs.blob(digest).await
    }
}
