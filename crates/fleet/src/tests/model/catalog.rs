//! Catalogs of two packages whose versions are `1.0.0`, `2.0.0` and so on: `app`, and `db`, which
//! it may need.

use std::cell::RefCell;
use std::collections::BTreeMap;

use olmfleet_catalog::{DiscardBlobs, fixture};
use olmfleet_model::{BundleName, CatalogRef, CatalogState, Digest};
use olmfleet_plan::KnownCatalog;

pub const APP: &str = "app";
pub const DB: &str = "db";

pub fn bundle(package: &str, major: u8) -> BundleName {
    format!("{package}.v{major}.0.0").into()
}

pub fn major(bundle: &BundleName) -> u8 {
    bundle.as_str().split_once(".v").unwrap().1.as_bytes()[0] - b'0'
}

pub fn main() -> CatalogRef {
    CatalogRef { namespace: "olm".into(), name: "main".into() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    /// The newest version of each package.
    pub app: u8,
    pub db: u8,
    /// The first version of `app` that needs `db`.
    pub needs_from: u8,
    /// Whether `app` 3 and later upgrade any earlier version in one hop.
    pub skips: bool,
}

impl Content {
    /// The oldest `db` that a version of `app` can do with, if it needs one.
    pub fn need(&self, app: u8) -> Option<u8> {
        (app >= self.needs_from).then_some(if app >= 4 { 3 } else { 1 })
    }

    fn load(&self) -> KnownCatalog {
        let nth = |package, major: u8| {
            fixture::bundle(package, &format!("{major}.0.0"))
                .replaces(&format!("{}.0.0", major - 1))
        };
        let apps = (1..=self.app).map(|major| {
            let mut app = nth(APP, major);
            if self.skips && major >= 3 {
                app = app.skip_range(&format!("<{major}.0.0"));
            }
            match self.need(major) {
                Some(db) => app.requires_package(DB, &format!(">={db}.0.0")),
                None => app,
            }
        });
        let dbs = (1..=self.db).map(|major| nth(DB, major));
        let loaded = fixture::load(apps.chain(dbs), &DiscardBlobs);
        let state = CatalogState { index: Some(loaded.digest), ..<_>::default() };
        KnownCatalog {
            catalog: main(),
            state,
            index: Some(loaded.catalog.into()),
            ..<_>::default()
        }
    }
}

/// Every content that has been published, so that each is loaded once for all stories.
#[derive(Default)]
pub struct Library {
    digests: RefCell<BTreeMap<Content, Digest>>,
    loaded: RefCell<BTreeMap<Digest, (Content, KnownCatalog)>>,
}

impl Library {
    pub fn publish(&self, content: Content) -> Digest {
        *self.digests.borrow_mut().entry(content).or_insert_with(|| {
            let known = content.load();
            let digest = known.state.index.unwrap();
            self.loaded.borrow_mut().insert(digest, (content, known));
            digest
        })
    }

    pub fn known(&self, digest: Digest) -> KnownCatalog {
        self.loaded.borrow()[&digest].1.clone()
    }

    pub fn content(&self, digest: Digest) -> Content {
        self.loaded.borrow()[&digest].0
    }
}
