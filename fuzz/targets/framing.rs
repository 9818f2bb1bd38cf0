//! A stream gives the same messages wherever it is cut, and a blob arrives whole or not at all.
#![no_main]

#[path = "../../crates/protocol/src/blobs.rs"]
mod blobs;
#[path = "../../crates/resolver/src/sessions/framing.rs"]
mod framing;

use bytes::{Bytes, BytesMut};
use olmfleet_model::Digest;

/// In place of the generated code.
mod v1 {
    pub struct BlobChunk {
        pub digest: String,
        pub size: u64,
        pub offset: u64,
        pub data: bytes::Bytes,
    }
}

const LIMIT: usize = 64;
const BLOB: &[u8] = b"blob";

fn messages(stream: &[u8], piece: usize) -> (Vec<Bytes>, Option<framing::BadFrame>) {
    let (mut unread, mut messages) = (BytesMut::new(), Vec::new());
    for piece in stream.chunks(piece) {
        unread.extend_from_slice(piece);
        while let Some(next) = framing::take_message(&mut unread, LIMIT).transpose() {
            match next {
                Ok(message) => messages.push(message),
                Err(error) => return (messages, Some(error)),
            }
        }
        assert!(unread.len() < framing::HEADER + LIMIT);
    }
    (messages, None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece, stream)) = input.split_first() else { return };
    let read = messages(stream, usize::MAX);
    assert_eq!(messages(stream, usize::from(piece) + 1), read);

    let mut assembler = blobs::Assembler::new(Digest::of(BLOB), 16);
    for message in read.0 {
        let [size, offset, ..] = message[..] else { continue };
        // Negative ones stand for the largest.
        let [size, offset] = [size, offset].map(|byte| i64::from(byte as i8) as u64);
        let chunk = v1::BlobChunk { digest: String::new(), size, offset, data: message.slice(2..) };
        match assembler.add(&chunk) {
            Ok(Some(blob)) => assert_eq!(blob, BLOB),
            Ok(None) => {}
            Err(_) => return,
        }
    }
});
