//! The properties that a CSV was installed with.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::Properties;

/// A CSV's `operatorframework.io/properties` annotation, or none. Clones share the text and the
/// work of parsing it, which would otherwise be much of a decision.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct RecordedProperties(Option<Arc<(String, OnceLock<Option<Properties>>)>>);

impl RecordedProperties {
    /// The annotation, or empty.
    pub fn as_str(&self) -> &str {
        self.0.as_deref().map_or("", |(text, _)| text)
    }

    /// What it says. An unreadable one counts as none.
    pub fn parsed(&self) -> Option<&Properties> {
        let (text, parsed) = self.0.as_deref()?;
        parsed.get_or_init(|| Properties::from_annotation(text).ok()).as_ref()
    }
}

impl From<String> for RecordedProperties {
    fn from(text: String) -> Self {
        Self((!text.is_empty()).then(|| Arc::new((text, OnceLock::new()))))
    }
}

impl From<RecordedProperties> for String {
    fn from(properties: RecordedProperties) -> Self {
        properties.as_str().to_owned()
    }
}

impl PartialEq for RecordedProperties {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for RecordedProperties {}

impl Hash for RecordedProperties {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Debug for RecordedProperties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
