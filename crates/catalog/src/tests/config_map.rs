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
