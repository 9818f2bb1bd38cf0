//! Decisions, to and from the wire.

use olmfleet_model::{
    CatalogHealth, Condition, CopyOperation, Decision, NewPlan, ObjectRef, PlanRef, PlannedBundle,
    SubscriptionStatus,
};

use crate::fields::{each, optional_digest, text, try_each, unless_empty};
use crate::{Malformed, v1};

impl From<&Decision> for v1::NamespaceOrders {
    fn from(decision: &Decision) -> Self {
        Self {
            subscriptions: each(&decision.subscriptions),
            plans: each(&decision.plans),
            withdrawn_plans: each(&decision.withdrawn_plans),
            copies: each(&decision.copies),
            cluster_apis: each(&decision.cluster_apis),
        }
    }
}

impl TryFrom<v1::NamespaceOrders> for Decision {
    type Error = Malformed;

    fn try_from(orders: v1::NamespaceOrders) -> Result<Self, Malformed> {
        Ok(Self {
            subscriptions: each(orders.subscriptions),
            plans: try_each(orders.plans)?,
            withdrawn_plans: each(orders.withdrawn_plans),
            copies: try_each(orders.copies)?,
            cluster_apis: each(orders.cluster_apis),
            needed_by: <_>::default(),
        })
    }
}

impl From<&ObjectRef> for v1::ObjectRef {
    fn from(object: &ObjectRef) -> Self {
        Self { name: object.name.clone(), uid: object.uid.clone() }
    }
}

impl From<v1::ObjectRef> for ObjectRef {
    fn from(object: v1::ObjectRef) -> Self {
        Self { name: object.name, uid: object.uid }
    }
}

impl From<&SubscriptionStatus> for v1::SubscriptionStatus {
    fn from(status: &SubscriptionStatus) -> Self {
        let plan = status.plan.clone().unwrap_or_default();
        let health = status.catalog_health.iter().map(|health| v1::CatalogHealth {
            catalog: Some((&health.catalog).into()),
            healthy: health.healthy,
        });
        Self {
            name: status.name.clone(),
            uid: status.uid.clone(),
            package: status.package.to_string(),
            state: text(&status.state),
            current_csv: text(&status.current_csv),
            installed_csv: text(&status.installed_csv),
            plan: plan.name,
            plan_generation: plan.generation,
            catalog_health: health.collect(),
            conditions: each(&status.conditions),
        }
    }
}

impl From<v1::SubscriptionStatus> for SubscriptionStatus {
    fn from(status: v1::SubscriptionStatus) -> Self {
        let generation = status.plan_generation;
        let health = status.catalog_health.into_iter().map(|health| CatalogHealth {
            catalog: health.catalog.unwrap_or_default().into(),
            healthy: health.healthy,
        });
        Self {
            name: status.name,
            uid: status.uid,
            package: status.package.as_str().into(),
            state: unless_empty(&status.state),
            current_csv: unless_empty(&status.current_csv),
            installed_csv: unless_empty(&status.installed_csv),
            plan: unless_empty(&status.plan).map(|name| PlanRef { name, generation }),
            catalog_health: health.collect(),
            conditions: each(status.conditions),
        }
    }
}

impl From<&Condition> for v1::Condition {
    fn from(condition: &Condition) -> Self {
        let Condition { kind, holds, reason, message } = condition.clone();
        Self { r#type: kind, holds, reason, message }
    }
}

impl From<v1::Condition> for Condition {
    fn from(v1::Condition { r#type: kind, holds, reason, message }: v1::Condition) -> Self {
        Self { kind, holds, reason, message }
    }
}

impl From<&NewPlan> for v1::NewPlan {
    fn from(plan: &NewPlan) -> Self {
        Self {
            name: plan.name.clone(),
            generation: plan.generation,
            manual: plan.manual,
            approved: plan.approved,
            bundles: each(&plan.bundles),
            owners: each(&plan.owners),
        }
    }
}

impl TryFrom<v1::NewPlan> for NewPlan {
    type Error = Malformed;

    fn try_from(plan: v1::NewPlan) -> Result<Self, Malformed> {
        let v1::NewPlan { name, generation, manual, approved, bundles, owners } = plan;
        let (bundles, owners) = (try_each(bundles)?, each(owners));
        Ok(Self { name, generation, manual, approved, bundles, owners })
    }
}

impl From<&PlannedBundle> for v1::PlannedBundle {
    fn from(bundle: &PlannedBundle) -> Self {
        Self {
            name: bundle.name.to_string(),
            package: bundle.package.to_string(),
            channel: bundle.channel.to_string(),
            version: bundle.version.clone(),
            catalog: Some((&bundle.catalog).into()),
            catalog_digest: bundle.catalog_digest.to_string(),
            content: text(&bundle.content),
            image: bundle.image.clone(),
            properties: bundle.properties.clone(),
            replaces: text(&bundle.replaces),
            generated_subscription: text(&bundle.generated_subscription),
            why: bundle.why.clone(),
            removes: bundle.removes.iter().map(ToString::to_string).collect(),
        }
    }
}

impl TryFrom<v1::PlannedBundle> for PlannedBundle {
    type Error = Malformed;

    fn try_from(bundle: v1::PlannedBundle) -> Result<Self, Malformed> {
        Ok(Self {
            name: bundle.name.as_str().into(),
            package: bundle.package.as_str().into(),
            channel: bundle.channel.as_str().into(),
            version: bundle.version,
            catalog: bundle.catalog.unwrap_or_default().into(),
            catalog_digest: bundle.catalog_digest.parse()?,
            content: optional_digest(&bundle.content)?,
            image: bundle.image,
            properties: bundle.properties,
            replaces: unless_empty(&bundle.replaces),
            generated_subscription: unless_empty(&bundle.generated_subscription),
            why: bundle.why,
            removes: each(bundle.removes.iter().map(String::as_str)),
        })
    }
}

impl From<&CopyOperation> for v1::CopyOperation {
    fn from(copy: &CopyOperation) -> Self {
        Self {
            source: Some((&copy.source).into()),
            targets: Some((&copy.targets).into()),
            content_hash: copy.content_hash.clone(),
        }
    }
}

impl TryFrom<v1::CopyOperation> for CopyOperation {
    type Error = Malformed;

    fn try_from(copy: v1::CopyOperation) -> Result<Self, Malformed> {
        Ok(Self {
            source: copy.source.ok_or(Malformed::Missing("CopyOperation.source"))?.into(),
            targets: copy.targets.ok_or(Malformed::Missing("CopyOperation.targets"))?.into(),
            content_hash: copy.content_hash,
        })
    }
}
