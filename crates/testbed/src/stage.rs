//! What one test works with: its own names, namespace and catalog.

use std::cell::RefCell;

use crate::*;

/// A namespace for one test. Its name is also that of the test's package and Subscription.
pub struct Stage<'a> {
    /// The namespace, the package, and what is named after the package.
    pub name: String,
    /// The whole cluster, for other namespaces and cluster-scoped objects.
    pub api: &'a Api,
    /// The control plane.
    pub cluster: &'a Cluster,
    catalogs: RefCell<Vec<CatalogServer>>,
}

impl<'a> Stage<'a> {
    /// Creates the namespace in the shared cluster. No other test may use the same name.
    pub fn new(name: &str) -> Result<Self> {
        Self::on(&shared()?.0, name)
    }

    /// Creates the namespace in a private cluster.
    pub fn on(cluster: &'a Cluster, name: &str) -> Result<Self> {
        let api = &cluster.api;
        api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))?;
        Ok(Self::at(cluster, name))
    }

    /// A namespace that exists, or that something else will create.
    pub fn at(cluster: &'a Cluster, name: &str) -> Self {
        Self { name: name.into(), api: &cluster.api, cluster, catalogs: RefCell::default() }
    }

    /// A version of this test's package.
    pub fn bundle(&self, version: &str) -> Bundle {
        Bundle::new(&self.name, version)
    }

    /// The name of that version's CSV.
    pub fn csv_name(&self, version: &str) -> String {
        self.bundle(version).name()
    }

    /// Applies the OperatorGroup `group`. The spec `{}` targets all namespaces.
    pub fn group(&self, spec: Value) -> Result<Value> {
        self.apply(operator_group(spec))
    }

    /// Applies an OperatorGroup that targets this namespace.
    pub fn own_group(&self) -> Result<Value> {
        self.group(json!({"targetNamespaces": [self.name]}))
    }

    /// Points the CatalogSource `catalog` at a new server of `bundles`, oldest first, and waits
    /// until it is read. Call it again to publish more.
    pub fn offer(&self, bundles: &[Bundle]) -> Result {
        self.offer_as("catalog", bundles)
    }

    /// [`Stage::offer`], for a CatalogSource of another name.
    pub fn offer_as(&self, name: &str, bundles: &[Bundle]) -> Result {
        let server = CatalogServer::start(bundles)?;
        let address = server.address.clone();
        self.catalogs.borrow_mut().push(server);
        self.catalog_source(name, json!({"sourceType": "grpc", "address": address}))?;
        let ready = |source: &Value| {
            let state = &source["status"]["connectionState"];
            state["lastObservedState"] == "READY" && state["address"] == address
        };
        self.wait(CATALOG_SOURCE, name, "is READY", ready).map(drop)
    }

    /// Applies a CatalogSource.
    pub fn catalog_source(&self, name: &str, spec: Value) -> Result<Value> {
        self.apply(olm_object("CatalogSource", name, spec))
    }

    /// An own-namespace group, and a catalog of `bundles`.
    pub fn prepare(&self, bundles: &[Bundle]) -> Result {
        self.own_group()?;
        self.offer(bundles)
    }

    /// Subscribes to this test's package in `catalog`, channel `stable`; `spec` is merged in.
    pub fn subscribe(&self, spec: Value) -> Result<Value> {
        self.subscribe_to(&self.name, spec)
    }

    /// [`Stage::subscribe`], for another package, which also names the Subscription.
    pub fn subscribe_to(&self, package: &str, spec: Value) -> Result<Value> {
        let usual = json!({
            "name": package, "channel": "stable", "source": "catalog", "sourceNamespace": self.name,
        });
        self.apply(olm_object("Subscription", package, merge(usual, &spec)))
    }

    /// Prepares, subscribes, and waits for the first of `bundles` to succeed. Returns its CSV.
    pub fn install(&self, bundles: &[Bundle]) -> Result<Value> {
        let first = anyhow::Context::context(bundles.first(), "no bundle to install")?;
        self.prepare(bundles)?;
        self.subscribe(json!({}))?;
        self.wait(CSV, &first.name(), "is Succeeded", is_succeeded)
    }

    /// Waits until that version's CSV is `Succeeded`, and no copy.
    pub fn succeeded(&self, version: &str) -> Result<Value> {
        self.wait(CSV, &self.csv_name(version), "is Succeeded", is_succeeded)
    }

    /// Waits until that version's CSV has this phase and reason.
    pub fn phase(&self, version: &str, phase: &str, reason: &str) -> Result<Value> {
        let reached = |c: &Value| c["status"]["phase"] == phase && c["status"]["reason"] == reason;
        self.wait(CSV, &self.csv_name(version), &format!("is {phase}/{reason}"), reached)
    }

    /// That version's CSV, or `Null`.
    pub fn csv(&self, version: &str) -> Result<Value> {
        self.get(CSV, &self.csv_name(version))
    }

    /// This test's Subscription, or `Null`.
    pub fn subscription(&self) -> Result<Value> {
        self.get(SUBSCRIPTION, &self.name)
    }

    /// Waits until the plan that the Subscription refers to is in that phase.
    pub fn plan(&self, phase: &str) -> Result<Value> {
        until(&format!("the plan of {} is {phase}", self.name), || {
            let status = self.subscription()?["status"].take();
            let name = text(&status["installPlanRef"]["name"]);
            anyhow::ensure!(!name.is_empty(), "the Subscription's status is {status}");
            let plan = self.get(INSTALL_PLAN, name)?;
            let status = &plan["status"];
            anyhow::ensure!(status["phase"] == phase, "it is {:.3000}", status.to_string());
            Ok(Some(plan))
        })
    }

    /// Waits for a plan that requires approval, and approves it.
    pub fn approve(&self) -> Result<Value> {
        let plan = self.plan("RequiresApproval")?;
        self.patch(
            INSTALL_PLAN,
            text(&plan["metadata"]["name"]),
            json!({"spec": {"approved": true}}),
        )
    }

    /// Whether the operator's ServiceAccount has that right. `resource` is `plural[.group]`.
    pub fn may(&self, verb: &str, resource: &str, namespace: &str) -> Result<bool> {
        let account = format!("system:serviceaccount:{0}:{0}", self.name);
        self.api.allows(&account, verb, resource, namespace)
    }

    /// [`Api::apply`], in this namespace unless the object names another or needs none.
    pub fn apply(&self, object: Value) -> Result<Value> {
        self.api.apply_in(&self.name, object)
    }

    /// [`Api::get`] in this namespace.
    pub fn get(&self, kind: Kind, name: &str) -> Result<Value> {
        self.api.get(kind, &self.name, name)
    }

    /// [`Api::list`] in this namespace.
    pub fn list(&self, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        self.api.list(kind, &self.name, selector)
    }

    /// [`Api::patch`] in this namespace.
    pub fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Value> {
        self.api.patch(kind, &self.name, name, patch)
    }

    /// [`Api::delete`] in this namespace.
    pub fn delete(&self, kind: Kind, name: &str) -> Result {
        self.api.delete(kind, &self.name, name)
    }

    /// [`Api::wait`] in this namespace.
    pub fn wait(
        &self,
        kind: Kind,
        name: &str,
        what: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        self.api.wait(kind, &self.name, name, what, check)
    }

    /// [`Api::exists`] in this namespace.
    pub fn exists(&self, kind: Kind, name: &str) -> Result<Value> {
        self.api.exists(kind, &self.name, name)
    }

    /// [`Api::gone`] in this namespace.
    pub fn gone(&self, kind: Kind, name: &str) -> Result {
        self.api.gone(kind, &self.name, name)
    }

    /// [`Api::condition`] in this namespace.
    pub fn condition(&self, kind: Kind, name: &str, type_: &str) -> Result<Value> {
        self.api.condition(kind, &self.name, name, type_)
    }
}

/// Whether a CSV is `Succeeded`, and no copy.
pub fn is_succeeded(csv: &Value) -> bool {
    csv["status"]["phase"] == "Succeeded" && csv["status"]["reason"] != "Copied"
}
