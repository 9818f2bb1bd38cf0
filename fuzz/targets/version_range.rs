//! A range is read or refused, and `||` means "or".
#![no_main]

use olmfleet_model::{Version, VersionRange};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let versions = text.split(' ').filter_map(|word| Version::parse_tolerant(word).ok());
    let versions: Vec<_> = versions.chain([Version::new(1, 2, 3)]).collect();
    for version in &versions {
        assert_eq!(version.to_string().parse().as_ref(), Ok(version));
    }
    let Ok(range) = text.parse::<VersionRange>() else { return };
    let wider: VersionRange = format!("1.2.3 || {range}").parse().unwrap();
    for version in &versions {
        let expected = range.contains(version) || *version == Version::new(1, 2, 3);
        assert_eq!(wider.contains(version), expected);
    }
});
