//! The operator's package, its Subscription and its custom resources.

use anyhow::{Context, ensure};
use olmfleet_testbed::*;

use super::install::{image, push_catalog};
use super::operator::{PORT, REFUSAL};

/// The package, its namespace, and what is named after it.
pub const SHOP: &str = "shop";
const PACKAGE_MANIFEST: Kind = Kind::new("packages.operators.coreos.com/v1", "packagemanifests");

/// A version of the operator. `change` is merged into its container.
pub fn bundle(version: &str, change: &Value) -> Bundle {
    let container = json!({
        "name": "manager",
        "image": image("operator:test"),
        "command": ["/bin/testbed", "node", "operator", version],
        "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    let bundle = Bundle::new(SHOP, version).owns(&[crd(SHOP, &["v1", "v2"])]);
    let mut install = bundle.csv()["spec"]["install"].take();
    let pod = &mut install["spec"]["deployments"][0]["spec"]["template"]["spec"];
    pod["containers"] = json!([merge(container, change)]);
    pod["terminationGracePeriodSeconds"] = json!(1);

    let hook = json!({"deploymentName": SHOP, "containerPort": PORT, "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "webhookPath": "/review"});
    let rule = json!({"apiGroups": ["shop.example.com"], "apiVersions": ["v1"],
        "operations": ["CREATE"], "resources": ["widgets"]});
    let hooks = [
        json!({"type": "ValidatingAdmissionWebhook", "generateName": "validate.shop.example.com",
            "rules": [rule]}),
        json!({"type": "ConversionWebhook", "generateName": "convert.shop.example.com",
            "conversionCRDs": ["widgets.shop.example.com"]}),
    ];
    let spec = json!({"install": install, "webhookdefinitions": hooks.map(|it| merge(it, &hook))});
    bundle.modes(&["AllNamespaces"]).patch(json!({"spec": spec}))
}

pub struct Shop<'a>(pub &'a Api);

impl Shop<'_> {
    /// Points the CatalogSource at an image of `bundles`, and waits for its PackageManifest.
    pub fn offer(&self, bundles: &[Bundle]) -> Result {
        let head = bundles.last().context("no bundle to offer")?.name();
        let source = json!({"sourceType": "grpc", "image": push_catalog(&head, bundles)?});
        self.0.apply_in(SHOP, olm_object("CatalogSource", "catalog", source))?;
        let is_listed = |package: &Value| package["status"]["channels"][0]["currentCSV"] == head;
        self.0.wait(PACKAGE_MANIFEST, SHOP, SHOP, &format!("lists {head}"), is_listed).map(drop)
    }

    pub fn subscribe(&self) -> Result {
        self.0.apply_in(SHOP, operator_group(json!({})))?;
        let spec = json!({"name": SHOP, "source": "catalog", "sourceNamespace": SHOP});
        self.0.apply_in(SHOP, olm_object("Subscription", SHOP, spec)).map(drop)
    }

    /// Returns to that version and stays there, or with `None` follows the channel again.
    pub fn roll_back_to(&self, version: Option<&str>) -> Result {
        let csv = version.map(|version| Bundle::new(SHOP, version).name());
        let patch = json!({"metadata": {"annotations": {"olmfleet.io/rollback-to": csv}}});
        self.0.patch(SUBSCRIPTION, SHOP, SHOP, patch).map(drop)
    }

    /// Waits until `Ready` has this reason and all of `words`, and returns its message.
    pub fn says(&self, reason: &str, words: &[&str]) -> Result<String> {
        until(&format!("the Subscription says {reason}: {words:?}"), || {
            let subscription = self.0.get(SUBSCRIPTION, SHOP, SHOP)?;
            let mut conditions = items(&subscription["status"]["conditions"]).iter();
            let ready = conditions.find(|it| it["type"] == "Ready").context("it has no Ready")?;
            let message = text(&ready["message"]);
            let status = if reason == "Succeeded" { "True" } else { "False" };
            let is_it = ready["status"] == status && ready["reason"] == reason;
            ensure!(is_it && words.iter().all(|word| message.contains(word)), "it says {ready}");
            Ok(Some(message.to_owned()))
        })
    }

    /// Waits until only that version is left, is called ready and answers. Returns who answered.
    pub fn runs(&self, version: &str) -> Result<Value> {
        let name = Bundle::new(SHOP, version).name();
        until(&format!("{name} is the only CSV, and has the only pod"), || {
            let (csvs, pods) = (self.0.list(CSV, SHOP, "")?, self.0.list(POD, SHOP, "")?);
            let seen: Vec<_> = csvs.iter().map(|it| (crate::name(it), is_succeeded(it))).collect();
            ensure!(seen == [(&*name, true)] && pods.len() == 1, "{seen:?}, {} pods", pods.len());
            Ok(Some(()))
        })?;
        self.says("Succeeded", &[])?;
        self.answers(version)
    }

    /// Waits until the API server gets that version's answers from both webhooks.
    pub fn answers(&self, version: &str) -> Result<Value> {
        let widget = |name| json!({"apiVersion": "shop.example.com/v1", "kind": "Widget", "metadata": {"name": name}});
        until(&format!("the webhooks of {version} answer"), || {
            self.0.apply_in(SHOP, widget("good"))?;
            let path = "/apis/shop.example.com/v1/namespaces/shop/widgets?dryRun=All";
            let refusal =
                self.0.call("POST", path, &widget("bad")).err().context("it admits all")?;
            ensure!(refusal.to_string().contains(REFUSAL), "{refusal:#}");
            let mut read = self.0.get(Kind::new("shop.example.com/v2", "widgets"), SHOP, "good")?;
            ensure!(read["convertedBy"]["version"] == version, "{read}");
            Ok(Some(read["convertedBy"].take()))
        })
    }
}
