use olmfleet_model::Gvk;
use serde_json::json;

use super::*;
use crate::BundleDirectory;

/// A bundle of package `a`. `spec` is more lines of its CSV's spec.
fn directory(version: &str, channels: &str, spec: &str) -> BundleDirectory {
    let prefix = "operators.operatorframework.io.bundle";
    let annotations = format!(
        "---\nannotations:\n  {prefix}.package.v1: a\n  {prefix}.channels.v1: {channels}\n"
    );
    let csv = format!(
        "kind: ClusterServiceVersion\nmetadata: {{name: a.v{version}}}\n\
         spec:\n  version: {version}\n  {spec}"
    );
    BundleDirectory {
        metadata: [("annotations.yaml".into(), annotations.into())].into(),
        manifests: [("csv.yaml".into(), csv.into())].into(),
    }
}

fn load(directories: &[BundleDirectory]) -> Result<Catalog, LoadError> {
    let add = |builder: &mut CatalogBuilder| {
        directories.iter().try_for_each(|files| builder.add_bundle_directory("a/x", files))
    };
    build(add).map(|(loaded, _)| loaded.catalog)
}

fn order(catalog: &Catalog, channel: &str) -> String {
    versions(catalog.package("a").unwrap().channel(channel).unwrap().ordered())
}

#[test]
fn bundles_without_edges_are_chained_by_version_in_each_channel() {
    let catalog = load(&[
        directory("1.10.0", "stable, fast", ""),
        directory("1.9.0", "stable", ""),
        directory("1.10.0-rc.1", "fast", ""),
        directory("0.1.0", "4.10", ""),
    ])
    .unwrap();
    assert_eq!(order(&catalog, "stable"), "1.10.0 1.9.0");
    assert_eq!(order(&catalog, "fast"), "1.10.0 1.10.0-rc.1");
    assert_eq!(order(&catalog, "4.10"), "0.1.0");
    assert_eq!(catalog.package("a").unwrap().default_channel().name, "stable");
}

#[test]
fn declared_edges_are_kept_and_a_gap_is_never_bridged() {
    let catalog = load(&[
        directory("1.0.0", "stable", ""),
        directory("3.0.0", "beta", "replaces: a.v2.0.0"),
        directory("4.0.0", "stable", "replaces: a.v3.0.0"),
        directory("4.1.0", "stable", ""),
        directory("5.0.0", "stable", "skips: [a.v4.1.0]"),
    ])
    .unwrap();
    assert_eq!(order(&catalog, "stable"), "5.0.0 4.0.0 3.0.0");
    assert!(problems(&catalog).contains("a: package a: bundle a.v1.0.0 is left out of channel"));
}

#[test]
fn a_bundle_with_only_skips_replaces_the_newest_that_it_leaves() {
    for (skips, expected) in
        [("a.v1.2.0", "2.0.0 1.1.0 1.0.0"), ("a.v1.2.0, a.v1.1.0", "2.0.0 1.0.0")]
    {
        let catalog = load(&[
            directory("1.0.0", "stable", ""),
            directory("1.1.0", "stable", "replaces: a.v1.0.0"),
            directory("1.2.0", "stable", "replaces: a.v1.1.0"),
            directory("2.0.0", "stable", &format!("skips: [{skips}]")),
        ])
        .unwrap();
        assert_eq!(order(&catalog, "stable"), expected);
        assert_eq!(problems(&catalog), "");
    }
}

#[test]
fn properties_come_from_manifests_and_metadata() {
    let required = "customresourcedefinitions: {required: [{name: bs.b.io, version: v1, kind: B}]}";
    let mut files = directory("1.0.0", "stable", required);
    let spec = json!({"group": "a.io", "names": {"kind": "A"}, "versions": [{"name": "v2"}]});
    let crd = json!({"kind": "CustomResourceDefinition", "spec": spec});
    files.manifests.insert("crd.json".into(), crd.to_string().into());
    files.manifests.insert("notes.txt".into(), "Remember to test.".into());
    let needs = "dependencies: [{type: olm.package, value: {packageName: c, version: '>1.0.0'}}]";
    files.metadata.insert("dependencies.yaml".into(), needs.into());

    let catalog = load(&[files]).unwrap();
    let properties = &catalog.bundles().next().unwrap().properties;
    assert_eq!(properties.provides(), [Gvk::new("a.io", "v2", "A")]);
    let requires: Vec<_> = properties.requires().iter().map(ToString::to_string).collect();
    assert_eq!(requires, ["API B (b.io/v1)", "package c >1.0.0"]);
    assert_eq!(problems(&catalog), "a/x: package a: notes.txt is ignored: it has no kind");
}

#[test]
fn an_unreadable_csv_is_named() {
    let error = load(&[directory("1.0.0", "stable", "a: b: c")]).unwrap_err().to_string();
    assert!(error.contains("this one has 0; csv.yaml is ignored: line 5"), "{error}");
}

#[test]
fn unreadable_dependencies_are_reported_and_the_bundle_serves() {
    let mut files = directory("1.0.0", "stable", "");
    files.metadata.insert("dependencies.yaml".into(), "dependencies:\n- a: b\n    c: d".into());
    files.metadata.insert("created-at".into(), "yesterday".into());
    let catalog = load(&[files]).unwrap();
    assert_eq!(catalog.problems().len(), 1);
    assert!(problems(&catalog).contains("metadata/dependencies.yaml is ignored: line 3"));
}
