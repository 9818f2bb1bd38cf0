//! The calls of `api.Registry`.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use olmfleet_catalog::{BundleSource, Catalog};
use olmfleet_model::Gvk;
use olmfleet_protocol::api::registry_server::Registry;
use olmfleet_protocol::api::{self, Bundle, ChannelEntry};
use olmfleet_sources::blocking;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::gate::Call;
use super::messages;
use super::queries::{self, Found, Wanted};
use super::shelf::{Open, Shelf};
use crate::catalogs::Catalogs;

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

pub struct Rpcs(Arc<Shelf>);

fn call<T>(request: &Request<T>) -> Result<Call, Status> {
    request.extensions().get().cloned().ok_or_else(|| Status::internal("the call was not admitted"))
}

fn streamed<T: Send + 'static>(items: Vec<T>) -> Reply<Stream<T>> {
    Ok(Response::new(stream::iter(items).map(Ok).boxed()))
}

impl Rpcs {
    pub fn new(catalogs: Arc<Catalogs>) -> Self {
        Self(Arc::new(Shelf::new(catalogs)))
    }

    async fn open<T>(&self, request: Request<T>) -> Result<(Arc<Open>, T), Status> {
        let index = call(&request)?.index;
        Ok((self.0.open(index).await?, request.into_inner()))
    }

    /// As from `opm serve`, a single bundle comes without its edges.
    async fn single(&self, open: &Open, found: Found<'_>) -> Reply<Bundle> {
        let bundle = &found.entry.bundle;
        let manifests = match bundle.source {
            BundleSource::Content(content) => self.0.manifests(content).await?,
            BundleSource::Image(_) => {
                let summary = open.summaries.get(&bundle.package);
                Vec::from_iter(summary.and_then(|summary| messages::display_csv(bundle, summary)))
            }
        };
        let whole = messages::bundle(found, manifests);
        Ok(Response::new(Bundle { replaces: String::new(), skips: Vec::new(), ..whole }))
    }

    async fn in_channel(
        &self,
        open: &Open,
        package: &str,
        channel: &str,
        wanted: Wanted,
    ) -> Reply<Bundle> {
        self.single(open, queries::in_channel(&open.catalog, package, channel, &wanted)?).await
    }
}

/// What `search` finds. Finding nothing is an error, which says what no entry `does`.
async fn entries(
    open: Arc<Open>,
    does: String,
    search: impl FnOnce(&Catalog) -> Vec<ChannelEntry> + Send + 'static,
) -> Reply<Stream<ChannelEntry>> {
    let found = blocking(move || search(&open.catalog)).await;
    if found.is_empty() {
        return Err(Status::not_found(format!("no channel entries found that {does}")));
    }
    streamed(found)
}

async fn send_bundles(
    shelf: &Shelf,
    catalog: &Catalog,
    to: &mpsc::Sender<Result<Bundle, Status>>,
) -> Result<(), Status> {
    for package in catalog.packages() {
        for channel in package.channels() {
            for entry in channel.entries() {
                let room = to.reserve().await.map_err(|_| Status::cancelled("the caller left"))?;
                let manifests = match entry.bundle.source {
                    BundleSource::Content(content) => shelf.manifests(content).await?,
                    BundleSource::Image(_) => Vec::new(),
                };
                room.send(Ok(messages::bundle(Found { channel, entry }, manifests)));
            }
        }
    }
    Ok(())
}

#[tonic::async_trait]
impl Registry for Rpcs {
    type ListPackagesStream = Stream<api::PackageName>;
    type ListBundlesStream = Stream<Bundle>;
    type GetChannelEntriesThatReplaceStream = Stream<ChannelEntry>;
    type GetChannelEntriesThatProvideStream = Stream<ChannelEntry>;
    type GetLatestChannelEntriesThatProvideStream = Stream<ChannelEntry>;

    async fn list_packages(
        &self,
        request: Request<api::ListPackageRequest>,
    ) -> Reply<Stream<api::PackageName>> {
        let (open, _) = self.open(request).await?;
        let names = open.catalog.packages().map(|package| package.name.to_string());
        streamed(names.map(|name| api::PackageName { name }).collect())
    }

    async fn get_package(&self, request: Request<api::GetPackageRequest>) -> Reply<api::Package> {
        let (open, asked) = self.open(request).await?;
        Ok(Response::new(messages::package(queries::package(&open.catalog, &asked.name)?)))
    }

    async fn list_bundles(
        &self,
        request: Request<api::ListBundlesRequest>,
    ) -> Reply<Stream<Bundle>> {
        let (call, shelf) = (call(&request)?, self.0.clone());
        let open = shelf.open(call.index).await?;
        let (to, bundles) = mpsc::channel(1);
        tokio::spawn(async move {
            let _call = call;
            if let Err(status) = send_bundles(&shelf, &open.catalog, &to).await {
                let _ = to.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(bundles).boxed()))
    }

    async fn get_bundle(&self, request: Request<api::GetBundleRequest>) -> Reply<Bundle> {
        let (open, asked) = self.open(request).await?;
        let wanted = Wanted::Named(asked.csv_name);
        self.in_channel(&open, &asked.pkg_name, &asked.channel_name, wanted).await
    }

    async fn get_bundle_for_channel(
        &self,
        request: Request<api::GetBundleInChannelRequest>,
    ) -> Reply<Bundle> {
        let (open, asked) = self.open(request).await?;
        self.in_channel(&open, &asked.pkg_name, &asked.channel_name, Wanted::Head).await
    }

    async fn get_bundle_that_replaces(
        &self,
        request: Request<api::GetReplacementRequest>,
    ) -> Reply<Bundle> {
        let (open, asked) = self.open(request).await?;
        let wanted = Wanted::Replacing(asked.csv_name);
        self.in_channel(&open, &asked.pkg_name, &asked.channel_name, wanted).await
    }

    async fn get_default_bundle_that_provides(
        &self,
        request: Request<api::GetDefaultProviderRequest>,
    ) -> Reply<Bundle> {
        let (open, asked) = self.open(request).await?;
        let api = Gvk::new(&asked.group, &asked.version, &asked.kind);
        self.single(&open, queries::default_provider(&open.catalog, &api)?).await
    }

    async fn get_channel_entries_that_replace(
        &self,
        request: Request<api::GetAllReplacementsRequest>,
    ) -> Reply<Stream<ChannelEntry>> {
        let (open, asked) = self.open(request).await?;
        let does = format!("replace {}", asked.csv_name);
        entries(open, does, move |catalog| queries::replacements(catalog, &asked.csv_name)).await
    }

    async fn get_channel_entries_that_provide(
        &self,
        request: Request<api::GetAllProvidersRequest>,
    ) -> Reply<Stream<ChannelEntry>> {
        let (open, asked) = self.open(request).await?;
        let api = Gvk::new(&asked.group, &asked.version, &asked.kind);
        let does = format!("provide {api}");
        entries(open, does, move |catalog| queries::providers(catalog, &api)).await
    }

    async fn get_latest_channel_entries_that_provide(
        &self,
        request: Request<api::GetLatestProvidersRequest>,
    ) -> Reply<Stream<ChannelEntry>> {
        let (open, asked) = self.open(request).await?;
        let api = Gvk::new(&asked.group, &asked.version, &asked.kind);
        let does = format!("provide {api}");
        entries(open, does, move |catalog| queries::latest_providers(catalog, &api)).await
    }
}
