//! The three shapes that the API is made of: objects, open enums and resources.

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Structs with public camelCase fields, all of which may be absent when read. `required` fields
/// are always written and the CRD demands them; `optional` ones are left out when empty.
macro_rules! objects {
    ($(
        $(#[$meta:meta])*
        $name:ident {
            $(required { $($(#[$rmeta:meta])* $rfield:ident: $rtype:ty,)* })?
            $(optional { $($(#[$ometa:meta])* $ofield:ident: $otype:ty,)* })?
        }
    )*) => {$(
        #[derive(Clone, Debug, Default, PartialEq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name {
            $($($(#[$rmeta])* pub $rfield: $rtype,)*)?
            $($(
                $(#[$ometa])*
                #[serde(skip_serializing_if = "crate::macros::is_default")]
                pub $ofield: $otype,
            )*)?
        }
    )*};
}

/// String enums that keep unknown values in `Other`. A variant is spelled as its name unless it
/// is given a text, and the first is the default.
macro_rules! open_enums {
    (@text $variant:ident) => { stringify!($variant) };
    (@text $variant:ident $text:literal) => { $text };
    (@first $first:ident $($rest:ident)*) => { Self::$first };
    ($(
        $(#[$meta:meta])*
        $name:ident { $($(#[$vmeta:meta])* $variant:ident $(= $text:literal)?,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum $name {
            $($(#[$vmeta])* $variant,)*
            /// A value that this version does not know.
            Other(String),
        }

        impl $name {
            /// The value as the API spells it.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => open_enums!(@text $variant $($text)?),)*
                    Self::Other(text) => text,
                }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                open_enums!(@first $($variant)*)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                match text {
                    $(open_enums!(@text $variant $($text)?) => Self::$variant,)*
                    other => Self::Other(other.to_owned()),
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.as_str().to_owned()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }
    )*};
}

/// A top-level kind, usable with `kube::Api`.
macro_rules! resource {
    (
        $(#[$meta:meta])*
        $kind:ident($version:literal, $plural:literal, $scope:ident) {
            spec: $spec:ty,
            status: $status:ty,
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default)]
        pub struct $kind {
            /// Standard object metadata.
            #[schemars(skip)]
            pub metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta,
            /// What is asked for.
            #[serde(skip_serializing_if = "crate::macros::is_default")]
            pub spec: $spec,
            /// What was last observed.
            #[serde(skip_serializing_if = "crate::macros::is_default")]
            pub status: $status,
        }

        impl serde::Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use k8s_openapi::Resource;
                use serde::ser::SerializeMap;

                let mut map = serializer.serialize_map(None)?;
                map.serialize_entry("apiVersion", Self::API_VERSION)?;
                map.serialize_entry("kind", Self::KIND)?;
                map.serialize_entry("metadata", &self.metadata)?;
                map.serialize_entry("spec", &self.spec)?;
                if !crate::macros::is_default(&self.status) {
                    map.serialize_entry("status", &self.status)?;
                }
                map.end()
            }
        }

        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &'static str = concat!("operators.coreos.com/", $version);
            const GROUP: &'static str = crate::GROUP;
            const KIND: &'static str = stringify!($kind);
            const VERSION: &'static str = $version;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }
    };
}
