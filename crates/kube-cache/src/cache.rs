//! A local, always current copy of a collection.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::meta::Header;
use crate::watch::{Sink, follow};
use crate::{Api, Key, Path, Source, WatchState};

/// What a cache keeps of each object. Fields that the type leaves out cost no memory.
pub trait Cached: DeserializeOwned + Send + Sync + 'static {}

impl<T: DeserializeOwned + Send + Sync + 'static> Cached for T {}

type Listener<T> = Box<dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync>;

type Parser<T> = Box<dyn Fn(&[u8]) -> serde_json::Result<Option<T>> + Send + Sync>;

/// A collection as a watch last showed it, plus this process's own writes since.
///
/// The default one follows nothing and is never synced. [`Self::insert`] fills it.
pub struct Cache<T>(Arc<Shared<T>>);

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Shared<T> {
    source: Source,
    parser: Parser<T>,
    watch_state: watch::Sender<WatchState>,
    state: RwLock<State<T>>,
    listeners: RwLock<Vec<Listener<T>>>,
    synced: watch::Sender<bool>,
}

struct State<T> {
    entries: BTreeMap<Key, Entry<T>>,
    /// How far the watch has come. An answer to a write that is no newer is stale.
    revision: u64,
    /// UIDs that we deleted, and that the watch may still show.
    buried: HashSet<String>,
}

struct Entry<T> {
    content: Content<T>,
    uid: Box<str>,
    revision: u64,
    origin: Origin,
}

/// Where an entry is from, as seen from the latest list.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// From before the list began. Its revision proves nothing: etcd may have been restored.
    Earlier,
    /// The answer to a write of ours, which the list may be too early to show.
    Written,
    /// The list, or the watch that followed it.
    Observed,
}

enum Content<T> {
    Object(Arc<T>),
    Malformed(Box<str>),
    /// Remembered only so that older revisions are not taken for news.
    Excluded,
}

impl<T> Content<T> {
    fn object(&self) -> Option<Arc<T>> {
        match self {
            Self::Object(object) => Some(object.clone()),
            _ => None,
        }
    }
}

impl<T: Cached> Cache<T> {
    /// Starts following `source`, for as long as `tasks` lives.
    pub fn start(api: &Api, source: Source, tasks: &mut JoinSet<()>) -> Self {
        Self::start_with(api, source, parse, tasks)
    }

    /// Like [`Self::start`], but keeps what `trim` leaves of each object, if anything.
    pub fn start_trimmed(
        api: &Api,
        source: Source,
        trim: fn(T) -> Option<T>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        Self::start_with(api, source, move |object| serde_json::from_slice(object).map(trim), tasks)
    }

    fn empty(source: Source) -> Self {
        Self::new(source, Box::new(parse))
    }
}

impl<T: Cached> Default for Cache<T> {
    fn default() -> Self {
        Self::empty(Source::new(Path::new("", "")))
    }
}

fn parse<T: Cached>(object: &[u8]) -> serde_json::Result<Option<T>> {
    serde_json::from_slice(object).map(Some)
}

