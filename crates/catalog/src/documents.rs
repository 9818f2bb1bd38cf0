//! Streams of JSON or YAML documents, as people save them.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use olmfleet_model::footprint;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::unique_keys::UniqueKeys;
use crate::{AliasBudget, limits};

/// A JSON document of up to this length is within the limits whatever it holds.
const SMALL_DOCUMENT: usize = 1 << 20;

/// A document that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct InvalidDocument {
    line: usize,
    cause: String,
    is_past_limit: bool,
}

/// The non-empty documents of a JSON or YAML stream.
///
/// Byte order marks, UTF-16 and line endings make no difference. After a bad document, reading
/// goes on at the next `---`.
pub fn documents(bytes: &[u8]) -> impl Iterator<Item = Result<Value, InvalidDocument>> + '_ {
    documents_within(bytes, AliasBudget::default())
}

/// Like [`documents`], for a stream that is one part of a larger input.
pub fn documents_within(
    bytes: &[u8],
    aliases: AliasBudget,
) -> impl Iterator<Item = Result<Value, InvalidDocument>> + '_ {
    read(bytes, aliases, DuplicateKeyPolicy::LastWins)
}

/// Like [`documents_within`], but a repeated key is an error. Published catalogs have some.
pub fn strict_documents(
    bytes: &[u8],
    aliases: AliasBudget,
) -> impl Iterator<Item = Result<Value, InvalidDocument>> + '_ {
    read(bytes, aliases, DuplicateKeyPolicy::Error)
}

fn read(
    bytes: &[u8],
    aliases: AliasBudget,
    repeats: DuplicateKeyPolicy,
) -> impl Iterator<Item = Result<Value, InvalidDocument>> + '_ {
    let (text, failure) = match decode(bytes) {
        Ok(text) => (text, None),
        Err(error) => (Cow::default(), Some(Err(error))),
    };
    let mut stream =
        Stream { text, aliases, repeats, position: 0, section_end: 0, line: 1, in_json: false };
    let documents = std::iter::from_fn(move || stream.next_document());
    failure.into_iter().chain(documents).filter(|document| !matches!(document, Ok(Value::Null)))
}

/// Reads the first YAML document into `T`. A `String` keeps a scalar's spelling, as in `4.10`.
pub(crate) fn first_document<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, InvalidDocument> {
    let text = decode(bytes)?;
    let start = blank_prefix(&text);
    let section = &text[start..start + section_length(&text[start..])];
    yaml(section, &AliasBudget::none(), DuplicateKeyPolicy::LastWins)
        .map_err(|error| error.counted_from(1 + text[..start].matches('\n').count()))
}

impl InvalidDocument {
    fn new(line: usize, cause: impl ToString) -> Self {
        let mut cause = cause.to_string();
        cause.truncate(cause.find(", set DuplicateKeyPolicy").unwrap_or(cause.len()));
        // The parsers count from the start of the document, which would mislead.
        cause.truncate(cause.rfind(" at line ").unwrap_or(cause.len()));
        Self { line: line.max(1), cause, is_past_limit: false }
    }

    pub(crate) fn is_past_limit(&self) -> bool {
        self.is_past_limit
    }

    fn too_large() -> Self {
        Self::past_limit("the document is larger than", limits::DOCUMENT_BYTES)
    }

    fn past_limit(what: &str, limit: usize) -> Self {
        let cause = format!("{what} the limit of {}", limits::mebibytes(limit));
        Self { line: 1, cause, is_past_limit: true }
    }

    fn counted_from(self, first_line: usize) -> Self {
        Self { line: self.line + first_line - 1, ..self }
    }
}

/// A position in a stream. A section reaches to the next `---` and holds one YAML document or any
/// number of JSON ones.
struct Stream<'a> {
    text: Cow<'a, str>,
    aliases: AliasBudget,
    repeats: DuplicateKeyPolicy,
    position: usize,
    section_end: usize,
    line: usize,
    in_json: bool,
}

impl Stream<'_> {
    fn next_document(&mut self) -> Option<Result<Value, InvalidDocument>> {
        self.advance(blank_prefix(&self.text[self.position..]));
        let rest = self.text.get(self.position..).filter(|rest| !rest.is_empty())?;
        if self.position >= self.section_end {
            self.section_end = self.position + section_length(rest);
            self.in_json = false;
        }
        let section = &self.text[self.position..self.section_end];
        let (document, length) = if self.in_json || section.trim_start().starts_with('{') {
            match json(section) {
                Ok((document, length)) => {
                    self.in_json = true;
                    (self.check_keys(&section[..length]).map(|()| document), length)
                }
                Err(error) if self.in_json => (Err(error), section.len()),
                // YAML's flow style begins with a brace too.
                Err(error) => (self.flow_yaml(section, error), section.len()),
            }
        } else {
            (yaml(section, &self.aliases, self.repeats), section.len())
        };
        let document = document.map_err(|error| error.counted_from(self.line));
        self.advance(length);
        Some(document)
    }

    fn check_keys(&self, json: &str) -> Result<(), InvalidDocument> {
        if !matches!(self.repeats, DuplicateKeyPolicy::Error) {
            return Ok(());
        }
        let checked = serde_json::from_str::<UniqueKeys>(json);
        checked.map(drop).map_err(|error| InvalidDocument::new(error.line(), error))
    }

    /// If it is no YAML either, it was meant as JSON, unless it is past a limit.
    fn flow_yaml(&self, section: &str, as_json: InvalidDocument) -> Result<Value, InvalidDocument> {
        if as_json.is_past_limit {
            return Err(as_json);
        }
        yaml(section, &self.aliases, self.repeats)
            .map_err(|error| if error.is_past_limit { error } else { as_json })
    }

    fn advance(&mut self, length: usize) {
        self.line += self.text[self.position..][..length].matches('\n').count();
        self.position += length;
    }
}

