//! `olmfleet catalog`, which needs no cluster.

use std::fs;

use olmfleet_catalog::fixture::{BundleFixture, bundle, file};
use olmfleet_testbed::*;

fn run(bundles: Vec<BundleFixture>, command: &str, args: &[&str]) -> Result<Ran> {
    let directory = Scratch::new()?;
    fs::write(directory.path().join("catalog.json"), file(bundles))?;
    olmfleet(&[&["catalog", command, &directory.path().to_string_lossy()], args].concat())
}

fn sound() -> Vec<BundleFixture> {
    vec![
        bundle("app", "1.0.0").channels(&["stable", "x\"]"]).replaces("0.9.0"),
        bundle("app", "1.1.0"),
        bundle("app", "2.0.0").replaces("1.0.0").skips(&["1.1.0"]).skip_range("<1.0.0"),
        bundle("tool", "1.0.0").requires_package("app", "2.x"),
    ]
}

#[test]
fn validate_names_each_fault_and_fails() -> Result {
    let summary = "2 packages with 3 channels and 4 bundles can be served\n";
    assert_eq!(run(sound(), "validate", &[])?.ok()?, format!("0 problems; {summary}"));

    let broken = vec![bundle("bad", "1.0.0"), bundle("bad", "2.0.0")];
    let ran = run([sound(), broken.clone()].concat(), "validate", &[])?;
    assert_eq!(ran.code, Some(1));
    assert!(ran.stdout.starts_with("catalog.json: package bad is not served: "), "{ran:?}");
    assert!(ran.stdout.ends_with(&format!("\n1 problem; {summary}")), "{ran:?}");

    let report: Value = serde_json::from_str(&run(broken, "validate", &["-o", "json"])?.stdout)?;
    assert_eq!(report["problems"][0]["effect"], "packageWithheld");
    Ok(())
}

#[test]
fn validate_refuses_what_no_cluster_would_take() -> Result {
    let shipping = |api_version: &str, kind: &str, name: &str| {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
        Bundle::new("app", "1.0.0").object(object)
    };
    let old_crd = shipping("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "as.a.io");
    for (bundle, cause) in [
        (Bundle::new("app", "1.0.0+rebuild"), "its name may have only"),
        (Bundle::new(&"a".repeat(57), "1.0.0"), "its name is longer than 63"),
        (shipping("v1", "ResourceQuota", "quota"), "bundles may not hold ResourceQuota"),
        (shipping("v1", "ConfigMap", "Settings"), "the name of ConfigMap \"Settings\""),
        (old_crd, "CRD as.a.io is in apiextensions.k8s.io/v1beta1"),
    ] {
        let directory = Scratch::new()?;
        write_bundles(directory.path(), &[bundle])?;
        let ran = olmfleet(&["catalog", "validate", &directory.path().to_string_lossy()])?;
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert!(ran.stdout.contains(&format!("cannot be installed: {cause}")), "{ran:?}");
    }
    Ok(())
}

#[test]
fn the_package_manifest_layout_is_recognised() -> Result {
    let directory = Scratch::new()?;
    fs::write(directory.path().join("a.csv.yaml"), "kind: ClusterServiceVersion")?;
    fs::write(directory.path().join("a.package.yaml"), "{packageName: a, channels: []}")?;
    let said = olmfleet(&["catalog", "list", &directory.path().to_string_lossy()])?.failed()?;
    assert!(said.contains("a.package.yaml: package a is not served: the old package-"), "{said}");
    Ok(())
}

#[test]
fn list_shows_packages_or_one_packages_bundles() -> Result {
    let packages = run(sound(), "list", &["-o", "json"])?.json()?;
    assert_eq!([&packages[0]["head"], &packages[1]["name"]], ["app.v2.0.0", "tool"]);
    let expected = "\
BUNDLE        VERSION   CHANNELS   REQUIRES
tool.v1.0.0   1.0.0     stable     package app 2.x
";
    assert_eq!(run(sound(), "list", &["tool"])?.ok()?, expected);
    assert!(run(sound(), "list", &["absent"])?.failed()?.contains("no package absent"));
    Ok(())
}

#[test]
fn graph_is_text_or_mermaid() -> Result {
    let text = "\
Channel stable (default)
BUNDLE                 REPLACES     SKIP RANGE   SKIPS
app.v2.0.0 (head)      app.v1.0.0   <1.0.0       app.v1.1.0
app.v1.0.0             app.v0.9.0
app.v1.1.0 (skipped)
";
    assert_eq!(run(sound(), "graph", &["app", "--channel", "stable"])?.ok()?, text);
    let mermaid = r#"flowchart LR
  subgraph c0["stable (default)"]
    c0n0["app.v2.0.0<br>from #60;1.0.0"]
    c0n1["app.v1.0.0"]
    c0n2["app.v1.1.0"]
    c0n1 --> c0n0
    c0n2 -.-> c0n0
    c0n3(["app.v0.9.0<br>not in the channel"])
    c0n3 --> c0n1
  end
  subgraph c1["x#34;#93;"]
"#;
    let printed = run(sound(), "graph", &["app", "-o", "mermaid"])?.ok()?;
    assert!(printed.starts_with(mermaid), "{printed}");
    Ok(())
}
