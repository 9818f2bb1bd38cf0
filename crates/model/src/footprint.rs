//! Estimates of the memory that parsed JSON takes, which can be a hundred times its text.

use serde_json::Value;

const VALUE: usize = size_of::<Value>();
/// The first node of a map, which has room for eleven fields.
const MAP: usize = 11 * (size_of::<String>() + VALUE);

/// What a value takes, with all that it holds.
pub fn of_value(value: &Value) -> usize {
    let field = |(key, value): (&String, _)| VALUE + key.len() + of_value(value);
    match value {
        Value::String(text) => VALUE + text.len(),
        Value::Array(items) => VALUE + items.iter().map(of_value).sum::<usize>(),
        Value::Object(fields) => MAP + fields.iter().map(field).sum::<usize>(),
        _ => VALUE,
    }
}

/// What each outermost map or list of a JSON stream would take, without parsing it.
pub fn of_each_in(json: &[u8]) -> impl Iterator<Item = usize> {
    let mut bytes = json.iter();
    std::iter::from_fn(move || {
        let mut size = 0;
        let mut depth = 0;
        let mut in_string = false;
        while let Some(byte) = bytes.next() {
            match (in_string, byte) {
                (_, b'"') => in_string = !in_string,
                (true, b'\\') => size += usize::from(bytes.next().is_some()),
                (true, _) => size += 1,
                (_, b'{') => (size, depth) = (size + MAP, depth + 1),
                (_, b'[') => (size, depth) = (size + 4 * VALUE, depth + 1),
                (_, b',' | b':') => size += VALUE,
                (_, b'}' | b']') if depth <= 1 => return Some(size),
                (_, b'}' | b']') => depth -= 1,
                _ => {}
            }
        }
        (size > 0).then_some(size)
    })
}
