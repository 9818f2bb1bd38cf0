//! The `Fleet` service. It answers from the store, so that any replica speaks for the whole fleet.

mod approvals;
mod backup;
mod clearance;
mod clusters;
mod consent;
mod decision_status;
mod decisions;
mod graph;
mod objects;
mod overview;
mod page;
mod removal;
mod rollout_report;
mod rollouts;
mod subscriptions;
mod users;

use std::sync::Arc;

use futures::stream::BoxStream;
use olmfleet_protocol::v1::{self as pb, fleet_server};
use tonic::{Request, Response, Status};

pub use self::clearance::Clearance;
use crate::identity::Pass;
use crate::shared::Shared;

type Reply<T> = Result<Response<T>, Status>;

pub struct FleetService(pub Arc<Shared>);

#[tonic::async_trait]
impl fleet_server::Fleet for FleetService {
    async fn get_overview(
        &self,
        request: Request<pb::GetOverviewRequest>,
    ) -> Reply<pb::GetOverviewResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(overview::get(&self.0, clearance, request).await?.into())
    }

    async fn get_upgrade_graph(
        &self,
        request: Request<pb::GetUpgradeGraphRequest>,
    ) -> Reply<pb::GetUpgradeGraphResponse> {
        Ok(graph::get(&self.0, request.into_inner()).await?.into())
    }

    async fn list_clusters(
        &self,
        request: Request<pb::ListClustersRequest>,
    ) -> Reply<pb::ListClustersResponse> {
        Ok(clusters::list(&self.0, request.into_inner()).await?.into())
    }

    async fn list_subscriptions(
        &self,
        request: Request<pb::ListSubscriptionsRequest>,
    ) -> Reply<pb::ListSubscriptionsResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(subscriptions::list(&self.0, clearance, request).await?.into())
    }

    async fn list_decisions(
        &self,
        request: Request<pb::ListDecisionsRequest>,
    ) -> Reply<pb::ListDecisionsResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(decisions::list(&self.0, clearance, request).await?.into())
    }

    async fn get_decision(
        &self,
        request: Request<pb::GetDecisionRequest>,
    ) -> Reply<pb::GetDecisionResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(decisions::get(&self.0, clearance, request).await?.into())
    }

    type WatchDecisionsStream = BoxStream<'static, Result<pb::WatchDecisionsResponse, Status>>;

    async fn watch_decisions(
        &self,
        request: Request<pb::WatchDecisionsRequest>,
    ) -> Reply<Self::WatchDecisionsStream> {
        let (pass, request) = Pass::take(request)?;
        Ok(decisions::watch(self.0.clone(), pass, request)?.into())
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> Reply<pb::ExplainResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(subscriptions::explain(&self.0, clearance, request).await?.into())
    }

    async fn apply_objects(
        &self,
        request: Request<pb::ApplyObjectsRequest>,
    ) -> Reply<pb::ApplyObjectsResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(objects::apply(&self.0, &pass.caller, request).await?.into())
    }

    async fn list_objects(
        &self,
        request: Request<pb::ListObjectsRequest>,
    ) -> Reply<pb::ListObjectsResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(objects::list(&self.0, clearance, request).await?.into())
    }

    async fn delete_objects(
        &self,
        request: Request<pb::DeleteObjectsRequest>,
    ) -> Reply<pb::DeleteObjectsResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(objects::delete(&self.0, &pass.caller, request).await?.into())
    }

    async fn preview(&self, request: Request<pb::PreviewRequest>) -> Reply<pb::PreviewResponse> {
        Ok(crate::preview::preview(&self.0, request.into_inner()).await?.into())
    }

    async fn list_rollouts(
        &self,
        request: Request<pb::ListRolloutsRequest>,
    ) -> Reply<pb::ListRolloutsResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(rollouts::list(&self.0, clearance, request).await?.into())
    }

    type WatchRolloutsStream = BoxStream<'static, Result<pb::WatchRolloutsResponse, Status>>;

    async fn watch_rollouts(
        &self,
        request: Request<pb::WatchRolloutsRequest>,
    ) -> Reply<Self::WatchRolloutsStream> {
        let (pass, request) = Pass::take(request)?;
        Ok(rollouts::watch(self.0.clone(), pass, request).await?.into())
    }

    async fn list_releases(
        &self,
        request: Request<pb::ListReleasesRequest>,
    ) -> Reply<pb::ListReleasesResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(rollouts::releases(&self.0, clearance, request).await?.into())
    }

    async fn list_rollout_clusters(
        &self,
        request: Request<pb::ListRolloutClustersRequest>,
    ) -> Reply<pb::ListRolloutClustersResponse> {
        let (clearance, request) = Clearance::take(request)?;
        Ok(rollouts::clusters(&self.0, clearance, request).await?.into())
    }

    async fn control_rollout(
        &self,
        request: Request<pb::ControlRolloutRequest>,
    ) -> Reply<pb::ControlRolloutResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(rollouts::control(&self.0, &pass.caller, request).await?.into())
    }

    async fn approve_plans(
        &self,
        request: Request<pb::ApprovePlansRequest>,
    ) -> Reply<pb::ApprovePlansResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(approvals::approve(&self.0, &pass.caller, request).await?.into())
    }

    async fn add_cluster(
        &self,
        request: Request<pb::AddClusterRequest>,
    ) -> Reply<pb::AddClusterResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(clusters::add(&self.0, &pass.caller, request).await?.into())
    }

    async fn label_cluster(
        &self,
        request: Request<pb::LabelClusterRequest>,
    ) -> Reply<pb::LabelClusterResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(clusters::label(&self.0, &pass.caller, request).await?.into())
    }

    async fn revoke_cluster(
        &self,
        request: Request<pb::RevokeClusterRequest>,
    ) -> Reply<pb::RevokeClusterResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(clusters::revoke(&self.0, &pass.caller, request).await?.into())
    }

    async fn remove_cluster(
        &self,
        request: Request<pb::RemoveClusterRequest>,
    ) -> Reply<pb::RemoveClusterResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(removal::remove(&self.0, &pass.caller, request).await?.into())
    }

    async fn add_user(&self, request: Request<pb::AddUserRequest>) -> Reply<pb::AddUserResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(users::add(&self.0, &pass.caller, request).await?.into())
    }

    async fn list_users(
        &self,
        request: Request<pb::ListUsersRequest>,
    ) -> Reply<pb::ListUsersResponse> {
        Ok(users::list(&self.0, request.into_inner()).await?.into())
    }

    async fn remove_user(
        &self,
        request: Request<pb::RemoveUserRequest>,
    ) -> Reply<pb::RemoveUserResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(users::remove(&self.0, &pass.caller, request).await?.into())
    }

    async fn list_audit_records(
        &self,
        request: Request<pb::ListAuditRecordsRequest>,
    ) -> Reply<pb::ListAuditRecordsResponse> {
        Ok(users::audit(&self.0, request.into_inner()).await?.into())
    }

    type BackupStream = BoxStream<'static, Result<pb::BackupResponse, Status>>;

    async fn backup(&self, request: Request<pb::BackupRequest>) -> Reply<Self::BackupStream> {
        let (pass, _) = Pass::take(request)?;
        Ok(backup::start(self.0.clone(), pass).await?.into())
    }

    async fn confirm_restore(
        &self,
        request: Request<pb::ConfirmRestoreRequest>,
    ) -> Reply<pb::ConfirmRestoreResponse> {
        let (pass, request) = Pass::take(request)?;
        Ok(crate::restore::confirm(&self.0, &pass.caller, request).await?.into())
    }
}

/// Whether a filter of a request lets a value through.
fn admits(filter: &str, value: &str) -> bool {
    filter.is_empty() || filter == value
}

/// Part of a name as a person has typed it. Its case and the spaces around it do not count.
struct Search(String);

impl Search {
    fn new(typed: &str) -> Self {
        Self(typed.trim().to_lowercase())
    }

    fn finds(&self, name: &str) -> bool {
        self.0.is_empty() || name.to_lowercase().contains(&self.0)
    }
}
