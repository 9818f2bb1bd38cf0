//! `clusterserviceversions.operators.coreos.com`: the spec.
//!
//! Almost nothing is required here, because published bundles leave out almost anything.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;

use crate::{CsvStatus, Icon, LabelSelector, Object, PolicyRule, StringMap, drop_nulls, schema};

resource! {
    /// One version of an operator: how to run it, and which APIs it owns and needs.
    ClusterServiceVersion("v1alpha1", "clusterserviceversions", NamespaceResourceScope) {
        spec: CsvSpec,
        status: CsvStatus,
    }
}

impl ClusterServiceVersion {
    /// Reads a manifest that has not been through the API server, and so may hold nulls.
    pub fn from_manifest(mut manifest: Value) -> Result<Self, serde_json::Error> {
        drop_nulls(&mut manifest);
        serde_json::from_value(manifest)
    }
}

open_enums! {
    /// A shape of the set of namespaces that an operator watches.
    InstallModeType {
        /// The namespace it runs in.
        OwnNamespace,
        /// One other namespace.
        SingleNamespace,
        /// Several namespaces.
        MultiNamespace,
        /// The whole cluster.
        AllNamespaces,
    }

    /// What a webhook is called for.
    WebhookType {
        /// To accept or refuse a request.
        Validating = "ValidatingAdmissionWebhook",
        /// To change a request.
        Mutating = "MutatingAdmissionWebhook",
        /// To convert custom resources between versions.
        Conversion = "ConversionWebhook",
    }
}