impl<T: Send + Sync + 'static> Cache<T> {
    /// Like [`Self::start`], but keeps of each object's JSON what `parser` makes of it.
    pub fn start_with(
        api: &Api,
        source: Source,
        parser: impl Fn(&[u8]) -> serde_json::Result<Option<T>> + Send + Sync + 'static,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let cache = Self::new(source, Box::new(parser));
        let sink: Arc<dyn Sink> = cache.0.clone();
        api.show_writes_to(Arc::downgrade(&sink));
        let (api, listeners) = (api.clone(), ListenersGuard(cache.clone()));
        tasks.spawn(async move {
            let _listeners = listeners;
            follow(api, sink).await;
        });
        cache
    }

    fn new(source: Source, parser: Parser<T>) -> Self {
        let state = State { entries: BTreeMap::new(), revision: 0, buried: HashSet::new() };
        Self(Arc::new(Shared {
            source,
            parser,
            watch_state: watch::Sender::new(WatchState::Starting),
            state: RwLock::new(state),
            listeners: RwLock::default(),
            synced: watch::Sender::new(false),
        }))
    }

    /// Stores an object as if a watch had shown it as the latest. For a cache that follows nothing.
    pub fn insert(&self, object: &serde_json::Value) {
        let object = object.to_string();
        let header = Header::of(object.as_bytes());
        if let Some(known) = self.0.state.write().entries.get_mut(&header.key()) {
            known.origin = Origin::Earlier;
        }
        self.0.store(&header, object.as_bytes(), Origin::Observed);
    }

    /// Whether the cache shows its collection, now and later.
    pub fn watch_state(&self) -> watch::Receiver<WatchState> {
        self.0.watch_state.subscribe()
    }

    /// Waits for the first complete list.
    pub async fn synced(&self) {
        let _ = self.0.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// Calls `listener` with the key, the old and the new object: now for each that exists, then
    /// on every change. Calls may overlap or be out of order, so it should only queue keys.
    pub fn subscribe(
        &self,
        listener: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) {
        let listener = Arc::new(listener);
        let later = listener.clone();
        self.0.listeners.write().push(Box::new(move |key, old, new| later(key, old, new)));
        for (key, object) in self.entries() {
            listener(&key, None, Some(&object));
        }
    }

    /// The object, unless it is absent or malformed.
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.0.state.read().entries.get(key)?.content.object()
    }

    /// A cluster-scoped object.
    pub fn named(&self, name: &str) -> Option<Arc<T>> {
        self.get(&Key::new("", name))
    }

    /// The objects of one namespace, by name.
    pub fn within(&self, namespace: &str) -> Vec<Arc<T>> {
        let state = self.0.state.read();
        state.within(namespace).filter_map(|(_, entry)| entry.content.object()).collect()
    }

    /// Every object, by namespace and name.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.state.read().entries.values().filter_map(|entry| entry.content.object()).collect()
    }

    /// Every object with its key, by namespace and name.
    pub fn entries(&self) -> Vec<(Key, Arc<T>)> {
        self.select(|_, _| true)
    }

    /// The objects that pass `test`, which must not use this cache.
    pub fn select(&self, test: impl Fn(&Key, &T) -> bool) -> Vec<(Key, Arc<T>)> {
        let state = self.0.state.read();
        let passing = state.entries.iter().filter_map(|(key, entry)| match &entry.content {
            Content::Object(object) if test(key, object) => Some((key.clone(), object.clone())),
            _ => None,
        });
        passing.collect()
    }

    /// Whether the object exists and could not be read.
    pub fn is_malformed(&self, key: &Key) -> bool {
        let state = self.0.state.read();
        state.entries.get(key).is_some_and(|entry| matches!(entry.content, Content::Malformed(_)))
    }

    /// The name and the fault of each object in a namespace that could not be read. Everywhere
    /// else such an object counts as absent.
    pub fn malformed(&self, namespace: &str) -> Vec<(String, String)> {
        let state = self.0.state.read();
        let faults = state.within(namespace).filter_map(|(key, entry)| match &entry.content {
            Content::Malformed(fault) => Some((key.name.clone(), fault.to_string())),
            _ => None,
        });
        faults.collect()
    }
}

/// Listeners tend to hold their cache, so they are dropped with the watch.
struct ListenersGuard<T>(Cache<T>);

impl<T> Drop for ListenersGuard<T> {
    fn drop(&mut self) {
        let listeners = std::mem::take(&mut *self.0.0.listeners.write());
        drop(listeners);
    }
}

impl<T> State<T> {
    fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a Entry<T>)> {
        let rest = self.entries.range(Key::new(namespace, "")..);
        rest.take_while(move |(key, _)| key.namespace == namespace)
    }

    /// Whether this revision of an object is news. Either way an observed one counts as listed.
    fn wants(&mut self, key: &Key, header: &Header, origin: Origin) -> bool {
        let known = self.entries.get_mut(key).is_some_and(|entry| {
            let is_overruled = origin == Origin::Observed
                && std::mem::replace(&mut entry.origin, origin) == Origin::Earlier;
            !is_overruled && entry.revision >= header.revision()
        });
        !known && !self.buried.contains(&header.uid)
    }
}

