//! Registries that answer otherwise than docker-registry does, played by small stand-ins.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use olmfleet_model::Digest;
use olmfleet_testbed::*;

use crate::registry::Registry;

/// A status with any headers, and a body.
type Answer = (String, Vec<u8>);

fn answer(head: &str, body: &str) -> Answer {
    (head.into(), body.into())
}

/// Answers on loopback for as long as the tests run. `answer` gets the request in lower case.
fn serve(answer: impl Fn(&str) -> Answer + Send + 'static) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let host = listener.local_addr()?.to_string();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(std::io::Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let (head, body) = answer(&request.join("\n").to_ascii_lowercase());
            let head = format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n");
            let _ = socket.write_all(&[head.into_bytes(), body].concat());
        }
    });
    Ok(host)
}

/// A catalog image with the tag `v1`, as documents by tag or digest.
#[derive(Clone)]
struct Image(HashMap<String, Vec<u8>>);

impl Image {
    /// The catalog is in `directory`, to which `/configs` is a link unless they are the same.
    fn new(directory: &str) -> Result<Self> {
        let (root, mut image) = (Scratch::new()?, Self(HashMap::new()));
        write_catalog(&root.path().join(directory), &[Bundle::new("odd", "1.0.0")])?;
        if directory != "configs" {
            std::os::unix::fs::symlink(directory, root.path().join("configs"))?;
        }
        let layer = Command::new("tar").args(["-c", "-C"]).arg(root.path()).arg(".").output()?;
        let manifest =
            json!({"config": image.add(b"{}".into()), "layers": [image.add(layer.stdout)]});
        image.0.insert("v1".into(), manifest.to_string().into());
        image.add(manifest.to_string().into());
        Ok(image)
    }

    fn add(&mut self, content: Vec<u8>) -> Value {
        let descriptor = json!({"digest": Digest::of(&content), "size": content.len()});
        self.0.insert(Digest::of(&content).to_string(), content);
        descriptor
    }

    fn answer(&self, request: &str) -> Answer {
        let name = path(request).rsplit('/').next().unwrap_or_default();
        self.0.get(name).map_or(answer("404 Not Found", ""), |body| ("200 OK".into(), body.clone()))
    }
}

fn path(request: &str) -> &str {
    request.split(' ').nth(1).unwrap_or_default()
}

/// Lists the catalog at `host`, with this entry of a Docker configuration for it.
fn list(host: &str, login: Value) -> Result<Ran> {
    let directory = Scratch::new()?;
    let file = directory.path().join("config.json");
    fs::write(&file, json!({"auths": {host: login}}).to_string())?;
    let image = format!("{host}/team/catalog:v1");
    olmfleet(&["catalog", "list", &image, "--registry-auth-file", &file.to_string_lossy()])
}

fn login() -> Value {
    json!({"auth": "password"})
}

fn is_pulled(host: &str) -> Result {
    assert!(list(host, login())?.ok()?.contains("odd.v1.0.0"));
    Ok(())
}

