//! A label selector means what its text says, and text never becomes syntax in one that is built.
#![no_main]

use olmfleet_model::labels::{Labels, Selector};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = text.parse::<Selector>() {
        assert_eq!(selector.as_str().parse::<Selector>().unwrap(), selector);
    }
    let (key, value) = text.split_once(' ').unwrap_or((text, ""));
    let labels = Labels::from([(key.to_owned(), value.to_owned())]);
    for built in [Selector::has(key), Selector::equals(key, value)].into_iter().flatten() {
        assert!(built.matches(&labels) && !built.matches(&Labels::new()));
    }
});
