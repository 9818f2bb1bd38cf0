//! Gives each catalog a port of this process, and a Service that leads to it.

mod objects;
mod ports;
mod withdrawal;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube_cache::{Api, ApiError, Cache, Filter, Key, Path, Queue, Source};
use olm_api::CatalogSource;
use olmfleet_lifecycle::json::text;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use self::objects::{LABEL, catalog_of};
use self::ports::Ports;
use crate::catalogs::Catalogs;
use crate::config::CatalogPorts;
use crate::registry::Server;

pub use withdrawal::{hand_back, withdraw};

/// The Service at which a catalog is served.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub service: Key,
    pub port: u16,
}

impl Endpoint {
    pub fn address(&self) -> String {
        format!("{}.{}.svc:{}", self.service.name, self.service.namespace, self.port)
    }
}

/// Why a catalog has no Service.
#[derive(Debug, thiserror::Error)]
pub enum NotServed {
    #[error("cannot write its Service: {0}")]
    Api(#[from] ApiError),
    #[error("others have the Services {0} and {1}")]
    NamesTaken(String, String),
    #[error("none of the agent's --catalog-ports is free")]
    NoPort,
}

pub struct Serving {
    api: Api,
    catalogs: Arc<Catalogs>,
    server: Server,
    ports: Ports,
    /// Every Service; null for one that is not ours.
    services: Cache<Value>,
    slices: Cache<Value>,
    listeners: Mutex<HashMap<Key, Listener>>,
    _watches: JoinSet<()>,
}

struct Listener {
    uid: String,
    address: Arc<SocketAddr>,
    _tasks: JoinSet<()>,
}

impl Serving {
    /// Reads the Services, and from then on queues each CatalogSource whose Service changes.
    pub async fn start(
        ports: CatalogPorts,
        api: &Api,
        catalogs: &Arc<Catalogs>,
        queue: &Queue<Key>,
    ) -> Result<Self, tonic_reflection::server::Error> {
        let mut watches = JoinSet::new();
        let services =
            Cache::start_trimmed(api, Source::all::<Service>(), objects::trim, &mut watches);
        let ours = Source::all::<EndpointSlice>().filter(Filter::WithLabel(LABEL));
        let slices = Cache::start_trimmed(api, ours, objects::trim, &mut watches);
        for cache in [&services, &slices] {
            cache.synced().await;
            let (queue, catalogs) = (queue.clone(), catalogs.clone());
            cache.subscribe(move |key, old, new| {
                old.into_iter().chain(new).filter_map(catalog_of).for_each(|key| queue.add(key));
                if new.is_none() {
                    // Its name has become free.
                    let neighbours = catalogs.views(&key.namespace).into_keys();
                    neighbours.for_each(|name| queue.add(Key::new(&key.namespace, &name)));
                }
            });
        }
        Ok(Self {
            api: api.clone(),
            catalogs: catalogs.clone(),
            server: Server::new(catalogs.clone()).await?,
            ports: Ports::new(ports),
            services,
            slices,
            listeners: Mutex::default(),
            _watches: watches,
        })
    }

    pub async fn serve(&self, source: &CatalogSource) -> Result<Endpoint, NotServed> {
        let key = Key::of(&source.metadata);
        let is_free = |name: &String| {
            let found = self.services.get(&Key::new(&key.namespace, name));
            found.is_none_or(|service| catalog_of(&service).as_ref() == Some(&key))
        };
        let [usual, spare] = objects::names(&key.name);
        let Some(name) = [&usual, &spare].into_iter().find(|name| is_free(name)).cloned() else {
            self.stop(&key).await?;
            return Err(NotServed::NamesTaken(usual, spare));
        };
        let address = self.listen(&key, source)?;
        let service = objects::service(source, &name, *address);
        let uid = self.write::<Service>(&self.services, service).await?;
        let slice = objects::slice(&key, &name, &uid, *address);
        let slice_name = slice.as_ref().map(|slice| objects::key_of(slice).name);
        if let Some(slice) = slice {
            self.write::<EndpointSlice>(&self.slices, slice).await?;
        }
        self.remove_slices(&key, slice_name.as_deref()).await?;
        self.remove_services(&key, Some(&name)).await?;
        let service = Key::new(&key.namespace, &name);
        let endpoint = Endpoint { service, port: objects::service_port(*address) };
        self.catalogs.serves_itself(endpoint.address(), &address);
        Ok(endpoint)
    }

