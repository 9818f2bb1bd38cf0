//! A catalog behind the `api.Registry` protocol, for a CatalogSource's `spec.address`.

use anyhow::Result;
use futures::stream;
use serde_json::Value;
use tokio::sync::oneshot;
use tonic::codegen::BoxStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use self::wire::registry_server::{Registry, RegistryServer};
use crate::fixture::packages;
use crate::{Bundle, block_on, text};

mod wire {
    tonic::include_proto!("api");
}

/// Serves bundles until it is dropped.
pub struct CatalogServer {
    /// Such as `127.0.0.1:4711`.
    pub address: String,
    // Dropping it closes the open connections too.
    _shutdown: oneshot::Sender<()>,
}

impl CatalogServer {
    /// Serves `bundles`, oldest first, on a free port.
    pub fn start(bundles: &[Bundle]) -> Result<Self> {
        Self::start_at("127.0.0.1:0", bundles)
    }

    /// Serves `bundles` at that address, as a catalog that comes back would.
    pub fn start_at(address: &str, bundles: &[Bundle]) -> Result<Self> {
        let service = RegistryServer::new(Catalog(bundles.into()));
        let (_shutdown, dropped) = oneshot::channel();
        block_on(async {
            let incoming = TcpIncoming::bind(address.parse()?)?.with_nodelay(Some(true));
            let address = incoming.local_addr()?.to_string();
            let stop = async { dropped.await.unwrap_or(()) };
            tokio::spawn(Server::builder().serve_with_incoming_shutdown(service, incoming, stop));
            Ok(Self { address, _shutdown })
        })
    }
}

struct Catalog(Vec<Bundle>);

type Reply<T> = Result<Response<T>, Status>;

fn streamed<T: Send + 'static>(items: impl Iterator<Item = T>) -> Reply<BoxStream<T>> {
    Ok(Response::new(Box::pin(stream::iter(items.map(Ok).collect::<Vec<_>>()))))
}

#[tonic::async_trait]
impl Registry for Catalog {
    async fn list_packages(
        &self,
        _: Request<wire::ListPackageRequest>,
    ) -> Reply<BoxStream<wire::PackageName>> {
        streamed(packages(&self.0).into_keys().map(|name| wire::PackageName { name: name.into() }))
    }

    async fn get_package(&self, request: Request<wire::GetPackageRequest>) -> Reply<wire::Package> {
        let name = request.into_inner().name;
        let channels = packages(&self.0).remove(&*name).ok_or_else(|| Status::not_found(&name))?;
        let channel = |(name, members): &(&str, Vec<&Bundle>)| wire::Channel {
            name: (*name).into(),
            csv_name: members.last().map(|head| head.name()).unwrap_or_default(),
            deprecation: None,
        };
        Ok(Response::new(wire::Package {
            name,
            default_channel_name: channels[0].0.into(),
            channels: channels.iter().map(channel).collect(),
            deprecation: None,
        }))
    }

    async fn list_bundles(
        &self,
        _: Request<wire::ListBundlesRequest>,
    ) -> Reply<BoxStream<wire::Bundle>> {
        streamed(self.0.iter().map(on_the_wire).map(|bundle| match bundle.bundle_path.is_empty() {
            true => bundle,
            false => wire::Bundle { csv_json: String::new(), object: Vec::new(), ..bundle },
        }))
    }

    async fn get_bundle_for_channel(
        &self,
        request: Request<wire::GetBundleInChannelRequest>,
    ) -> Reply<wire::Bundle> {
        let asked = request.into_inner();
        let is_member =
            |b: &&Bundle| b.package == asked.pkg_name && b.channel == asked.channel_name;
        let head = self.0.iter().rfind(is_member).ok_or_else(|| Status::not_found("no channel"))?;
        Ok(Response::new(on_the_wire(head)))
    }
}

fn on_the_wire(bundle: &Bundle) -> wire::Bundle {
    let properties = bundle.properties();
    let apis = |type_: &str| {
        let gvk = |property: &Value| wire::GroupVersionKind {
            group: text(&property["value"]["group"]).into(),
            version: text(&property["value"]["version"]).into(),
            kind: text(&property["value"]["kind"]).into(),
            plural: String::new(),
        };
        properties.iter().filter(|property| property["type"] == type_).map(gvk).collect()
    };
    let property = |p: &Value| wire::Property {
        r#type: text(&p["type"]).into(),
        value: p["value"].to_string(),
    };
    wire::Bundle {
        csv_name: bundle.name(),
        package_name: bundle.package.clone(),
        channel_name: bundle.channel.clone(),
        csv_json: bundle.csv().to_string(),
        object: bundle.manifests().iter().map(Value::to_string).collect(),
        provided_apis: apis("olm.gvk"),
        required_apis: apis("olm.gvk.required"),
        version: bundle.version.clone(),
        skip_range: bundle.skip_range.clone(),
        properties: properties.iter().map(property).collect(),
        replaces: bundle.replaces.clone(),
        skips: bundle.skips.clone(),
        bundle_path: bundle.bundle_path.clone(),
        ..Default::default()
    }
}
