//! Which objects a cache follows, and how they are listed.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::meta::Header;
use crate::{Api, ApiError, Path};

/// How many objects' metadata one request reads in the search for a sparse source.
const SEARCH_PAGE: usize = 100;

/// Which objects of a collection to follow.
#[derive(Clone, Copy, Debug)]
pub enum Filter {
    /// Every object.
    All,
    /// Those that have the label, with any value.
    WithLabel(&'static str),
    /// Those that lack it.
    WithoutLabel(&'static str),
}

impl Filter {
    pub(crate) fn admits(self, object: &[u8]) -> bool {
        #[derive(Deserialize)]
        struct Labelled {
            metadata: Labels,
        }
        #[derive(Deserialize)]
        struct Labels {
            #[serde(default)]
            labels: BTreeMap<String, serde::de::IgnoredAny>,
        }
        let has = |label| {
            serde_json::from_slice(object)
                .is_ok_and(|object: Labelled| object.metadata.labels.contains_key(label))
        };
        match self {
            Self::All => true,
            Self::WithLabel(label) => has(label),
            Self::WithoutLabel(label) => !has(label),
        }
    }
}

/// What a cache follows.
#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) path: Path,
    pub(crate) filter: Filter,
    pub(crate) metadata_only: bool,
    pub(crate) is_advisory: bool,
    is_sparse: bool,
    page_size: usize,
}

impl Source {
    /// All objects of the collection at `path`.
    pub fn new(path: Path) -> Self {
        Self {
            path,
            filter: Filter::All,
            metadata_only: false,
            is_advisory: false,
            is_sparse: false,
            page_size: 100,
        }
    }

    /// All objects of the kind `K`.
    pub fn all<K: k8s_openapi::Resource>() -> Self {
        Self::new(Path::all::<K>())
    }

    /// Narrows by label.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Asks the server for nothing but metadata.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// For a cache that only wakes a controller, so that its failures hold back no write.
    pub fn advisory(self) -> Self {
        Self { is_advisory: true, ..self }
    }

    /// For a filter that passes a few among very many objects.
    pub fn sparse(self) -> Self {
        Self { is_sparse: true, ..self }
    }

    /// Lists in small pages, to bound memory when objects can be large.
    pub fn large(self) -> Self {
        self.page_size(8)
    }

    /// How many objects one request lists.
    pub fn page_size(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    /// Shows `visit` each object, and returns the revision.
    pub(crate) async fn list(
        &self,
        api: &Api,
        visit: &mut (dyn FnMut(&str) + Send),
    ) -> Result<String, ApiError> {
        if !self.is_sparse {
            return api.for_each(&self.selected(), self.page_size, visit).await;
        }
        // To fill one page of a selection the server may read the whole collection, and time out.
        // Its cache would be quick, but may be stale. So search in pages that have no selector.
        let mut namespaces = BTreeSet::new();
        let mut note = |object: &str| {
            if self.filter.admits(object.as_bytes()) {
                namespaces.insert(Header::of(object.as_bytes()).namespace);
            }
        };
        let revision = api.metadata_only().for_each(&self.path, SEARCH_PAGE, &mut note).await?;
        for namespace in namespaces {
            let path = self.selected().within(&namespace);
            api.for_each_at(Some(&revision), &path, self.page_size, visit).await?;
        }
        Ok(revision)
    }

    pub(crate) fn selected(&self) -> Path {
        let path = self.path.clone();
        match self.filter {
            Filter::All => path,
            Filter::WithLabel(label) => path.param("labelSelector", label),
            Filter::WithoutLabel(label) => path.param("labelSelector", &format!("!{label}")),
        }
    }
}