/// The length of the leading lines without content: blanks, comments, directives and markers.
fn blank_prefix(text: &str) -> usize {
    let mut rest = text;
    loop {
        let marker = rest.strip_prefix("---").or_else(|| rest.strip_prefix("..."));
        let content = marker.unwrap_or(rest).trim_start_matches([' ', '\t']);
        let is_comment = content.starts_with('#') || content.starts_with("// ");
        if !(content.is_empty() || content.starts_with('\n') || is_comment || rest.starts_with('%'))
        {
            return text.len() - rest.len();
        }
        match rest.split_once('\n') {
            Some((_, next)) => rest = next,
            None => return text.len(),
        }
    }
}

fn section_length(text: &str) -> usize {
    let is_marker = |start: &usize| {
        let after = text[*start..].strip_prefix("---");
        after.is_some_and(|after| after.chars().next().is_none_or(char::is_whitespace))
    };
    text.match_indices('\n').map(|(at, _)| at + 1).find(is_marker).unwrap_or(text.len())
}

fn json(text: &str) -> Result<(Value, usize), InvalidDocument> {
    let start = |length: usize| &text.as_bytes()[..text.len().min(length)];
    if let Some(outcome) = json_within(start(SMALL_DOCUMENT), text) {
        return outcome;
    }
    let allowed = start(limits::DOCUMENT_BYTES);
    if footprint::of_each_in(allowed).next().is_some_and(|size| size > limits::PARSED_BYTES) {
        let what = "once parsed, the document is larger than";
        return Err(InvalidDocument::past_limit(what, limits::PARSED_BYTES));
    }
    json_within(allowed, text).unwrap_or_else(|| Err(InvalidDocument::too_large()))
}

/// The first document of `text`, unless it goes on beyond the part that is `allowed`.
fn json_within(allowed: &[u8], text: &str) -> Option<Result<(Value, usize), InvalidDocument>> {
    let mut stream = serde_json::Deserializer::from_slice(allowed).into_iter::<Value>();
    Some(match stream.next() {
        Some(Ok(document)) if nests_deeper(&document, limits::NESTING) => {
            let cause = format!("the document nests deeper than the limit of {}", limits::NESTING);
            Err(InvalidDocument::new(1, cause))
        }
        Some(Ok(document)) => Ok((document, stream.byte_offset())),
        Some(Err(error)) if !error.is_eof() || allowed.len() == text.len() => {
            // Column 0 means that the fault is the line break itself.
            let line = error.line().saturating_sub(usize::from(error.column() == 0));
            Err(InvalidDocument::new(line, error))
        }
        _ => return None,
    })
}

fn nests_deeper(value: &Value, levels: usize) -> bool {
    let deeper = |child| nests_deeper(child, levels - 1);
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(deeper),
        Value::Object(fields) => levels == 0 || fields.values().any(deeper),
        _ => false,
    }
}

fn yaml<T: DeserializeOwned>(
    text: &str,
    aliases: &AliasBudget,
    repeats: DuplicateKeyPolicy,
) -> Result<T, InvalidDocument> {
    if text.len() > limits::DOCUMENT_BYTES {
        return Err(InvalidDocument::too_large());
    }
    let length = text.len();
    let allowed = aliases.allowance(text.len());
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: limits::NESTING,
            max_events: 4 * limits::DOCUMENT_NODES,
            max_nodes: allowed.nodes.min(limits::DOCUMENT_NODES),
            max_total_scalar_bytes: allowed.text.min(limits::DOCUMENT_BYTES),
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: repeats,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let usage = Rc::new(Cell::new(None));
    let reported = usage.clone();
    let options = options.with_budget_report(move |report| reported.set(Some(report)));
    let document = serde_saphyr::from_str_with_options(text, options);
    let usage = usage.take().unwrap_or_default();
    aliases.spend(length, &usage);
    if allowed.is_exceeded_by(&usage) {
        return Err(InvalidDocument::past_limit(
            "aliases expand the input past",
            limits::ALIAS_BYTES,
        ));
    }
    document.map_err(|error| InvalidDocument {
        is_past_limit: usage.breached.is_some(),
        ..InvalidDocument::new(error.location().map_or(1, |at| at.line() as usize), error)
    })
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, InvalidDocument> {
    let (mut text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let before = text.chars().take_while(|&c| c != char::REPLACEMENT_CHARACTER);
        let line = 1 + before.filter(|&c| c == '\n').count();
        return Err(InvalidDocument::new(line, "the file is not UTF-8 text"));
    }
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    if text.contains('\u{feff}') {
        // Files joined with `cat` keep their marks.
        text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n").into();
    }
    Ok(text)
}
