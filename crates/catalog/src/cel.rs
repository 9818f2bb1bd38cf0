//! CEL rules in `olm.constraint` properties.

use std::{
    hash::{Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use kube_cel::cel::{
    self, Context, ExecutionError, IdedExpr, Program,
    common::ast::{EntryExpr, Expr, IdedEntryExpr},
};

use crate::{Properties, Version, limits};

/// A compiled test on the properties of a bundle.
#[derive(Debug, Clone)]
pub struct CelRule {
    rule: Arc<str>,
    failure_message: Option<Arc<str>>,
    program: Arc<Program>,
}

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default();
    context.add_function("semver_compare", semver_compare);
    context
});

impl CelRule {
    pub(crate) fn compile(rule: &str, failure_message: Option<&str>) -> Result<Self, String> {
        check_size(rule)?;
        // The library's parser and interpreter panic on some input.
        let program = catch_unwind(|| Program::compile(rule))
            .map_err(|_| "the CEL rule does not parse".to_owned())?
            .map_err(|errors| {
                let errors = errors.to_string();
                format!("the CEL rule does not parse: {}", errors.lines().next().unwrap_or(""))
            })?;
        if loops(program.expression()) > limits::CEL_LOOPS {
            let limit = limits::CEL_LOOPS;
            return Err(format!("the CEL rule nests more macros than the limit of {limit}"));
        }
        let failure_message = failure_message.map(Arc::from);
        Ok(Self { rule: rule.into(), failure_message, program: Arc::new(program) })
    }

    /// The rule as it was written.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// What the author wants said when no bundle passes.
    pub fn failure_message(&self) -> Option<&str> {
        self.failure_message.as_deref()
    }

    /// A rule that fails, or gives anything but `true`, does not match.
    pub(crate) fn matches(&self, properties: &Properties) -> bool {
        let mut scope = FUNCTIONS.new_inner_scope();
        scope.add_variable("properties", properties).is_ok()
            && catch_unwind(AssertUnwindSafe(|| self.program.execute(&scope)))
                .is_ok_and(|outcome| matches!(outcome, Ok(cel::Value::Bool(true))))
    }
}

impl PartialEq for CelRule {
    fn eq(&self, other: &Self) -> bool {
        self.rule == other.rule && self.failure_message == other.failure_message
    }
}

impl Eq for CelRule {}

impl Hash for CelRule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.rule.hash(state);
    }
}

fn semver_compare(a: cel::Value, b: cel::Value) -> Result<i64, ExecutionError> {
    let version = |value: cel::Value| {
        let text = match value {
            cel::Value::String(text) => text.to_string(),
            cel::Value::Int(number) => number.to_string(),
            cel::Value::UInt(number) => number.to_string(),
            cel::Value::Float(number) => number.to_string(),
            other => return Err(ExecutionError::unsupported_target_type(other)),
        };
        Version::parse_tolerant(&text)
            .map_err(|error| ExecutionError::function_error("semver_compare", error))
    };
    Ok(version(a)?.cmp(&version(b)?) as i64)
}

/// Bounds the depth of the syntax tree before the parser, which recurses, sees the rule.
fn check_size(rule: &str) -> Result<(), String> {
    let operators = rule.matches(|c| "([{+-*/%<>=!?&|.".contains(c)).count();
    let depths = rule.chars().scan(0_usize, |depth, c| {
        match c {
            '(' | '[' | '{' => *depth += 1,
            ')' | ']' | '}' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    for (what, found, limit) in [
        ("bytes", rule.len(), limits::CEL_BYTES),
        ("operators", operators + rule.matches(" in ").count(), limits::CEL_OPERATORS),
        ("levels of brackets", depths.max().unwrap_or(0), limits::CEL_NESTING),
    ] {
        if found > limit {
            return Err(format!("the CEL rule has {found} {what}; the limit is {limit}"));
        }
    }
    Ok(())
}

/// The most macros on one path through the tree: the exponent of the rule's cost.
fn loops(node: &IdedExpr) -> usize {
    let of_entry = |entry: &IdedEntryExpr| match &entry.expr {
        EntryExpr::StructField(field) => loops(&field.value),
        EntryExpr::MapEntry(pair) => loops(&pair.key).max(loops(&pair.value)),
    };
    let deepest = match &node.expr {
        Expr::Comprehension(each) => Some(1 + loops(&each.iter_range).max(loops(&each.loop_step))),
        Expr::Call(call) => call.args.iter().chain(call.target.as_deref()).map(loops).max(),
        Expr::List(list) => list.elements.iter().map(loops).max(),
        Expr::Map(map) => map.entries.iter().map(of_entry).max(),
        Expr::Struct(message) => message.entries.iter().map(of_entry).max(),
        Expr::Select(select) => Some(loops(&select.operand)),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => None,
    };
    deepest.unwrap_or(0)
}
