//! The fields that a schema keeps. The API server prunes all others, on reading as on writing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// What the API server keeps of an embedded resource's `metadata`.
const OBJECT_META: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

static ANYTHING: Shape = Shape::new(true);
static NOTHING: Shape = Shape::new(false);

/// An OpenAPI schema, reduced to what decides pruning.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    properties: BTreeMap<String, Shape>,
    additional: Option<Box<Shape>>,
    items: Option<Box<Shape>>,
    keeps_unknown: bool,
    is_object: bool,
    default: Option<Value>,
}

/// The path of a field, such as `.spec.pools[].size`. In a schema, `*` stands for any name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldPath {
    path: String,
    is_status: bool,
}

impl FieldPath {
    const ROOT: Self = Self { path: String::new(), is_status: false };

    fn field(&self, name: &str) -> Self {
        let is_status = self.is_status || (self.path.is_empty() && name == "status");
        Self { path: format!("{}.{name}", self.path), is_status }
    }

    fn item(&self) -> Self {
        Self { path: format!("{}[]", self.path), is_status: self.is_status }
    }

    /// Whether it is the object's `status` or a part of that, which operators write anew.
    pub fn is_status(&self) -> bool {
        self.is_status
    }
}

impl std::fmt::Display for FieldPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

impl Shape {
    const fn new(keeps_unknown: bool) -> Self {
        Self {
            properties: BTreeMap::new(),
            additional: None,
            items: None,
            keeps_unknown,
            is_object: false,
            default: None,
        }
    }

    /// Of a version's `openAPIV3Schema`. Without one, nothing is pruned.
    pub(super) fn of_version(schema: &Value) -> Self {
        let mut shape = if schema.is_object() { Self::of(schema, false) } else { Self::new(true) };
        shape.keep_resource_fields(Self::new(true));
        shape
    }

    /// The items of a list that preserves unknown fields preserve them too.
    fn of(schema: &Value, in_open_list: bool) -> Self {
        let keeps_unknown = in_open_list || schema["x-kubernetes-preserve-unknown-fields"] == true;
        let properties = schema["properties"].as_object().into_iter().flatten();
        let mut shape = Self {
            properties: properties.map(|(name, of)| (name.clone(), Self::of(of, false))).collect(),
            // `true` is a schema that keeps each key, but no field below it.
            additional: schema.get("additionalProperties").map(|of| Self::of(of, false).into()),
            items: schema.get("items").map(|of| Self::of(of, keeps_unknown).into()),
            keeps_unknown,
            is_object: schema["type"] == "object",
            default: schema.get("default").cloned(),
        };
        if schema["x-kubernetes-embedded-resource"] == true {
            let properties = OBJECT_META.map(|name| (name.to_owned(), Self::new(true))).into();
            shape.keep_resource_fields(Self { properties, ..Self::new(false) });
        }
        shape
    }

    fn keep_resource_fields(&mut self, metadata: Self) {
        let fields =
            [("apiVersion", Self::new(false)), ("kind", Self::new(false)), ("metadata", metadata)];
        self.properties.extend(fields.map(|(name, shape)| (name.to_owned(), shape)));
    }

    fn field(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or_else(|| self.other_fields())
    }

    fn other_fields(&self) -> Option<&Self> {
        self.additional.as_deref().or(self.keeps_unknown.then_some(&ANYTHING))
    }

    fn item(&self) -> &Self {
        self.items.as_deref().unwrap_or(if self.keeps_unknown { &ANYTHING } else { &NOTHING })
    }

    /// The fields of `object` that this keeps and `new` prunes. A null, or a value that is the
    /// field's default, holds nothing to lose, and the latter cannot even be removed.
    pub fn lost_fields(&self, new: &Self, object: &Value) -> BTreeSet<FieldPath> {
        let mut lost = BTreeSet::new();
        self.find_lost(new, object, &FieldPath::ROOT, &mut lost);
        lost
    }

    fn find_lost(&self, new: &Self, value: &Value, at: &FieldPath, lost: &mut BTreeSet<FieldPath>) {
        for item in value.as_array().into_iter().flatten() {
            self.item().find_lost(new.item(), item, &at.item(), lost);
        }
        for (name, value) in value.as_object().into_iter().flatten() {
            match (self.field(name), new.field(name)) {
                (Some(old), Some(new)) => old.find_lost(new, value, &at.field(name), lost),
                (Some(old), None) if !value.is_null() && !old.is_default(value) => {
                    lost.insert(at.field(name));
                }
                _ => {}
            }
        }
    }

    fn is_default(&self, value: &Value) -> bool {
        self.default.as_ref().is_some_and(|default| self.defaulted(default.clone()) == *value)
    }

    fn defaulted(&self, value: Value) -> Value {
        match value {
            Value::Array(list) => {
                list.into_iter().map(|item| self.item().defaulted(item)).collect()
            }
            Value::Object(mut fields) => {
                for (name, shape) in &self.properties {
                    if let Some(value) = fields.remove(name).or_else(|| shape.default.clone()) {
                        fields.insert(name.clone(), shape.defaulted(value));
                    }
                }
                fields.into()
            }
            scalar => scalar,
        }
    }

    /// The fields that this keeps and `new` prunes, whether or not any object sets them.
    pub fn dropped_fields(&self, new: &Self) -> BTreeSet<FieldPath> {
        let mut dropped = BTreeSet::new();
        self.find_dropped(new, &FieldPath::ROOT, &mut dropped);
        dropped
    }

    fn find_dropped(&self, new: &Self, at: &FieldPath, dropped: &mut BTreeSet<FieldPath>) {
        if self.items.is_some() || new.items.is_some() {
            self.item().find_dropped(new.item(), &at.item(), dropped);
        }
        let names: BTreeSet<_> = self.properties.keys().chain(new.properties.keys()).collect();
        let named = names.into_iter().map(|name| (&**name, self.field(name), new.field(name)));
        let others = ("*", self.other_fields(), new.other_fields());
        for (name, old, new) in named.chain((self.is_object || new.is_object).then_some(others)) {
            match (old, new) {
                (Some(old), Some(new)) => old.find_dropped(new, &at.field(name), dropped),
                (Some(_), None) => drop(dropped.insert(at.field(name))),
                (None, _) => {}
            }
        }
    }
}
