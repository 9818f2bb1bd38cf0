//! A ConfigMap catalog with any edit is refused, or gives an index that reads back the same.
#![no_main]

use olmfleet_catalog::{Catalog, CatalogBuilder, DiscardBlobs};

/// Random text would seldom get past the YAML reader, so the input edits this.
const DATA: [(&str, &str); 3] = [
    (
        "customResourceDefinitions",
        "- metadata: {name: as.a.io}\n  spec: {group: a.io, version: v1, names: {kind: A}}\n",
    ),
    (
        "clusterServiceVersions",
        "- metadata: {name: a.v1}\n  spec: {version: 1.0.0}\n\
         - metadata: {name: a.v2, annotations: {olm.skipRange: <2.0.0}}\n  spec:\n    \
         version: 2.0.0\n    replaces: a.v1\n    \
         customresourcedefinitions: {owned: [{name: as.a.io, version: v1, kind: A}]}\n",
    ),
    ("packages", "- {packageName: a, channels: [{name: alpha, currentCSV: a.v2}]}\n"),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [key, start, removed, inserted @ ..] = input else { return };
    let mut data = DATA.map(|(key, text)| (key.to_owned(), text.to_owned()));
    let text = &mut data[usize::from(*key) % DATA.len()].1;
    let start = usize::from(*start).min(text.len());
    let end = (start + usize::from(*removed)).min(text.len());
    text.replace_range(start..end, &String::from_utf8_lossy(inserted));

    let mut builder = CatalogBuilder::new(&DiscardBlobs);
    let Ok(loaded) = builder.add_config_map(&data.into()).and_then(|()| builder.finish()) else {
        return;
    };
    let index = loaded.catalog.to_bytes();
    assert_eq!(Catalog::from_bytes(&index).unwrap().to_bytes(), index);
});
