use serde_json::{Value, json};

use crate::{documents, limits};

fn read(bytes: impl AsRef<[u8]>) -> Vec<Result<Value, String>> {
    documents(bytes.as_ref()).map(|document| document.map_err(|error| error.to_string())).collect()
}

#[test]
fn a_stream_reads_the_same_however_it_was_saved() {
    let clean = "a: |\n  x\n  y\n---\nb: [1]\n";
    let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    let expected = [Ok(json!({"a": "x\ny\n"})), Ok(json!({"b": [1]}))];
    assert_eq!(read(utf16.collect::<Vec<_>>()), expected);
    for text in [
        clean,
        &clean.replace('\n', "\r\n"),
        &format!("\u{feff}{}", clean.replace("b:", "\u{feff}b:")),
        &format!("# title\n%YAML 1.1\n---\n---\n\n--- # first\n{clean}...\n---\n# end"),
        "{\"a\": \"x\\ny\\n\"}{\"b\": [1]}",
        "# generated\n{\n \"a\": \"x\\ny\\n\"\n}\n---\n{\"b\": [1]} # last\n",
        "// exported\n{\"a\": \"x\\ny\\n\"}\n// second\n{\"b\": [1]}",
        "{a: \"x\\ny\\n\"}\n--- {b: [1]}",
    ] {
        assert_eq!(read(text), expected, "{text:?}");
    }
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let text = "mode: 0644\non: yes\nday: 2020-01-02\ntwice: 1\ntwice: 2\nq: '1.10'\nop: =";
    let expected =
        json!({"mode": 420, "on": true, "day": "2020-01-02", "twice": 2, "q": "1.10", "op": "="});
    assert_eq!(read(text), [Ok(expected)]);
}

#[test]
fn a_bad_document_names_its_line_and_spares_the_others() {
    let read = read("a: 1\n---\n# note\nb: 1\nc: d: e\n---\n{\"f\": 1}\n{\"g\": }\n---\nh: 1");
    let outcomes: Vec<_> =
        read.iter().map(|document| document.as_ref().map_or_else(|e| &e[..7], |_| "ok")).collect();
    assert_eq!(outcomes, ["ok", "line 5:", "ok", "line 8:", "ok"], "{read:?}");
    assert_eq!(self::read(b"a: 1\nb: caf\xe9"), [Err("line 2: the file is not UTF-8 text".into())]);
}

#[test]
fn nesting_is_accepted_up_to_the_limit_in_both_formats() {
    for (open, close) in [("{\"a\":", "}"), ("{a: ", "}"), ("- ", "")] {
        let nested = |depth| read(format!("{}1{}", open.repeat(depth), close.repeat(depth)));
        assert!(nested(limits::NESTING)[0].is_ok(), "{open}");
        assert!(nested(limits::NESTING + 1)[0].is_err(), "{open}");
        assert!(nested(100_000)[0].is_err(), "{open}");
    }
}

#[test]
fn huge_documents_and_alias_bombs_are_refused() {
    let filler = "x".repeat(limits::DOCUMENT_BYTES);
    for text in [format!("a: {filler}"), format!("{{\"a\": \"{filler}\"}}")] {
        let refusal = "line 1: the document is larger than the limit of 64 MiB";
        assert_eq!(read(text), [Err(refusal.into())]);
    }
    let level = |n: usize| format!("l{}: &l{0} [{}]\n", n + 1, format!("*l{n},").repeat(10));
    let bomb = format!("l0: &l0 x\n{}", (0..12).map(level).collect::<String>());
    assert!(read(bomb)[0].is_err());
}