    /// Stops serving a catalog. Its Service is left to the garbage collector.
    pub async fn stop(&self, catalog: &Key) -> Result<(), ApiError> {
        self.listeners.lock().remove(catalog);
        self.remove_slices(catalog, None).await
    }

    /// Stops serving a CatalogSource that stays.
    pub async fn remove(&self, catalog: &Key) -> Result<(), ApiError> {
        self.stop(catalog).await?;
        self.remove_services(catalog, None).await
    }

    fn listen(&self, key: &Key, source: &CatalogSource) -> Result<Arc<SocketAddr>, NotServed> {
        let uid = source.metadata.uid.clone().unwrap_or_default();
        let mut listeners = self.listeners.lock();
        if let Some(listener) = listeners.get(key).filter(|listener| listener.uid == uid) {
            return Ok(listener.address.clone());
        }
        listeners.remove(key);
        let routes = if self.ports.ip().is_loopback() { &self.services } else { &self.slices };
        let claims = Vec::from_iter(routes.all().iter().filter_map(|route| objects::claim(route)));
        let (socket, address) = self.ports.bind(key, &claims).ok_or(NotServed::NoPort)?;
        // `kubectl port-forward` arrives on the pod's loopback.
        let forwarded = (!address.ip().is_loopback())
            .then(|| ports::listen((Ipv4Addr::LOCALHOST, address.port()).into()).ok());
        let mut tasks = JoinSet::new();
        for socket in std::iter::once(socket).chain(forwarded.flatten()) {
            tasks.spawn(self.server.clone().serve(socket, key.clone(), uid.clone()));
        }
        let address = Arc::new(address);
        listeners.insert(key.clone(), Listener { uid, address: address.clone(), _tasks: tasks });
        Ok(address)
    }

    /// Returns the object's UID. Neither write can hit an object that the cache has not shown.
    async fn write<K: k8s_openapi::Resource>(
        &self,
        cache: &Cache<Value>,
        mut wanted: Value,
    ) -> Result<String, ApiError> {
        let key = objects::key_of(&wanted);
        let path = Path::of::<K>(&key);
        let written = match cache.get(&key) {
            Some(found) if objects::has_all(&found, &wanted) => {
                return Ok(text(&found["metadata"]["uid"]).to_owned());
            }
            Some(found) => {
                wanted["metadata"]["resourceVersion"] =
                    found["metadata"]["resourceVersion"].clone();
                self.api.patch(&path, &wanted).await?
            }
            None => self.api.create(&path, &wanted).await?,
        };
        Ok(text(&written.parse::<Value>()?["metadata"]["uid"]).to_owned())
    }

    async fn remove_services(&self, catalog: &Key, keep: Option<&str>) -> Result<(), ApiError> {
        let names = objects::names(&catalog.name);
        let found =
            names.iter().filter_map(|name| self.services.get(&Key::new(&catalog.namespace, name)));
        self.remove_ours::<Service>(Vec::from_iter(found), catalog, keep).await
    }

    async fn remove_slices(&self, catalog: &Key, keep: Option<&str>) -> Result<(), ApiError> {
        let found = self.slices.within(&catalog.namespace);
        self.remove_ours::<EndpointSlice>(found, catalog, keep).await
    }

    async fn remove_ours<K: k8s_openapi::Resource>(
        &self,
        found: Vec<Arc<Value>>,
        catalog: &Key,
        keep: Option<&str>,
    ) -> Result<(), ApiError> {
        for object in found {
            if catalog_of(&object).as_ref() == Some(catalog)
                && object["metadata"]["name"].as_str() != keep
            {
                objects::delete::<K>(&self.api, &object).await?;
            }
        }
        Ok(())
    }
}
