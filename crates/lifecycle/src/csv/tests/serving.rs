use super::*;
use crate::csv::serving::decode;

const VALIDATING: Kind = Kind::ValidatingWebhookConfiguration;

fn hooked(name: &str, replaces: &str, hook: Value) -> Csv {
    let mut usual = json!({"type": "ValidatingAdmissionWebhook", "generateName": "v.example.com", "deploymentName": "web"});
    merge(&mut usual, &hook);
    let spec = json!({
        "replaces": replaces,
        "webhookdefinitions": [usual],
        "installModes": [{"type": "AllNamespaces", "supported": true}],
        "customresourcedefinitions": {"owned": [{"name": CRD, "version": "v1"}]},
    });
    csv(name, json!({"spec": spec}))
}

fn admitting() -> World {
    World::with(hooked("v1", "", json!({})))
}

fn conversion() -> Value {
    json!({"type": "ConversionWebhook", "conversionCRDs": [CRD]})
}

impl World {
    fn secret(&mut self, key: &str) -> String {
        decode(&self.object(Kind::Secret, "web-service-cert")["data"][key]).unwrap()
    }

    fn webhook(&mut self) -> &mut Value {
        &mut self.object(VALIDATING, "v.example.com-")["webhooks"][0]
    }

    fn trusted(&mut self) -> String {
        decode(&self.webhook()["clientConfig"]["caBundle"]).unwrap()
    }
}

#[test]
fn a_new_ca_is_trusted_before_it_is_used_and_the_old_one_for_a_day() {
    let mut world = admitting();
    assert_eq!(world.log.last().unwrap().kind, VALIDATING);
    assert!(world.secret("tls.key").starts_with("-----BEGIN EC PRIVATE KEY-----\n"));
    let old = world.secret("olmCAKey");
    assert_eq!(
        world.status("v1").certs_rotate_at.as_ref().unwrap().0.to_string(),
        "2031-12-02T00:00:00Z"
    );
    // The certificate decides, whatever the status says.
    world.csvs[0].status.certs_rotate_at = Some(olm_api::Time(Timestamp::UNIX_EPOCH));
    world.wait(699 * 24);
    assert_eq!(world.trusted(), old);

    world.now += SignedDuration::from_hours(24);
    assert_eq!(world.writes(), [VALIDATING, Kind::Secret, Kind::Deployment]);
    assert!(world.history("v1").contains(&"Pending/NeedsCertRotation".into()));
    let new = world.secret("olmCAKey");
    assert_eq!(world.trusted(), new.clone() + &old);
    world.now += SignedDuration::from_hours(24);
    assert!(!world.writes().contains(&Kind::Deployment));
    assert_eq!(world.trusted(), new);
}

#[test]
fn a_lost_or_damaged_secret_is_reissued_with_an_overlap() {
    let foreign = admitting().object(Kind::Secret, "web")["data"].take();
    for key in ["tls.crt", "tls.key", "olmCAKey", ""] {
        let mut world = admitting();
        let old = world.trusted();
        match key {
            "" => world.objects.retain(|key, _| key.0 != Kind::Secret),
            _ => world.object(Kind::Secret, "web")["data"][key] = foreign[key].clone(),
        }
        assert_eq!(world.writes(), [VALIDATING, Kind::Secret, Kind::Deployment], "{key}");
        assert_eq!(world.trusted(), world.secret("olmCAKey") + &old);
    }
}

#[test]
fn a_secret_deleted_during_a_pass_does_not_return_with_its_old_key() {
    let mut world = admitting();
    let old = world.secret("tls.key");
    let deleted = world.objects.extract_if(.., |key, _| key.0 == Kind::Secret).next();
    world.vanishing.set(deleted.map(|(_, secret)| secret));
    world.settle();
    world.settle();
    assert_ne!(world.secret("tls.key"), old);
}

#[test]
fn an_upgrade_keeps_the_certificate_and_deletion_leaves_nothing() {
    let mut world = admitting();
    let certificate = world.secret("tls.crt");
    let count = world.objects.len();
    world.add(hooked("v2", "v1", json!({})));
    assert_eq!((world.csvs.len(), world.objects.len()), (1, count));
    assert_eq!(world.secret("tls.crt"), certificate);
    world.delete("v2");
    assert!(world.objects.is_empty(), "{:?}", world.objects.keys());
}

#[test]
fn two_installations_share_no_binding() {
    let mut world = admitting();
    let mut second = hooked("v1", "", json!({}));
    second.metadata.namespace = Some("mall".into());
    world.csvs.clear();
    world.add(second);
    for (kind, name) in [
        (Kind::ClusterRoleBinding, "web-service-system:auth-delegator"),
        (Kind::RoleBinding, "web-service-auth-reader"),
    ] {
        assert_eq!(world.object(kind, name)["subjects"][0]["namespace"], "shop");
        assert_eq!(world.object(kind, &format!("{name}.mall"))["subjects"][0]["namespace"], "mall");
    }
}

