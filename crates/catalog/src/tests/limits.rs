//! Small inputs that stand for much more.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use olmfleet_model::Property;
use serde_json::json;

use super::*;
use crate::fixture::{bundle, file};
use crate::{BundleDirectory, DeclaredBundle, documents};

const REFUSAL: &str = "aliases expand the input past the limit of 16 MiB";

/// 10 KB that expand to 6 MB, so that one input has room for two.
fn expanding() -> String {
    format!("kind: Large\na: &a {}\nb: [{}]\n", "x".repeat(8000), "*a,".repeat(750))
}

fn config_map(csvs: &str, crds: &str, packages: &str) -> Result<Catalog, LoadError> {
    let data = [
        ("clusterServiceVersions", csvs),
        ("customResourceDefinitions", crds),
        ("packages", packages),
    ];
    let data = data.map(|(key, text)| (key.to_owned(), text.to_owned())).into();
    build(|builder| builder.add_config_map(&data)).map(|(loaded, _)| loaded.catalog)
}

#[test]
fn the_documents_of_a_stream_share_one_limit_on_aliases() {
    let outcomes = |first: String| {
        let stream = [first.clone(), first, expanding(), "a: &a 1\nb: *a\n".into()].join("---\n");
        let refused = |error: crate::InvalidDocument| error.to_string().contains(REFUSAL);
        documents(stream.as_bytes()).map(|read| read.is_err_and(refused)).collect::<Vec<_>>()
    };
    assert_eq!(outcomes(expanding()), [false, false, true, false]);
    assert_eq!(outcomes(expanding() + "c: d: e\n"), [false, false, true, false]);
    let many_nodes = format!("a: &a [{}]\nb: [{}]\n", "0,".repeat(300), "*a,".repeat(300));
    assert_eq!(outcomes(many_nodes), [false, false, true, false]);
}

#[test]
fn so_do_the_files_of_a_catalog_and_the_manifests_in_them() {
    let (loaded, _) = build(|builder| {
        builder.add_file("a.yaml", format!("schema: other\n{}", expanding()).as_bytes())?;
        builder.add_file("b.yaml", format!("schema: other\n{}", expanding()).as_bytes())?;
        let object = json!({"data": BASE64_STANDARD.encode(expanding())});
        builder.add_bundle(DeclaredBundle {
            package: "inline".into(),
            name: "inline.v1".into(),
            properties: vec![Property::new("olm.bundle.object", object)],
            ..DeclaredBundle::default()
        })?;
        builder.add_file("sound.json", file([bundle("app", "1.0.0")]).as_ref())
    })
    .unwrap();
    assert!(problems(&loaded.catalog).contains(REFUSAL), "{}", problems(&loaded.catalog));
    assert!(loaded.catalog.package("app").is_some());
}

#[test]
fn a_bundle_is_refused_whole_for_a_manifest_past_the_limit() {
    let mut files = BundleDirectory::default();
    files.manifests.insert("csv".into(), "kind: ClusterServiceVersion".into());
    files.manifests.extend(["a", "b", "c"].map(|name| (name.into(), expanding().into())));
    let error = files.content(&mut Vec::new()).unwrap_err();
    assert_eq!(error.to_string(), format!("c: line 1: {REFUSAL}"));
}

#[test]
fn a_config_map_cannot_multiply_its_manifests() {
    let padding = "x".repeat(500_000);
    let csv =
        format!("- metadata: {{name: a.v1}}\n  spec: {{version: 1.0.0, description: {padding}}}");
    let channel = |n| format!("{{name: c{n}, currentCSV: a.v1}},");
    let channels: String = (0..300).map(channel).collect();
    let package = |n| format!("- {{packageName: p{n}, channels: [{}]}}\n", channel(0));
    let many_channels = format!("- {{packageName: a, defaultChannel: c0, channels: [{channels}]}}");
    let dense = csv.replace(&padding, &format!("x, maps: [{}]", "{a},".repeat(1000)));
    for (csv, packages) in [(csv, many_channels), (dense, (0..300).map(package).collect())] {
        let error = config_map(&csv, "", &packages).unwrap_err().to_string();
        assert_eq!(error, "the catalog has more than the limit of 128 MiB once parsed");
    }

    let owned = "{name: as.a.io},".repeat(2_000);
    let csv = format!(
        "- metadata: {{name: a.v1}}\n  \
           spec: {{version: 1.0.0, customresourcedefinitions: {{owned: [{owned}]}}}}"
    );
    let crd = format!("- {{metadata: {{name: as.a.io}}, padding: {}}}", &padding[..100_000]);
    assert!(config_map(&csv, &crd, &package(0)).unwrap().package("p0").is_some());
}

#[test]
fn json_is_measured_before_it_is_parsed() {
    let dense = format!(r#"{{"a": [{}0]}}"#, r#"{"":0},"#.repeat(500_000));
    let error = documents(dense.as_bytes()).next().unwrap().unwrap_err().to_string();
    assert_eq!(error, "line 1: once parsed, the document is larger than the limit of 256 MiB");
    let index = Catalog::from_bytes(format!("olmfleet.index.v1\n{dense}").as_bytes());
    assert!(index.unwrap_err().to_string().contains("once parsed"));

    let quoted = json!({"a": dense}).to_string();
    assert!(documents(quoted.as_bytes()).next().unwrap().is_ok());
}

#[test]
fn only_manifests_that_are_kept_count_against_their_limit() {
    let csv = json!({"kind": "ClusterServiceVersion"});
    let object = json!({"data": BASE64_STANDARD.encode(csv.to_string())});
    let add_to_full = |fixture| {
        build(|builder| {
            builder.enter_file("earlier", 2 * crate::limits::CATALOG_MANIFESTS)?;
            builder.manifest_bytes = crate::limits::CATALOG_MANIFESTS;
            builder.add_file("a.json", file([fixture]).as_ref())
        })
    };
    assert!(add_to_full(bundle("a", "1.0.0").property("olm.bundle.object", object)).is_ok());
    let error = add_to_full(bundle("a", "1.0.0").manifests([csv])).unwrap_err().to_string();
    assert!(error.ends_with("1024 MiB in bundles without an image"), "{error}");
}
