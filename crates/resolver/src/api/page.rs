//! Pages of a list. A page token is the key of the last item that was sent.

use olmfleet_store::{Order, Scan};
use prost::Message;

const DEFAULT_ITEMS: usize = 100;
const MAX_ITEMS: usize = 1000;
/// Well under the 4 MiB that gRPC clients accept.
const MAX_BYTES: usize = 2 << 20;

pub struct Page<T> {
    pub items: Vec<T>,
    /// Empty on the last page.
    pub next_token: String,
    last_key: String,
    limit: usize,
    bytes: usize,
}

impl<T: Message> Page<T> {
    pub fn new(size: u32) -> Self {
        let limit = if size == 0 { DEFAULT_ITEMS } else { MAX_ITEMS.min(size as usize) };
        let (next_token, last_key) = Default::default();
        Self { items: Vec::new(), next_token, last_key, limit, bytes: 0 }
    }

    /// Adds an item, or notes that it starts the next page.
    pub fn offer(&mut self, key: String, item: T) {
        self.bytes += item.encoded_len();
        if self.items.len() == self.limit || (self.bytes > MAX_BYTES && !self.items.is_empty()) {
            self.next_token.clone_from(&self.last_key);
        } else {
            self.items.push(item);
            self.last_key = key;
        }
    }

    pub fn is_open(&self) -> bool {
        self.next_token.is_empty()
    }
}

/// The scan that goes on where a page ended.
pub fn resume(token: &str, order: Order) -> Scan<'_> {
    Scan { prefix: "", after: Some(token).filter(|token| !token.is_empty()), order }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(size: u32, lengths: &[usize]) -> (usize, String) {
        let mut page = Page::new(size);
        for (key, length) in lengths.iter().enumerate() {
            page.offer(key.to_string(), "x".repeat(*length));
        }
        (page.items.len(), page.next_token)
    }

    #[test]
    fn a_page_ends_by_count_or_by_size_and_the_last_has_no_token() {
        assert_eq!(fill(2, &[1, 1]), (2, "".into()));
        assert_eq!(fill(2, &[1, 1, 1]), (2, "1".into()));
        assert_eq!(fill(0, &[MAX_BYTES, 1, 1]), (1, "0".into()));
    }
}