#[test]
fn webhook_edits_are_undone_and_stale_webhooks_deleted() {
    let mut world = admitting();
    let intact = world.webhook().clone();
    for edit in
        [json!({"failurePolicy": "Ignore"}), json!({"objectSelector": {"matchLabels": {"a": "b"}}})]
    {
        merge(world.webhook(), &edit);
        world.settle();
        assert_eq!(*world.webhook(), intact);
    }
    // Some platforms exempt their own namespaces from every webhook.
    world.webhook()["namespaceSelector"] = json!({"matchExpressions": [{"key": "control-plane"}]});
    assert_eq!(world.writes(), []);
    world.group.spec.target_namespaces = vec!["shop".into()];
    world.group.metadata.uid = Some("7".into());
    world.settle();
    assert_eq!(
        world.webhook()["namespaceSelector"],
        json!({"matchLabels": {"olm.operatorgroup.uid/7": ""}})
    );
    world.csvs[0].spec.webhooks.clear();
    world.settle();
    assert_eq!(world.owned(VALIDATING, &world.csvs[0]), [] as [Value; 0]);
}

#[test]
fn webhooks_that_could_lock_the_cluster_are_refused() {
    let admission = "admissionregistration.k8s.io";
    for (group, resource) in [
        ("*", "pods"),
        ("operators.coreos.com", "x"),
        (admission, "*"),
        (admission, "MutatingWebhookConfiguration"),
        (admission, "validatingwebhookconfigurations"),
    ] {
        let world = World::with(hooked(
            "v1",
            "",
            json!({"rules": [{"apiGroups": [group], "resources": [resource]}]}),
        ));
        assert_eq!(world.state("v1"), "Failed/InvalidWebhookDescription");
        assert!(world.status("v1").message.starts_with("webhook rules cannot include "));
    }
    let mut twice = hooked("v1", "", json!({}));
    twice.spec.webhooks.extend_from_within(..);
    assert_eq!(
        World::with(twice).status("v1").message,
        "CSV contains repeated WebhookDescription name"
    );
}

#[test]
fn a_dotted_deployment_is_called_at_a_service_that_exists() {
    let mut csv = hooked("v1", "", json!({"deploymentName": "web.v1"}));
    csv.spec.install.spec.deployments[0].name = "web.v1".into();
    let mut world = World::with(csv);
    assert_eq!(world.webhook()["clientConfig"]["service"]["name"], "web-v1-service");
    assert!(world.get(Kind::Service, "shop", "web-v1-service").is_some());
}

#[test]
fn conversion_lasts_as_long_as_some_version_serves_it() {
    let mut world = World::with(hooked("v1", "", conversion()));
    let converting = world.crds[CRD].conversion.clone();
    assert_eq!(converting["webhook"]["clientConfig"]["service"]["path"], "/");
    world.log.clear();
    world.add(hooked("v2", "v1", conversion()));
    assert!(world.log.iter().all(|change| change.kind != Kind::CustomResourceDefinition));
    world.add(hooked("v3", "v2", json!({})));
    assert_eq!(world.crds[CRD].conversion, json!({"strategy": "None"}));

    let mut world = World::with(hooked("v1", "", conversion()));
    world.delete("v1");
    assert_eq!(world.crds[CRD].conversion, json!({"strategy": "None"}));
}

#[test]
fn conversion_needs_a_sole_owner() {
    let mut local = hooked("v1", "", conversion());
    local.spec.install_modes.clear();
    let mut stranger = hooked("v1", "", conversion());
    stranger.spec.crds.owned.clear();
    for (csv, cause) in [(local, "only AllNamespaces"), (stranger, "does not own it")] {
        let world = World::with(csv);
        assert_eq!((&*world.state("v1"), world.log.len()), ("Failed/InstallComponentFailed", 0));
        assert!(world.status("v1").message.contains(cause));
    }
}

#[test]
fn an_api_service_is_adopted_only_by_its_owner() {
    let api = json!({"group": "m.example.com", "version": "v1", "kind": "Gauge", "deploymentName": "web"});
    let with = |name, role: &str| {
        let mut csv = csv(name, json!({"spec": {"apiservicedefinitions": {role: [api]}}}));
        csv.spec.install.spec.deployments.retain(|_| role == "owned");
        csv
    };
    let mut world = World::with(with("server", "owned"));
    let registered = world.object(Kind::ApiService, "v1.m.example.com").clone();
    world.add(with("client", "required"));
    assert_eq!(world.state("client"), "Succeeded/InstallSucceeded");
    world.add(with("rival", "owned"));
    assert!(world.status("rival").message.starts_with("unable to adopt APIService"));
    assert_eq!(*world.object(Kind::ApiService, "v1"), registered);

    world.objects.retain(|key, _| key.0 != Kind::Service);
    assert_eq!(world.writes(), [Kind::Service]);
    let passed = ["Failed/APIServiceResourceIssue", "Pending/APIServiceResourcesNeedReinstall"];
    assert_eq!(world.history("server")[4..6], passed);
}
