//! The annotation that keeps a Subscription within a version or a range.

use olmfleet_model::{InvalidRange, SubscriptionView, VersionRange, annotations};

pub(crate) fn of(subscription: &SubscriptionView) -> Result<Option<VersionRange>, InvalidRange> {
    subscription.annotations.get(annotations::VERSION).map(|text| text.trim().parse()).transpose()
}
