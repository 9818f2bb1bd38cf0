//! The images that a key of a Docker configuration stands for: never more than for the kubelet.

use super::config::below;
use super::reference::{DOCKER_HUB, Reference, is_host};

/// The key that `docker login` writes for Docker Hub.
const HUB_INDEX: &str = "index.docker.io";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    /// Each label may hold `*`, which stands for any text within that label.
    host: String,
    /// Empty unless the key has one. No default is filled in.
    port: String,
    /// Limits it to repositories under this path, unless it is empty.
    path: String,
}

impl Scope {
    pub fn parse(key: &str) -> Option<Self> {
        let key = key.strip_prefix("https://").or(key.strip_prefix("http://")).unwrap_or(key);
        let (authority, path) = key.split_once('/').unwrap_or((key, ""));
        let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
        let authority = authority.to_ascii_lowercase();
        let (host, port) = split_port(&authority);
        // Images are named by `docker.io` and pulled from this.
        let host = if host == "registry-1.docker.io" { DOCKER_HUB } else { host };
        let is_valid = host.contains('*') && !port.contains('*') || is_host(&authority);
        is_valid.then(|| Self { host: host.into(), port: port.into(), path: path.into() })
    }

    pub fn covers(&self, image: &Reference) -> bool {
        let (host, port) = split_port(&image.registry);
        let (globs, labels) = (self.host.split('.'), host.split('.'));
        let is_within = match self.path.is_empty() || self.path.ends_with('/') {
            true => image.repository.starts_with(&self.path),
            false => below(&image.repository, &self.path).is_some(),
        };
        is_within
            && port == self.port
            && globs.clone().count() == labels.clone().count()
            && globs.zip(labels).all(|(glob, label)| matches(glob, label))
    }

    /// Whether it counts for `image` if no key covers that.
    pub fn is_fallback_for(&self, image: &Reference) -> bool {
        let Self { host, port, path } = self;
        image.registry == DOCKER_HUB && host == HUB_INDEX && port.is_empty() && path.is_empty()
    }

    /// Greater for the key to try first.
    pub fn specificity(&self) -> (bool, usize) {
        (!self.host.contains('*'), self.path.len())
    }
}

fn split_port(authority: &str) -> (&str, &str) {
    let in_brackets = authority.ends_with(']');
    authority.rsplit_once(':').filter(|_| !in_brackets).unwrap_or((authority, ""))
}

fn matches(glob: &str, label: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else { return glob == label };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = label.strip_prefix(start).and_then(|label| label.strip_suffix(end));
    let unmatched = between.and_then(|between| {
        middle.split('*').try_fold(between, |left, part| Some(left.split_once(part)?.1))
    });
    unmatched.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_covers_no_more_than_for_the_kubelet() {
        for (key, covered, others) in [
            (
                "*.example.com",
                "a.example.com/x",
                "example.com/x a.b.example.com/x a.example.com:1/x",
            ),
            ("*.dkr.ecr.*.aws.com", "1.dkr.ecr.eu.aws.com/x", "1.dkr.ecr.a.b.aws.com/x"),
            ("a*b*a.example", "aba.example/x a1b2a.example/x", "aa.example/x ab.example/x"),
            ("a*a.example", "aa.example/x", "a.example/x"),
            ("*", "localhost/x", "r.example/x"),
            ("*.docker.io", "a.docker.io/x", "docker.io/x"),
            ("r.example", "r.example/x", "r.example:443/x r.example.org/x a.r.example/x"),
            ("r.example:443", "r.example:443/x", "r.example/x"),
            ("r.example:*", "", "r.example/x r.example:1/x"),
            ("[::1]:5000", "[::1]:5000/x", "[::1]/x"),
            ("https://r.example/v2/", "r.example/x", ""),
            ("http://r.example/v2/team", "r.example/team/x", "r.example/x r.example/v2/team/x"),
            ("r.example/v2", "r.example/v2/x", "r.example/x"),
            ("r.example/team/", "r.example/team/x", "r.example/team"),
            ("r.example/*", "", "r.example/x"),
            ("oci://r.example", "", "r.example/x"),
            ("docker.io/team", "team/x", "x"),
            ("index.docker.io/team", "", "team/x"),
        ] {
            let covers = |image: &str| {
                let image = image.parse().unwrap();
                Scope::parse(key)
                    .is_some_and(|key| key.covers(&image) || key.is_fallback_for(&image))
            };
            assert!(covered.split_whitespace().all(covers), "{key}");
            assert!(!others.split_whitespace().any(covers), "{key}");
        }
    }
}
