//! The label and field selectors of a list request.

use olmfleet_model::labels::Selector;
use serde_json::Value;

use super::status::Refusal;

#[derive(Debug, Default)]
pub struct ListOptions {
    labels: Selector,
    /// Each name, and whether it is the one to have or one to avoid.
    names: Vec<(String, bool)>,
}

impl ListOptions {
    pub fn parse(labels: &str, fields: &str) -> Result<Self, Refusal> {
        let labels =
            labels.parse::<Selector>().map_err(|error| Refusal::BadRequest(error.to_string()))?;
        let terms = fields.split(',').map(str::trim).filter(|term| !term.is_empty());
        Ok(Self { labels, names: terms.map(name_term).collect::<Result<_, _>>()? })
    }

    pub fn admits_name(&self, name: &str) -> bool {
        self.names.iter().all(|(given, is_wanted)| (given == name) == *is_wanted)
    }

    pub fn admits_labels(&self, labels: &Value) -> bool {
        self.labels.matches_with(|key| labels[key].as_str())
    }
}

fn name_term(term: &str) -> Result<(String, bool), Refusal> {
    let split = |operator| Some((term.split_once(operator)?, operator != "!="));
    let Some(((field, name), is_wanted)) = ["!=", "==", "="].into_iter().find_map(split) else {
        return Err(Refusal::BadRequest(format!("invalid selector {term:?}")));
    };
    match field.trim() {
        "metadata.name" => Ok((name.trim().to_owned(), is_wanted)),
        field => Err(Refusal::BadRequest(format!(
            "{field:?} is not a known field selector: only \"metadata.name\""
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_selector_is_understood() {
        let labels = serde_json::json!({"a": "1", "x.io/b": "2"});
        let admits = |selector| ListOptions::parse(selector, "").unwrap().admits_labels(&labels);
        let met = ["", "a", "!c", "a=1,x.io/b == 2", "c!=1", "a in (2, 1),a", "c notin (1)"];
        assert!(met.into_iter().all(admits));
        assert!(!["c", "!a", "a=2", "a!=1", "a in (2,3)", "a,a notin (1)"].into_iter().any(admits));
        for bad in ["=1", "a in (1", "a near (1)", "a b"] {
            assert!(ListOptions::parse(bad, "").is_err(), "{bad}");
        }
        assert!(!ListOptions::parse("", "metadata.name=a").unwrap().admits_name("b"));
        assert!(ListOptions::parse("", "status.catalogSource=a").is_err());
    }
}
