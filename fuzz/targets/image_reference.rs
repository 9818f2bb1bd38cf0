//! An image's name reads back as itself, and its URL leads to the host and path that it names.
#![no_main]

#[path = "../../crates/sources/src/oci/reference.rs"]
mod reference;

use reference::Reference;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(image) = text.parse::<Reference>() else { return };
    assert_eq!(image.to_string().parse::<Reference>().unwrap(), image);
    let path = format!("/v2/{}/manifests/{}", image.repository, image.target);
    let url = reqwest::Url::parse(&format!("https://{}{path}", image.registry())).unwrap();
    assert_eq!(url.path(), path);
    // Passwords and the allow list are matched against the name, and the URL is what is dialled.
    let host = url.host_str().unwrap();
    let port = image.registry().strip_prefix(host).expect("the URL names another host");
    assert!(port.is_empty() || port == format!(":{}", url.port_or_known_default().unwrap()));
});
