//! The hashes in generated names and labels, which must match upstream's to the letter.

use serde::Serialize;
use sha2::{Digest, Sha224};

const DIGITS: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// SHA-224, written as one unpadded base-62 number.
pub fn h62(bytes: impl AsRef<[u8]>) -> String {
    let mut number = Sha224::digest(bytes);
    let mut digits = Vec::new();
    while number.iter().any(|&byte| byte != 0) {
        let mut remainder = 0;
        for byte in &mut number {
            let dividend = remainder * 256 + usize::from(*byte);
            *byte = (dividend / 62) as u8;
            remainder = dividend % 62;
        }
        digits.push(char::from(DIGITS[remainder]));
    }
    digits.iter().rev().collect()
}

/// [`h62`] of a value as Go's JSON encoder writes it. Struct fields keep their order.
pub fn h62_json(value: &impl Serialize) -> String {
    h62(go_json(value) + "\n")
}

/// JSON as Go writes it, which escapes a few more characters.
pub fn go_json(value: &impl Serialize) -> String {
    // Only a map with keys that are not strings fails, and Kubernetes objects have none.
    let json = serde_json::to_string(value).unwrap_or_default();
    ['<', '>', '&', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(json, |json, c| json.replace(c, &format!("\\u{:04x}", u32::from(c))))
}

/// 64-bit FNV-1a, in unpadded hexadecimal.
pub fn fnv(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("{:x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_upstream() {
        assert_eq!(h62("olm/olm-operators/view"), "1Xspg12ELROt61EB7hNkNQZYeAx3gOCYxpwBSz");
        assert_eq!(h62("ns9/og/edit"), "xPHhhGtFmLwNr10EOpVDymh8PAjpnMsCsQxkD");
        assert_eq!(fnv("EtcdCluster.v1beta2.etcd.database.coreos.com"), "c571d720f17289d3");
        assert_eq!(fnv("Bar.v1.example.com"), "48e3a6c8be5f9ca");
        assert_eq!(go_json(&"a<b"), "\"a\\u003cb\"");
    }
}
