//! Names of objects, and their addresses in the API.

use std::fmt::{self, Write};

use k8s_openapi::Resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::ApiError;

/// Names an object of a known kind. The namespace of a cluster-scoped one is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Unique among the objects of its kind in the namespace.
    pub name: String,
}

impl Key {
    /// With an empty `namespace`, the key of a cluster-scoped object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The key of the object that has this metadata.
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// The address of a collection, an object or a subresource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    api_version: String,
    plural: String,
    namespace: String,
    name: Option<String>,
    subresource: Option<&'static str>,
    query: Vec<(&'static str, String)>,
}

impl Path {
    /// All objects of a kind. With an empty `plural`, the discovery document of `api_version`.
    pub fn new(api_version: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            plural: plural.to_owned(),
            namespace: String::new(),
            name: None,
            subresource: None,
            query: Vec::new(),
        }
    }

    /// All objects of the kind `K`.
    pub fn all<K: Resource>() -> Self {
        Self::new(K::API_VERSION, K::URL_PATH_SEGMENT)
    }

    /// One object of the kind `K`.
    pub fn of<K: Resource>(key: &Key) -> Self {
        Self::all::<K>().within(&key.namespace).named(&key.name)
    }

    /// Narrows to a namespace, unless it is empty.
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Narrows a collection to one object.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Such as `status`.
    pub fn subresource(self, subresource: &'static str) -> Self {
        Self { subresource: Some(subresource), ..self }
    }

    pub(crate) fn param(mut self, name: &'static str, value: &str) -> Self {
        self.query.push((name, value.to_owned()));
        self
    }

    /// Narrows a collection to the objects of one name.
    pub fn only(self, name: &str) -> Self {
        self.param("fieldSelector", &by_name(name))
    }

    /// Narrows a collection by a label selector, which the caller has checked.
    pub fn labelled(self, selector: &str) -> Self {
        self.param("labelSelector", selector)
    }

    /// Asks for the first so many objects of a collection.
    pub fn limit(self, objects: usize) -> Self {
        self.param("limit", &objects.to_string())
    }

    /// Has a write checked, but not made.
    pub fn dry_run(self) -> Self {
        self.param("dryRun", "All")
    }

    /// The collection that holds the object.
    pub fn collection(&self) -> Self {
        Self { name: None, subresource: None, ..self.clone() }
    }

    pub(crate) fn key(&self) -> Option<Key> {
        Some(Key::new(&self.namespace, self.name.as_ref()?))
    }

    pub(crate) fn is_page(&self) -> bool {
        self.query.iter().any(|(name, _)| *name == "limit")
    }

    /// Whether [`Self::only`] has left room for an object of that name.
    pub(crate) fn selects(&self, name: &str) -> bool {
        let mut selectors = self.query.iter().filter(|(param, _)| *param == "fieldSelector");
        selectors.all(|(_, selector)| *selector == by_name(name))
    }

    /// Whether a write here changes an object of the collection `other`, and is answered with it.
    pub(crate) fn writes_to(&self, other: &Self) -> bool {
        (&self.api_version, &self.plural) == (&other.api_version, &other.plural)
            && (other.namespace.is_empty() || other.namespace == self.namespace)
            && matches!(self.subresource, None | Some("status"))
            && self.query.iter().all(|(name, _)| *name != "dryRun")
    }

    /// Not built by kube-core, which leaves a `?` in a name unescaped.
    pub(crate) fn url(&self) -> Result<String, ApiError> {
        let mut url = if self.api_version.contains('/') { "/apis" } else { "/api" }.to_owned();
        let namespace = (!self.namespace.is_empty()).then_some(["namespaces", &self.namespace]);
        let segments = (self.api_version.splitn(2, '/'))
            .chain(namespace.into_iter().flatten())
            .chain(Some(self.plural.as_str()).filter(|plural| !plural.is_empty()))
            .chain(self.name.as_deref())
            .chain(self.subresource);
        for segment in segments {
            push_segment(&mut url, segment)?;
        }
        if !self.query.is_empty() {
            let mut query = form_urlencoded::Serializer::new(String::new());
            url = format!("{url}?{}", query.extend_pairs(&self.query).finish());
        }
        Ok(url)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)?;
        if let Some((group, _)) = self.api_version.split_once('/') {
            write!(f, ".{group}")?;
        }
        self.key().map_or(Ok(()), |key| write!(f, " {key}"))
    }
}

/// A field selector for one name, with the characters escaped that would end its value.
fn by_name(name: &str) -> String {
    let escaped = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    format!("metadata.name={escaped}")
}

/// Names come from users, and must not be able to address anything but the object they name.
fn push_segment(url: &mut String, segment: &str) -> Result<(), ApiError> {
    if matches!(segment, "" | "." | "..") || segment.contains('/') {
        return Err(ApiError::Invalid(format!("{segment:?} is not a valid name")));
    }
    url.push('/');
    for byte in segment.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._:".contains(&byte) {
            url.push(byte.into());
        } else {
            let _ = write!(url, "%{byte:02X}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_addresses_one_object_or_nothing() {
        let url = |name| Path::new("v1", "secrets").within("a").named(name).url();
        assert_eq!(url("x?y").unwrap(), "/api/v1/namespaces/a/secrets/x%3Fy");
        for name in ["", "..", "x/status"] {
            assert!(matches!(url(name), Err(ApiError::Invalid(_))), "{name}");
        }
        assert_eq!(by_name(r"a,metadata.name!=b\"), r"metadata.name=a\,metadata.name!\=b\\");
    }
}
