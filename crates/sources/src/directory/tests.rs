use std::os::unix::fs::symlink;

use olmfleet_catalog::{
    DiscardBlobs,
    fixture::{bundle, file},
};
use tempfile::TempDir;

use super::*;

const ANNOTATIONS: &str = "annotations:
  operators.operatorframework.io.bundle.package.v1: tree
  operators.operatorframework.io.bundle.channels.v1: stable
";
const CSV: &str =
    "{kind: ClusterServiceVersion, metadata: {name: tree.v1}, spec: {version: 1.0.0}}";

fn directory(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn package(name: &str) -> String {
    file([bundle(name, "1.0.0")])
}

/// The names of the packages, then the problems.
fn outcome(root: &Path) -> Vec<String> {
    let catalog = load(root, &DiscardBlobs).unwrap().catalog;
    let names = catalog.packages().map(|package| package.name.to_string());
    names.chain(catalog.problems().iter().map(ToString::to_string)).collect()
}

#[test]
fn an_indexignore_applies_to_its_own_directory() {
    let root = directory(&[
        ("a/.indexignore", "\u{feff}*.md\r\n# notes\r\n*.json\r\n!catalog.json\r\n"),
        ("a/README.md", "Hello"),
        ("a/catalog.json", &package("a")),
        ("a/old.json", &package("a")),
        ("b/old.json", &package("b")),
        (".git/HEAD", "ref: refs/heads/main"),
    ]);
    assert_eq!(outcome(root.path()), ["a", "b"]);
    assert_eq!(outcome(&root.path().join("b/old.json")), ["b"]);
}

#[test]
fn bundles_and_catalog_files_load_side_by_side() {
    let root = directory(&[
        ("a.json", &package("a")),
        ("tree/ci.yaml", "updateGraph: semver-mode"),
        ("tree/1.0.0/metadata/annotations.yaml", ANNOTATIONS),
        ("tree/1.0.0/manifests/csv.yaml", CSV),
        ("tree/1.0.0/tests/scorecard/config.yaml", "kind: Configuration"),
    ]);
    let bundle = root.path().join("tree/1.0.0");
    assert_eq!(outcome(root.path()), ["a", "tree"]);
    assert_eq!(outcome(&bundle), ["tree"]);
    assert_eq!(read_bundle(&bundle).unwrap().csv()["metadata"]["name"], "tree.v1");
}

#[test]
fn links_are_followed_only_within_the_root() {
    let parent = directory(&[("root/..data/a.json", &package("a")), ("out/b.json", &package("b"))]);
    let root = parent.path().join("root");
    for (link, target) in
        [("a.json", "..data/a.json"), ("b.json", "../out/b.json"), ("c", "../out")]
    {
        symlink(target, root.join(link)).unwrap();
    }
    let refusal = |name| format!("{name}: the path leads out of the directory");
    assert_eq!(outcome(&root), ["a".into(), refusal("b.json"), refusal("c")]);
}

#[test]
fn a_bundle_cannot_name_manifests_outside_itself() {
    let annotations =
        format!("{ANNOTATIONS}  operators.operatorframework.io.bundle.manifests.v1: ../out");
    let parent =
        directory(&[("in/metadata/annotations.yaml", &annotations), ("out/csv.yaml", CSV)]);
    let error = read_bundle(&parent.path().join("in")).unwrap_err().to_string();
    assert!(error.ends_with("../out: the path leads out of the directory"), "{error}");
}

#[test]
fn an_oversized_file_is_refused_unread_and_an_empty_directory_is_an_error() {
    let root = directory(&[("a.json", &package("a"))]);
    File::create(root.path().join("huge")).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(outcome(root.path()), ["a", "huge: it is larger than the limit of 256 MiB"]);
    assert!(matches!(load(directory(&[]).path(), &DiscardBlobs), Err(Error::Empty)));
}