fn challenge(tokens: &str) -> Answer {
    let parameters = format!(r#"realm="http://{tokens}/",scope="repository:other:pull""#);
    answer(&format!("401 Unauthorized\r\nwww-authenticate: Bearer {parameters}"), "")
}

#[test]
fn head_is_not_allowed() -> Result {
    let image = Image::new("configs")?;
    is_pulled(&serve(move |request| match request.starts_with("head") {
        true => answer("405 Method Not Allowed", ""),
        false => image.answer(request),
    })?)
}

#[test]
fn a_redirect_leads_to_a_registry_that_wants_an_anonymous_token() -> Result {
    let image = Image::new("configs")?;
    let tokens = serve(|request| {
        match request.contains("other%3apull") && !request.contains("authorization") {
            true => answer("200 OK", r#"{"token": "granted"}"#),
            false => answer("403 Forbidden", ""),
        }
    })?;
    let other = serve(move |request| match request.contains("bearer granted") {
        true => image.answer(request),
        false => challenge(&tokens),
    })?;
    is_pulled(&serve(move |request| {
        answer(&format!("307 Moved\r\nlocation: http://{other}{}", path(request)), "")
    })?)
}

#[test]
fn a_private_image_is_not_found_before_logging_in() -> Result {
    let image = Image::new("configs")?;
    let tokens = serve(|request| match request.contains("basic password") {
        true => answer("200 OK", r#"{"token": "granted"}"#),
        false => answer("401 Unauthorized", ""),
    })?;
    is_pulled(&serve(move |request| match path(request) {
        "/v2/" => challenge(&tokens),
        _ if request.contains("bearer granted") => image.answer(request),
        _ => answer("404 Not Found", ""),
    })?)
}

#[test]
fn the_token_is_empty_beside_an_access_token() -> Result {
    let image = Image::new("configs")?;
    let tokens = serve(|_| answer("200 OK", r#"{"token": "", "access_token": "granted"}"#))?;
    is_pulled(&serve(move |request| match request.contains("bearer granted") {
        true => image.answer(request),
        false => challenge(&tokens),
    })?)
}

#[test]
fn only_one_platform_of_an_index_was_mirrored() -> Result {
    let mut image = Image::new("configs")?;
    let entry = |architecture: &str, manifest: &[u8]| {
        let platform = json!({"os": "linux", "architecture": architecture});
        json!({"digest": Digest::of(manifest), "size": manifest.len(), "platform": platform})
    };
    let index = json!({"manifests": [entry("amd64", b"absent"), entry("arm64", &image.0["v1"])]});
    image.0.insert("v1".into(), index.to_string().into());
    image.add(index.to_string().into());
    is_pulled(&serve(move |request| image.answer(request))?)
}

#[test]
fn the_catalog_is_behind_a_link() -> Result {
    let image = Image::new("var/catalog")?;
    is_pulled(&serve(move |request| image.answer(request))?)
}

#[test]
fn a_short_pause_is_waited_out() -> Result {
    let (image, is_busy) = (Image::new("configs")?, AtomicBool::new(true));
    is_pulled(&serve(move |request| match is_busy.swap(false, Ordering::Relaxed) {
        true => answer("429 Too Many Requests\r\nretry-after: 1", ""),
        false => image.answer(request),
    })?)
}

#[test]
fn a_refusal_quotes_the_registry() -> Result {
    let errors = r#"{"errors": [{"code": "DENIED", "message": "the image is not signed"}]}"#;
    let said = list(&serve(|_| answer("412 Precondition Failed", errors))?, login())?.failed()?;
    assert!(said.contains("412 Precondition Failed: the image is not signed"), "{said}");
    Ok(())
}

#[test]
fn an_unusable_login_is_named() -> Result {
    let host = serve(|_| answer("401 Unauthorized", ""))?;
    for (login, cause) in [(json!({"auth": "s3cr:t"}), "in base64"), (json!({}), "helpers")] {
        let said = list(&host, login)?.failed()?;
        assert!(said.contains(cause) && !said.contains("s3cr"), "{said}");
    }
    Ok(())
}

#[test]
#[ignore = "needs Debian's docker-registry"]
fn a_self_signed_certificate_is_trusted_only_when_given_and_for_its_host() -> Result {
    let (registry, certificate) = Registry::self_signed("self-signed")?;
    let image = registry.push_catalog("catalog:v1", &[Bundle::new("odd", "1.0.0")])?;
    let list = |image: &str| {
        olmfleet(&["catalog", "list", image, "--registry-ca", &certificate.to_string_lossy()])
    };
    assert!(list(&image)?.ok()?.contains("odd.v1.0.0"));
    assert!(list(&image.replace("127.0.0.1", "localhost"))?.failed()?.contains("not valid for"));
    assert!(olmfleet(&["catalog", "list", &image])?.failed()?.contains("invalid peer certificate"));
    Ok(())
}
