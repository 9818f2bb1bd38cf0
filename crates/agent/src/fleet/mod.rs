//! What the fleet's admins want of this cluster: Subscriptions to keep up, and plans to approve.

mod assignment;

use std::{collections::HashMap, sync::Arc};

pub use assignment::MANAGED_FOR;
use olm_api::InstallPlan;
use olmfleet_protocol::v1::{Assignment, AssignmentResult, PlanApproval};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    cluster::{ApiError, Key, Optional, Path},
    context::Context,
    queue::Queue,
};

/// The last result sent for each assignment, since the directives last arrived.
type Reported = Mutex<HashMap<String, AssignmentResult>>;

pub async fn run(ctx: Arc<Context>) {
    // By namespace, so that two assignments never both create its OperatorGroup.
    let queue = Queue::new("fleet");
    let (subscriptions, groups, plans) = (queue.clone(), queue.clone(), queue.clone());
    ctx.subscriptions.subscribe(move |key, _, _| subscriptions.add(key.namespace.clone()));
    ctx.groups.subscribe(move |key, _, _| groups.add(key.namespace.clone()));
    // An approval can arrive before the plan that it is for.
    ctx.plans.subscribe(move |key, _, _| plans.add(key.namespace.clone()));

    let reported = Reported::default();
    let follow = async {
        let mut directives = ctx.link.directives();
        loop {
            reported.lock().clear();
            let now = directives.borrow_and_update().clone();
            now.assignments.into_iter().for_each(|it| queue.add(it.namespace));
            now.approvals.into_iter().for_each(|it| queue.add(it.namespace));
            if directives.changed().await.is_err() {
                return;
            }
        }
    };
    tokio::join!(follow, queue.run(4, |namespace| reconcile(&ctx, &reported, namespace)));
}

async fn reconcile(ctx: &Context, reported: &Reported, namespace: String) -> Result<(), ApiError> {
    let directives = ctx.link.directives().borrow().clone();
    let mut outcomes = Vec::new();
    for assignment in directives.assignments.iter().filter(|it| it.namespace == namespace) {
        outcomes.push(keep_up(ctx, reported, assignment).await);
    }
    for approval in directives.approvals.iter().filter(|it| it.namespace == namespace) {
        outcomes.push(approve(ctx, approval).await);
    }
    outcomes.into_iter().collect()
}

async fn keep_up(
    ctx: &Context,
    reported: &Reported,
    assignment: &Assignment,
) -> Result<(), ApiError> {
    let outcome = assignment::reconcile(ctx, assignment).await;
    let error = match &outcome {
        Ok(assignment::State::InPlace) => String::new(),
        Ok(assignment::State::Refused(why))
        | Err(ApiError::Forbidden(why) | ApiError::Invalid(why)) => why.clone(),
        Ok(assignment::State::Leaving) | Err(_) => return outcome.map(drop),
    };
    let (name, revision) = (assignment.name.clone(), assignment.revision.clone());
    let result = AssignmentResult { name: name.clone(), revision, error, ..<_>::default() };
    if reported.lock().insert(name, result.clone()).as_ref() != Some(&result) {
        ctx.link.report_assignment(result);
    }
    outcome.map(drop)
}

async fn approve(ctx: &Context, approval: &PlanApproval) -> Result<(), ApiError> {
    let key = Key::new(&approval.namespace, &approval.name);
    let Some(plan) = ctx.plans.get(&key).filter(|plan| !plan.spec.approved) else { return Ok(()) };
    let patch = json!({"metadata": {"uid": plan.metadata.uid}, "spec": {"approved": true}});
    ctx.api.patch(&Path::of::<InstallPlan>(&key), &patch).await.optional().map(drop)
}
