//! Any content under a right checksum is read or refused, and none passes once it is damaged.
#![no_main]

#[path = "../../crates/store/src/backend.rs"]
mod backend;
#[path = "../../crates/store/src/backup.rs"]
mod backup;
#[path = "../../crates/store/src/compression.rs"]
mod compression;
#[path = "../../crates/store/src/error.rs"]
mod error;
#[path = "../../crates/store/src/table.rs"]
mod table;

use sha2::{Digest, Sha256};

use self::{backend::*, compression::*, error::*, table::*};

fn verify(file: &[u8]) -> Result<backup::Contents> {
    backup::Reader::new(file)?.verify()
}

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    let _ = verify(&[b"olmfleet backup ", content].concat());
    let mut file = [b"olmfleet backup 1\n", content, b"E"].concat();
    file.extend(Sha256::digest(&file));
    if verify(&file).is_ok() {
        let place = usize::from(file[file.len() - 1]) % file.len();
        assert!(verify(&file[..place]).is_err());
        file[place] ^= 1;
        assert!(verify(&file).is_err());
    }
});
