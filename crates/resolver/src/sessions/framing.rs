//! Cuts the bytes of a gRPC stream into messages.

use bytes::{Buf, Bytes, BytesMut};

/// A message follows a byte that says whether it is compressed, and four that give its length.
pub const HEADER: usize = 5;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadFrame {
    #[error("the resolver takes no compressed messages")]
    Compressed,
    #[error("a message has {length} bytes; the limit is: {limit} bytes")]
    TooLarge { length: usize, limit: usize },
}

/// Takes the first message off `unread`, if all of it is there.
pub fn take_message(unread: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, BadFrame> {
    let Some(&[compressed, ref length @ ..]) = unread.first_chunk::<HEADER>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*length) as usize;
    if compressed != 0 {
        return Err(BadFrame::Compressed);
    }
    if length > limit {
        return Err(BadFrame::TooLarge { length, limit });
    }
    if unread.len() < HEADER + length {
        return Ok(None);
    }
    unread.advance(HEADER);
    let message = unread.split_to(length).freeze();
    if unread.is_empty() {
        *unread = BytesMut::new();
    }
    Ok(Some(message))
}
