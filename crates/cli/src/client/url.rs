//! The resolver's URL.

use std::fmt;
use std::str::FromStr;

use tonic::transport::Uri;

/// `https://HOST:PORT`, or `http://` on loopback.
#[derive(Clone, Debug)]
pub struct ResolverUrl {
    secure: bool,
    host: String,
    port: Option<u16>,
}

impl ResolverUrl {
    pub fn is_secure(&self) -> bool {
        self.secure
    }

    pub fn is_loopback(&self) -> bool {
        olmfleet_sources::is_loopback(&self.host)
    }
}

impl FromStr for ResolverUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected https://HOST:PORT";
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("https", text.trim()));
        let rest = rest.trim_end_matches('/');
        let uri: Uri = format!("https://{rest}").parse().map_err(|_| FORM)?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(FORM)?.to_owned();
        let url = Self { secure: scheme == "https", host, port: uri.port_u16() };
        match scheme {
            // Whatever else was written, such as a path, a password or a bad port, would be lost.
            _ if url.to_string() != format!("{scheme}://{rest}") => Err(FORM),
            "http" if !url.is_loopback() => Err("http:// is for loopback only; use https://"),
            _ => Ok(url),
        }
    }
}

impl fmt::Display for ResolverUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.secure { "https" } else { "http" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_the_default_and_plaintext_stays_on_loopback() {
        let read = |text: &str| text.parse::<ResolverUrl>().map(|url| url.to_string()).ok();
        assert_eq!(read("fleet.example:8443").as_deref(), Some("https://fleet.example:8443"));
        assert_eq!(read("http://[::1]:1/\n").as_deref(), Some("http://[::1]:1"));
        for bad in ["", "http://fleet.example", "grpc://a", "a/b", "u:p@a", "a:99999", "a b"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