objects! {
    /// How to run an operator, and how to present it.
    CsvSpec {
        required {
            /// What to run.
            install: InstallStrategy,
        }
        optional {
            /// The operator's semantic version.
            version: String,
            /// Tells apart several packagings of one version.
            release: String,
            /// The ClusterServiceVersion in this namespace that this one upgrades.
            replaces: String,
            /// Versions that may be upgraded straight to this one.
            skips: Vec<String>,
            /// The oldest Kubernetes version that the operator runs on.
            min_kube_version: String,
            /// Which sets of namespaces the operator can watch.
            install_modes: Vec<InstallMode>,
            /// The CRDs that the operator owns and needs.
            #[serde(rename = "customresourcedefinitions")]
            crds: CrdDefinitions,
            /// The aggregated APIs that the operator owns and needs.
            #[serde(rename = "apiservicedefinitions")]
            api_services: ApiServiceDefinitions,
            /// The webhooks that the operator serves.
            #[serde(rename = "webhookdefinitions")]
            webhooks: Vec<WebhookDescription>,
            /// Built-in APIs that the operator needs.
            #[serde(rename = "nativeAPIs")]
            native_apis: Vec<GroupVersionKind>,
            /// The images that the operator uses, for mirroring.
            related_images: Vec<RelatedImage>,
            /// The name to show.
            display_name: String,
            /// What the operator does, in Markdown.
            description: String,
            /// Icons to show.
            icon: Vec<Icon>,
            /// Words to find the operator by.
            keywords: Vec<String>,
            /// How mature the operator is.
            maturity: String,
            /// Who publishes the operator.
            provider: Link,
            /// Who maintains the operator.
            maintainers: Vec<Maintainer>,
            /// Further reading.
            links: Vec<Link>,
            /// Labels for tools that organise operators.
            labels: StringMap,
            /// Annotations for tools that organise operators.
            annotations: StringMap,
            /// Selects the objects that belong to the operator, for user interfaces.
            #[schemars(with = "schema::LabelSelector")]
            selector: Option<LabelSelector>,
            /// Has no effect: custom resources are never deleted with their operator.
            cleanup: Object,
        }
    }

    /// What to run.
    InstallStrategy {
        required {
            /// The kind of strategy. The only one is deployment.
            strategy: String,
        }
        optional {
            /// The Deployments and their permissions.
            spec: StrategySpec,
        }
    }

    /// The Deployments of an operator and their permissions.
    StrategySpec {
        optional {
            /// The Deployments to create.
            deployments: Vec<StrategyDeployment>,
            /// Rights in the operator's namespace and in those it watches.
            permissions: Vec<Permission>,
            /// Rights in the whole cluster.
            cluster_permissions: Vec<Permission>,
        }
    }

    /// One Deployment of an operator.
    StrategyDeployment {
        required {
            /// Its name.
            name: String,
            /// An apps/v1 DeploymentSpec.
            spec: Object,
        }
        optional {
            /// Its labels.
            label: StringMap,
        }
    }

    /// The rights of one service account.
    Permission {
        optional {
            /// The account, in the operator's namespace.
            service_account_name: String,
            /// What it may do.
            #[schemars(with = "Vec<schema::PolicyRule>")]
            rules: Vec<PolicyRule>,
        }
    }

    /// Whether an operator can watch one shape of namespace set.
    InstallMode {
        required {
            /// OwnNamespace, SingleNamespace, MultiNamespace or AllNamespaces.
            #[serde(rename = "type")]
            type_: InstallModeType,
            /// Whether it can.
            supported: bool,
        }
    }

    /// The CRDs that an operator owns and needs.
    CrdDefinitions {
        optional {
            /// Those it reconciles.
            owned: Vec<ApiDescription>,
            /// Those that another operator must provide.
            required: Vec<ApiDescription>,
        }
    }

    /// The aggregated APIs that an operator owns and needs.
    ApiServiceDefinitions {
        optional {
            /// Those it serves.
            owned: Vec<ApiDescription>,
            /// Those that something else must serve.
            required: Vec<ApiDescription>,
        }
    }

    /// One version of one kind, from a CRD or an aggregated API.
    ApiDescription {
        optional {
            /// A CRD's full name, or the plural of an aggregated API's kind.
            name: String,
            /// The API group. Aggregated APIs only.
            group: String,
            /// The API version.
            version: String,
            /// The kind.
            kind: String,
            /// The Deployment that serves it. Aggregated APIs only.
            deployment_name: String,
            /// The port it is served on, 443 by default. Aggregated APIs only.
            container_port: i32,
            /// The name to show.
            display_name: String,
            /// What the kind is for.
            description: String,
            /// The kinds that the operator creates for one of these.
            resources: Vec<Object>,
            /// How to show fields of the spec.
            spec_descriptors: Vec<Object>,
            /// How to show fields of the status.
            status_descriptors: Vec<Object>,
            /// Actions to offer.
            action_descriptors: Vec<Object>,
        }
    }

    /// One admission or conversion webhook.
    WebhookDescription {
        required {
            /// ValidatingAdmissionWebhook, MutatingAdmissionWebhook or ConversionWebhook.
            #[serde(rename = "type")]
            #[schemars(extend("enum" = ["ValidatingAdmissionWebhook", "MutatingAdmissionWebhook", "ConversionWebhook"]))]
            type_: WebhookType,
        }
        optional {
            /// The webhook's name, and the start of its configuration's name.
            generate_name: String,
            /// The Deployment that serves it.
            deployment_name: String,
            /// The port of its Service.
            #[schemars(range(min = 1, max = 65535), extend("default" = 443))]
            container_port: i32,
            /// The port of its pods, by default the same.
            #[schemars(with = "schema::IntOrString")]
            target_port: Option<IntOrString>,
            /// The URL path it is served at.
            webhook_path: Option<String>,
            /// The review versions it understands, preferred first.
            admission_review_versions: Vec<String>,
            /// The requests it is called for.
            rules: Vec<WebhookRule>,
            /// Limits it to objects with matching labels.
            #[schemars(with = "schema::LabelSelector")]
            object_selector: Option<LabelSelector>,
            /// Fail or Ignore: what happens to a request when the call fails.
            failure_policy: String,
            /// Exact or Equivalent: how rules match other versions of a resource.
            match_policy: String,
            /// Never or IfNeeded: whether it is called again after another mutation.
            reinvocation_policy: String,
            /// None or NoneOnDryRun.
            side_effects: String,
            /// How long a call may take.
            timeout_seconds: Option<i32>,
            /// The owned CRDs that it converts.
            #[serde(rename = "conversionCRDs")]
            conversion_crds: Vec<String>,
        }
    }

    /// Requests that a webhook is called for.
    WebhookRule {
        optional {
            /// Their API groups.
            api_groups: Vec<String>,
            /// Their API versions.
            api_versions: Vec<String>,
            /// Their operations.
            operations: Vec<String>,
            /// Their resources.
            resources: Vec<String>,
            /// Cluster, Namespaced or *.
            scope: String,
        }
    }

    /// Names a kind.
    GroupVersionKind {
        optional {
            /// Its API group, empty for the core group.
            group: String,
            /// Its API version.
            version: String,
            /// The kind.
            kind: String,
        }
    }

    /// An image that an operator uses.
    RelatedImage {
        optional {
            /// What the operator calls it.
            name: String,
            /// The image reference.
            image: String,
        }
    }

    /// A named web address.
    Link {
        optional {
            /// The name.
            name: String,
            /// The address.
            url: String,
        }
    }

    /// Someone to contact about an operator.
    Maintainer {
        optional {
            /// Their name.
            name: String,
            /// Their email address.
            email: String,
        }
    }
}
