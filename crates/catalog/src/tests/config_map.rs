use serde_json::json;

use super::*;

const CRDS: &str = "
- metadata: {name: as.a.io}
  spec: {group: a.io, version: v1, names: {kind: A}}
- metadata: {name: incomplete.a.io}
";

const CSVS: &str = "
- metadata: {name: a.v1}
  spec: {version: 1.0.0}
- metadata: {name: a.v2, annotations: {olm.skipRange: <2.0.0}}
  spec: {version: 2.0.0, replaces: a.v1, customresourcedefinitions: {owned: [{name: as.a.io}]}}
- metadata: {name: b.v1}
  spec: {version: 1.0.0, customresourcedefinitions: {owned: [{name: bs.b.io}]}}
";

const PACKAGES: &str = "
- {packageName: a, channels: [{name: alpha, currentCSV: a.v2}]}
- {packageName: b, channels: [{name: alpha, currentCSV: b.v1}]}
- {packageName: c, channels: [{name: alpha, currentCSV: c.v1}]}
";

fn load(data: &[(&str, &str)]) -> Result<Catalog, LoadError> {
    let data = data.iter().map(|&(key, text)| (key.into(), text.into())).collect();
    build(|builder| builder.add_config_map(&data)).map(|(loaded, _)| loaded.catalog)
}

#[test]
fn a_channel_is_the_walk_from_its_head_and_only_owned_crds_count() {
    let data = [
        ("customResourceDefinitions", CRDS),
        ("clusterServiceVersions", CSVS),
        ("packages", PACKAGES),
    ];
    let catalog = load(&data).unwrap();
    let channel = catalog.package("a").unwrap().default_channel();
    assert_eq!(versions(channel.ordered()), "2.0.0 1.0.0");
    assert!(channel.head().upgrades("other", Some(&olmfleet_model::Version::new(1, 5, 0))));
    assert_eq!(
        channel.head().bundle.properties.provides(),
        [olmfleet_model::Gvk::new("a.io", "v1", "A")]
    );
    assert_eq!(
        problems(&catalog),
        "packages: package b is not served: bundle b.v1: it owns bs.b.io, not in \
         customResourceDefinitions\n\
         packages: package c is not served: the currentCSV c.v1 is not in clusterServiceVersions"
    );
}

#[test]
fn a_missing_key_is_named() {
    let error = load(&[("clusterServiceVersions", CSVS)]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "no package can be served: packages: the ConfigMap has no such key"
    );
}

#[test]
fn a_bundle_name_cannot_pass_for_a_list_of_others() {
    let csvs = "- {metadata: {name: 'a.v1,b.v1'}, spec: {version: 1.0.0}}";
    let packages = "- {packageName: a, channels: [{name: alpha, currentCSV: 'a.v1,b.v1'}]}";
    let refusal = load(&[("clusterServiceVersions", csvs), ("packages", packages)]).err().unwrap();
    assert!(refusal.to_string().contains("has a comma"), "{refusal}");
}

#[test]
fn each_bundle_gets_the_crd_with_the_versions_that_it_owns() {
    let crds = "
- {metadata: {name: as.a.io}, spec: {versions: [{name: v1}]}}
- {metadata: {name: as.a.io}, spec: {versions: [{name: v1}, {name: v2}]}}
- {metadata: {name: as.a.io}, spec: {version: v3}}
";
    let provided = |owned: &[&str]| {
        let owned: Vec<_> =
            owned.iter().map(|v| json!({"name": "as.a.io", "version": v})).collect();
        let spec = json!({"version": "1.0.0", "customresourcedefinitions": {"owned": owned}});
        let csvs = json!([{"metadata": {"name": "a.v1"}, "spec": spec}]).to_string();
        let catalog = load(&[
            ("customResourceDefinitions", crds),
            ("clusterServiceVersions", &csvs),
            ("packages", "- {packageName: a, channels: [{name: alpha, currentCSV: a.v1}]}"),
        ])?;
        let apis = catalog.bundles().flat_map(|bundle| bundle.properties.provides());
        Ok::<_, LoadError>(apis.map(|api| &*api.version).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(provided(&["v1"]).unwrap(), "v1");
    assert_eq!(provided(&["v1", "v2"]).unwrap(), "v1 v2");
    assert_eq!(provided(&["v3"]).unwrap(), "v3");
    assert!(provided(&["v4"]).unwrap_err().to_string().contains(r#"as.a.io at {"v4"}"#));
}

#[test]
fn packages_are_read_as_olm_reads_them() {
    let packages = "
- {packageName: PackageA, channels: [{name: alpha, currentCSV: a.v1}]}
- {packageName: twice, channels: [{name: first, currentCSV: absent}]}
- {packageName: twice, channels: [{name: last, currentCSV: a.v1}]}
- {packageName: sole, defaultChannel: absent, channels: [{name: alpha, currentCSV: a.v1}]}
- packageName: unsure
  defaultChannel: absent
  channels: [{name: alpha, currentCSV: a.v1}, {name: beta, currentCSV: a.v1}]
";
    let catalog = load(&[("clusterServiceVersions", CSVS), ("packages", packages)]).unwrap();
    let served = catalog.packages().map(|p| format!("{}/{}", p.name, p.default_channel().name));
    assert_eq!(Vec::from_iter(served), ["PackageA/alpha", "sole/alpha", "twice/last"]);
    assert_eq!(catalog.problems().len(), 1);
    assert!(problems(&catalog).contains("unsure is not served: its default channel"));
}
