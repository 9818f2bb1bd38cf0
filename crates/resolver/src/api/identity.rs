//! The `Identity` service.

use std::sync::Arc;

use olmfleet_protocol::v1::{self as pb, identity_server};
use tonic::{Request, Response, Status};

use crate::auth::{AuthContext, Issuer, enrol, renew};

pub struct IdentityService(pub Arc<Issuer>);

#[tonic::async_trait]
impl identity_server::Identity for IdentityService {
    async fn enroll(
        &self,
        request: Request<pb::EnrollRequest>,
    ) -> Result<Response<pb::EnrollResponse>, Status> {
        let certificate = enrol(&self.0, request.into_inner()).await?;
        Ok(pb::EnrollResponse { certificate }.into())
    }

    async fn renew(
        &self,
        request: Request<pb::RenewRequest>,
    ) -> Result<Response<pb::RenewResponse>, Status> {
        let (auth, request) = AuthContext::take(request)?;
        Ok(pb::RenewResponse { certificate: renew(&self.0, &auth, request).await? }.into())
    }
}
