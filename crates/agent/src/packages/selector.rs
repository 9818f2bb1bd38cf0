//! The label and field selectors of a list request.

use serde_json::Value;

use super::status::Refusal;

/// Tests that an object must all pass.
#[derive(Debug, Default)]
pub struct Selector {
    labels: Vec<Test>,
    names: Vec<Test>,
}

#[derive(Debug)]
struct Test {
    key: String,
    /// `None` asks only that the key exists.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn parse(labels: &str, fields: &str) -> Result<Self, Refusal> {
        let selector = Self { labels: tests(labels)?, names: tests(fields)? };
        match selector.names.iter().find(|test| test.key != "metadata.name") {
            None => Ok(selector),
            Some(Test { key, .. }) => Err(Refusal::BadRequest(format!(
                "{key:?} is not a known field selector: only \"metadata.name\""
            ))),
        }
    }

    pub fn admits_name(&self, name: &str) -> bool {
        self.names.iter().all(|test| test.passes(Some(name)))
    }

    pub fn admits_labels(&self, labels: &Value) -> bool {
        self.labels.iter().all(|test| test.passes(labels[&test.key].as_str()))
    }
}

fn tests(selector: &str) -> Result<Vec<Test>, Refusal> {
    let mut in_set = false;
    let terms = selector.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    let parse = |term: &str| {
        Test::parse(term).ok_or_else(|| Refusal::BadRequest(format!("invalid selector {term:?}")))
    };
    terms.map(str::trim).filter(|term| !term.is_empty()).map(parse).collect()
}

impl Test {
    fn parse(term: &str) -> Option<Self> {
        let (key, values, negated) = if let Some((key, value)) = term.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
            (key, Some(value), false)
        } else if let Some((head, set)) = term.split_once('(') {
            let (key, operator) = head.trim_end().rsplit_once(' ')?;
            let negated = ["in", "notin"].iter().position(|&known| known == operator)? == 1;
            (key, Some(set.strip_suffix(')')?), negated)
        } else {
            term.strip_prefix('!').map_or((term, None, false), |key| (key, None, true))
        };
        let key = key.trim().to_owned();
        let is_key = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        let values = values.map(|list| list.split(',').map(|it| it.trim().to_owned()).collect());
        (!key.is_empty() && key.chars().all(is_key)).then_some(Self { key, values, negated })
    }

    fn passes(&self, value: Option<&str>) -> bool {
        let listed =
            |value| self.values.as_ref().is_none_or(|all| all.iter().any(|it| it == value));
        value.is_some_and(listed) != self.negated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_selector_is_understood() {
        let labels = serde_json::json!({"a": "1", "x.io/b": "2"});
        let admits = |selector| Selector::parse(selector, "").unwrap().admits_labels(&labels);
        let met = ["", "a", "!c", "a=1,x.io/b == 2", "c!=1", "a in (2, 1),a", "c notin (1)"];
        assert!(met.into_iter().all(admits));
        assert!(!["c", "!a", "a=2", "a!=1", "a in (2,3)", "a,a notin (1)"].into_iter().any(admits));
        for bad in ["=1", "a in (1", "a near (1)", "a b"] {
            assert!(Selector::parse(bad, "").is_err(), "{bad}");
        }
        assert!(!Selector::parse("", "metadata.name=a").unwrap().admits_name("b"));
        assert!(Selector::parse("", "status.catalogSource=a").is_err());
    }
}
