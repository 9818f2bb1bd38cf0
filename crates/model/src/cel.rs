//! CEL rules in `olm.constraint` properties.

use std::{
    hash::{Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
    thread,
};

use kube_cel::cel::{
    self, Context, ExecutionError, IdedExpr, Program,
    common::ast::{EntryExpr, Expr, IdedEntryExpr},
};
use serde::Serialize;

use crate::{Version, limits};

/// A compiled test on the properties of a bundle.
#[derive(Debug, Clone)]
pub struct CelRule {
    rule: Arc<str>,
    failure_message: Option<Arc<str>>,
    program: Arc<Program>,
}

/// Address space, of which only what a rule needs is ever touched.
const PARSER_STACK: usize = 256 << 20;

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default();
    context.add_function("semver_compare", semver_compare);
    context
});

impl CelRule {
    pub(crate) fn compile(rule: &str, failure_message: Option<&str>) -> Result<Self, String> {
        let program = compile(rule)?;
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
    pub(crate) fn matches(&self, properties: &impl Serialize) -> bool {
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

/// Compiles a rule, unless it is past a limit.
pub fn compile(rule: &str) -> Result<Program, String> {
    within("bytes", rule.len(), limits::CEL_BYTES)?;
    // The library's parser recurses with large frames, and panics on some input.
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK);
        let parser =
            parser.spawn_scoped(scope, || parse(rule)).map_err(|error| error.to_string())?;
        parser.join().map_err(|_| "the CEL rule does not parse".to_owned())?
    })
}

fn parse(rule: &str) -> Result<Program, String> {
    let program = Program::compile(rule).map_err(|errors| {
        let errors = errors.to_string();
        format!("the CEL rule does not parse: {}", errors.lines().next().unwrap_or_default())
    })?;
    within("levels", depth(program.expression(), |_| true), limits::CEL_NESTING)?;
    // Each macro inside another multiplies the cost, and the interpreter cannot be interrupted.
    let is_macro = |expr: &Expr| matches!(expr, Expr::Comprehension(_));
    within("nested macros", depth(program.expression(), is_macro), limits::CEL_LOOPS)?;
    Ok(program)
}

fn within(what: &str, found: usize, limit: usize) -> Result<(), String> {
    if found > limit {
        return Err(format!("the CEL rule has {found} {what}; the limit is {limit}"));
    }
    Ok(())
}

/// The most nodes that count on any one path through the syntax tree.
fn depth(node: &IdedExpr, counts: fn(&Expr) -> bool) -> usize {
    let below = |child| depth(child, counts);
    let of_entry = |entry: &IdedEntryExpr| match &entry.expr {
        EntryExpr::StructField(field) => depth(&field.value, counts),
        EntryExpr::MapEntry(pair) => depth(&pair.key, counts).max(depth(&pair.value, counts)),
    };
    let deepest = match &node.expr {
        Expr::Comprehension(each) => Some(below(&each.iter_range).max(below(&each.loop_step))),
        Expr::Call(call) => call.args.iter().chain(call.target.as_deref()).map(below).max(),
        Expr::List(list) => list.elements.iter().map(below).max(),
        Expr::Map(map) => map.entries.iter().map(of_entry).max(),
        Expr::Struct(message) => message.entries.iter().map(of_entry).max(),
        Expr::Select(select) => Some(below(&select.operand)),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => None,
    };
    usize::from(counts(&node.expr)) + deepest.unwrap_or(0)
}