impl<T> Shared<T> {
    fn parse(&self, key: &Key, object: &[u8]) -> Content<T> {
        match (self.parser)(object) {
            Ok(Some(object)) => Content::Object(Arc::new(object)),
            Ok(None) => Content::Excluded,
            Err(error) => {
                tracing::warn!(kind = %self.source.path, %key, %error, "ignoring a malformed object");
                Content::Malformed(error.to_string().into())
            }
        }
    }

    fn store(&self, header: &Header, object: &[u8], origin: Origin) {
        let (key, revision, ours) = (header.key(), header.revision(), origin == Origin::Written);
        // No watch would ever update or remove what lies outside the source.
        let admitted =
            !ours || self.source.path.selects(&key.name) && self.source.filter.admits(object);
        let mut state = self.state.write();
        let irrelevant = !admitted && !state.entries.contains_key(&key);
        if irrelevant || (ours && revision <= state.revision) || !state.wants(&key, header, origin)
        {
            return;
        }
        let content = if admitted { self.parse(&key, object) } else { Content::Excluded };
        let new = content.object();
        let entry = Entry { content, uid: header.uid.as_str().into(), revision, origin };
        let old = state.entries.insert(key.clone(), entry).and_then(|old| old.content.object());
        drop(state);
        self.notify(&key, old.as_deref(), new.as_deref());
    }

    fn remove(&self, key: &Key, condition: impl FnOnce(&mut State<T>) -> bool) {
        let mut state = self.state.write();
        let removed = condition(&mut state).then(|| state.entries.remove(key)).flatten();
        drop(state);
        if let Some(entry) = removed {
            self.notify(key, entry.content.object().as_deref(), None);
        }
    }

    fn notify(&self, key: &Key, old: Option<&T>, new: Option<&T>) {
        self.listeners.read_recursive().iter().for_each(|listener| listener(key, old, new));
    }
}

impl<T: Send + Sync> Sink for Shared<T> {
    fn source(&self) -> &Source {
        &self.source
    }

    fn set_state(&self, state: WatchState) {
        self.watch_state.send_if_modified(|known| std::mem::replace(known, state) != state);
    }

    fn list_started(&self) {
        let mut state = self.state.write();
        state.entries.values_mut().for_each(|entry| entry.origin = Origin::Earlier);
        state.buried.clear();
    }

    fn listed(&self, object: &[u8]) {
        self.store(&Header::of(object), object, Origin::Observed);
    }

    fn list_ended(&self, revision: u64) {
        let mut state = self.state.write();
        state.revision = revision;
        state.buried.clear();
        let vanished = |_: &Key, entry: &mut Entry<T>| match entry.origin {
            Origin::Earlier => true,
            Origin::Written => entry.revision <= revision,
            Origin::Observed => false,
        };
        let gone: Vec<_> = state.entries.extract_if(.., vanished).collect();
        drop(state);
        for (key, entry) in gone {
            self.notify(&key, entry.content.object().as_deref(), None);
        }
        self.synced.send_replace(true);
    }

    fn changed(&self, object: &[u8]) {
        let header = Header::of(object);
        self.store(&header, object, Origin::Observed);
        self.state.write().revision = header.revision();
    }

    fn deleted(&self, object: &[u8]) {
        let header = Header::of(object);
        let key = header.key();
        self.remove(&key, |state| {
            state.revision = header.revision();
            state.buried.remove(&header.uid);
            state.entries.get(&key).is_some_and(|entry| entry.revision <= header.revision())
        });
    }

    fn written_by_us(&self, object: &[u8]) {
        self.store(&Header::of(object), object, Origin::Written);
    }

