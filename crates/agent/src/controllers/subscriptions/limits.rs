//! What is reported to the resolver at most. Past a limit only the Subscription or the namespace
//! at fault is held back, where the resolver could only end the whole cluster's stream.

use std::collections::HashMap;

use olm_api::Subscription;
use olmfleet_model::NamespaceView;
use olmfleet_protocol::{MAX_MESSAGE_BYTES, MAX_NAMESPACES, MAX_OBJECTS, MAX_VIEW_BYTES, v1};
use parking_lot::Mutex;
use prost::Message;

use super::observe::OUR_ANNOTATIONS;

const LONGEST_NAME: usize = 512;
const ANNOTATION_BYTES: usize = 16 << 10;
/// Half a message, which leaves room for removals and for the decision.
const NAMESPACE: Size = Size { bytes: MAX_MESSAGE_BYTES / 2, objects: 5000, namespaces: 1 };
/// A namespace up to this size may use the part of the cluster's limits that larger ones may not.
const SMALL_NAMESPACE: Size = Size { bytes: 64 << 10, objects: 50, namespaces: 1 };
const CLUSTER: Size =
    Size { bytes: MAX_VIEW_BYTES as usize, objects: MAX_OBJECTS, namespaces: MAX_NAMESPACES };

/// Why a Subscription or a namespace is not reported.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TooLarge {
    #[error("{field} has {length} bytes, and the limit is {LONGEST_NAME}: correct it")]
    Field { field: &'static str, length: usize },
    #[error(
        "its annotations under {OUR_ANNOTATIONS} are past the limit of {} KiB: shorten them",
        ANNOTATION_BYTES >> 10
    )]
    Annotations,
    #[error(
        "the operator objects of this namespace are past the limit of {} MiB or {} objects: move \
         some to another namespace",
        NAMESPACE.bytes >> 20,
        NAMESPACE.objects
    )]
    Namespace,
    #[error(
        "the operator objects of this namespace would take the cluster past what it may report: \
         remove some, here or elsewhere"
    )]
    Cluster,
}

pub fn check_subscription(
    Subscription { metadata, spec, .. }: &Subscription,
) -> Result<(), TooLarge> {
    for (field, length) in [
        ("spec.name", spec.name.len()),
        ("spec.channel", spec.channel.len()),
        ("spec.source", spec.source.len()),
        ("spec.sourceNamespace", spec.source_namespace.len()),
        ("spec.startingCSV", spec.starting_csv.len()),
    ] {
        if length > LONGEST_NAME {
            return Err(TooLarge::Field { field, length });
        }
    }
    let all = metadata.annotations.iter().flatten();
    let ours = all.filter(|(key, _)| key.starts_with(OUR_ANNOTATIONS));
    let bytes: usize = ours.map(|(key, value)| key.len() + value.len()).sum();
    if bytes > ANNOTATION_BYTES { Err(TooLarge::Annotations) } else { Ok(()) }
}

#[derive(Clone, Copy, Default)]
struct Size {
    bytes: usize,
    objects: usize,
    namespaces: usize,
}

impl Size {
    fn of(view: &NamespaceView) -> Self {
        if view.is_empty() {
            return Self::default();
        }
        let bytes = v1::NamespaceView::from(view).encoded_len();
        Self { bytes, objects: view.object_count(), namespaces: 1 }
    }

    fn is_within(self, limit: Self) -> bool {
        self.bytes <= limit.bytes
            && self.objects <= limit.objects
            && self.namespaces <= limit.namespaces
    }

    fn percent(self, percent: usize) -> Self {
        let [bytes, objects, namespaces] =
            [self.bytes, self.objects, self.namespaces].map(|whole| whole * percent / 100);
        Self { bytes, objects, namespaces }
    }

    fn replacing(self, old: Self, new: Self) -> Self {
        Self {
            bytes: self.bytes - old.bytes + new.bytes,
            objects: self.objects - old.objects + new.objects,
            namespaces: self.namespaces - old.namespaces + new.namespaces,
        }
    }
}

/// The size of what is reported: in all, and by namespace.
#[derive(Default)]
pub struct Reported(Mutex<(Size, HashMap<String, Size>)>);

impl Reported {
    /// Counts `view` in place of the namespace's last one, unless there is no room for it.
    pub fn admit(&self, namespace: &str, view: &NamespaceView) -> Result<(), TooLarge> {
        let new = Size::of(view);
        if !new.is_within(NAMESPACE) {
            return Err(TooLarge::Namespace);
        }
        let (total, sizes) = &mut *self.0.lock();
        let old = sizes.get(namespace).copied().unwrap_or_default();
        // The resolver counts a little more, and hears of changes in another order.
        let limit = match new.is_within(SMALL_NAMESPACE) {
            true => CLUSTER.percent(95),
            false => Size { namespaces: CLUSTER.percent(95).namespaces, ..CLUSTER.percent(75) },
        };
        let after = total.replacing(old, new);
        if !after.is_within(limit) && !new.is_within(old) {
            return Err(TooLarge::Cluster);
        }
        *total = after;
        match view.is_empty() {
            true => sizes.remove(namespace),
            false => sizes.insert(namespace.to_owned(), new),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(objects: usize) -> NamespaceView {
        let groups = (0..objects).map(|n| (n.to_string(), Default::default())).collect();
        NamespaceView { groups, ..NamespaceView::default() }
    }

    #[test]
    fn large_namespaces_leave_room_for_small_ones() {
        let (reported, large) = (Reported::default(), view(5000));
        assert_eq!(reported.admit("0", &view(5001)), Err(TooLarge::Namespace));
        let admitted = (0..10).filter(|n| reported.admit(&n.to_string(), &large).is_ok());
        assert_eq!(admitted.count(), 7);
        assert_eq!(reported.admit("7", &large), Err(TooLarge::Cluster));
        assert_eq!(reported.admit("small", &view(5)), Ok(()));
        assert_eq!(reported.admit("0", &view(0)), Ok(()));
        assert_eq!(reported.admit("7", &large), Ok(()));
    }
}
