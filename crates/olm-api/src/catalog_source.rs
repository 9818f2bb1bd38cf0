//! `catalogsources.operators.coreos.com`.

use crate::{Condition, Icon, Object, Time, schema};

resource! {
    /// A catalog of operators that Subscriptions can install from.
    CatalogSource("v1alpha1", "catalogsources", NamespaceResourceScope) {
        spec: CatalogSourceSpec,
        status: CatalogSourceStatus,
    }
}

open_enums! {
    /// How a catalog is read.
    SourceType {
        /// From an image, or from a registry server's address.
        Grpc = "grpc",
        /// From a ConfigMap.
        ConfigMap = "configmap",
        /// The old name of `configmap`.
        Internal = "internal",
    }
}

objects! {
    /// Where a catalog is and how to present it.
    CatalogSourceSpec {
        required {
            /// How the catalog is read: grpc or configmap.
            source_type: SourceType,
        }
        optional {
            /// The catalog image, for the type grpc. Wins over address.
            image: String,
            /// The host and port of a registry server, for the type grpc.
            address: String,
            /// The ConfigMap that holds the catalog, for the type configmap.
            config_map: String,
            /// Catalogs with a higher priority are preferred for dependencies.
            priority: i64,
            /// Pull secrets in this namespace, for the catalog and its bundles.
            secrets: Vec<String>,
            /// How new content is discovered.
            update_strategy: Option<UpdateStrategy>,
            /// Settings for a catalog pod. None is started: only extractContent is read.
            grpc_pod_config: Object,
            /// The name to show.
            display_name: String,
            /// What the catalog offers.
            description: String,
            /// Who publishes it.
            publisher: String,
            /// The icon to show.
            icon: Option<Icon>,
        }
    }

    /// How new catalog content is discovered.
    UpdateStrategy {
        optional {
            /// Ask the registry at intervals whether the image has changed.
            registry_poll: Option<RegistryPoll>,
        }
    }

    /// Polling of an image tag.
    RegistryPoll {
        optional {
            /// The time between polls, such as 10m or 1h30m.
            interval: String,
        }
    }

    /// The state of a catalog.
    CatalogSourceStatus {
        optional {
            /// Why the catalog is unusable, as one CamelCase word.
            reason: String,
            /// Why the catalog is unusable, for people.
            message: String,
            /// Whether the catalog can be read.
            connection_state: Option<ConnectionState>,
            /// The ConfigMap that was last read.
            config_map_reference: Option<ConfigMapReference>,
            /// When the image was last polled.
            #[schemars(with = "schema::Time")]
            latest_image_registry_poll: Option<Time>,
            /// The Service of a catalog pod, where there is one.
            registry_service: Object,
            /// Further aspects of the state.
            #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
            conditions: Vec<Condition>,
        }
    }

    /// Whether a catalog can be read.
    ConnectionState {
        required {
            /// A gRPC connection state, such as READY, CONNECTING or TRANSIENT_FAILURE.
            last_observed_state: String,
        }
        optional {
            /// Where the catalog is read from.
            address: String,
            /// When the state last changed.
            #[schemars(with = "schema::Time")]
            last_connect: Option<Time>,
        }
    }

    /// One revision of a ConfigMap.
    ConfigMapReference {
        required {
            /// Its name.
            name: String,
            /// Its namespace.
            namespace: String,
        }
        optional {
            /// Its UID.
            uid: String,
            /// The revision.
            resource_version: String,
            /// When it was read.
            #[schemars(with = "schema::Time")]
            last_update_time: Option<Time>,
        }
    }
}