    fn deleted_by_us(&self, key: &Key, answer: &[u8]) {
        #[derive(Deserialize)]
        struct Status {
            details: Header,
        }
        let header = serde_json::from_slice(answer)
            .map_or_else(|_| Header::of(answer), |s: Status| s.details);
        if header.deletion_timestamp.is_some() {
            return self.store(&header, answer, Origin::Written);
        }
        self.remove(key, |state| {
            let known = state.entries.get(key).is_some_and(|entry| *entry.uid == header.uid);
            known && state.buried.insert(header.uid)
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Deserialize)]
    struct Thing {
        size: u32,
    }

    fn thing(name: &str, revision: u32) -> Vec<u8> {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": revision.to_string()});
        json!({"metadata": metadata, "size": revision}).to_string().into()
    }

    fn cache() -> Cache<Thing> {
        Cache::default()
    }

    fn sizes(cache: &Cache<Thing>) -> Vec<u32> {
        cache.all().iter().map(|thing| thing.size).collect()
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_writes() {
        let cache = cache();
        cache.0.written_by_us(&thing("a", 5));
        cache.0.changed(&thing("a", 4));
        assert_eq!(sizes(&cache), [5]);
        cache.0.deleted_by_us(&Key::new("", "a"), br#"{"details": {"uid": "a"}}"#);
        cache.0.changed(&thing("a", 5));
        assert!(cache.all().is_empty());
    }

    #[test]
    fn our_write_to_another_object_stays_out_of_a_cache_of_one_name() {
        let cache = Cache::empty(Source::new(Path::new("v1", "things").only("a")));
        cache.0.written_by_us(&thing("a", 1));
        cache.0.written_by_us(&thing("b", 2));
        assert_eq!(sizes(&cache), [1]);
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let cache = cache();
        cache.0.changed(&thing("a", 5));
        cache.0.deleted(&thing("a", 6));
        cache.0.written_by_us(&thing("a", 5));
        assert!(cache.all().is_empty());
    }

    #[test]
    fn a_new_list_drops_what_vanished_and_keeps_what_is_newer() {
        let cache = cache();
        cache.0.changed(&thing("stays", 1));
        cache.0.changed(&thing("vanishes", 2));
        cache.0.list_started();
        cache.0.written_by_us(&thing("written", 9));
        cache.0.written_by_us(&thing("edited", 10));
        cache.0.listed(&thing("edited", 3));
        cache.0.listed(&thing("stays", 1));
        cache.0.list_ended(8);
        assert_eq!(sizes(&cache), [10, 1, 9]);
    }

    #[test]
    fn a_list_wins_over_all_that_came_before_it() {
        for revision_after_restore in [4, 1000] {
            let cache = cache();
            cache.0.changed(&thing("deleted", 1));
            cache.0.changed(&thing("edited", 7));
            cache.0.changed(&thing("created", 8));
            cache.0.written_by_us(&thing("written", 9));
            cache.0.deleted_by_us(&Key::new("", "deleted"), br#"{"details": {"uid": "deleted"}}"#);
            cache.0.list_started();
            cache.0.listed(&thing("deleted", 1));
            cache.0.listed(&thing("edited", 2));
            cache.0.list_ended(revision_after_restore);
            assert_eq!(sizes(&cache), [1, 2]);
        }
    }

    #[test]
    fn a_cache_is_filled_from_objects_that_have_no_revision() {
        let cache = cache();
        for (name, size) in [("a", 1), ("b", 2), ("a", 3)] {
            cache.insert(&json!({"metadata": {"name": name}, "size": size}));
        }
        assert_eq!(sizes(&cache), [3, 2]);
    }

    #[test]
    fn a_malformed_object_hides_no_other() {
        let cache = cache();
        cache.0.changed(br#"{"metadata": {"name": "bad", "resourceVersion": "1"}, "size": "x"}"#);
        cache.0.changed(&thing("good", 2));
        assert_eq!(sizes(&cache), [2]);
        assert_eq!(cache.malformed("")[0].0, "bad");
    }
}
