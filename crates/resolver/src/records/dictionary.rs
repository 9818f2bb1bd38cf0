//! The words that records share. This text is part of the stored format: never change it.

use olmfleet_store::Dictionary;

pub static DICTIONARY: Dictionary = Dictionary::new(concat!(
    "CatalogSourcesUnhealthy UnhealthyCatalogSourceFound targeted catalogsource unhealthy since ",
    "ResolutionFailed ConstraintsNotSatisfiable constraints not satisfiable: no operators found ",
    "InstallPlanFailed RequirementsNotMet InstallCheckFailed ImagePullBackOff OOMKilled ",
    "PackageDeprecated ChannelDeprecated BundleDeprecated NoUpgradePath UpgradeFailed ",
    "OperatorFailed is Failed (ComponentUnhealthy): CrashLoopBackOff ",
    "OperatorPending is Installing (InstallWaiting): waiting for deployment to become ready ",
    "the replaced clusterserviceversion has yet to go is being applied Replacing BeingReplaced ",
    "olmfleet.io/fleet-revision community-operators operatorhubio-catalog openshift-marketplace/ ",
    "UpgradeHeld VersionPinned is pinned to is available; change or remove olmfleet.io/version to ",
    "upgrade required by subscription the head of channel alpha beta stable ",
    "InstallPlanPending RequiresApproval installplan install- waits for approval: kubectl -n ",
    " patch installplans.operators.coreos.com install- --type merge -p ",
    "'{\"spec\":{\"approved\":true}}' UpgradePending AtLatestKnown -operator.v ",
    "Succeeded olm/community sha256:",
));
