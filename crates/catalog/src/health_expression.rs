//! The CEL of a FleetSubscription's health checks.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use kube_cel::cel::{
    Context, ExecutionError, IdedExpr, Value,
    common::ast::{CallExpr, EntryExpr, Expr},
};
use serde_json::Value as Json;

/// The interpreter cannot be interrupted, so each macro calls this before each item. No
/// expression can spell its name.
const STEP: &str = "@step";
const MOST_STEPS: usize = 10_000;
/// A step may copy a large list. Time counts only past a few, so that a busy node fails no
/// ordinary object.
const FREE_STEPS: usize = 100;
const LONGEST_RUN: Duration = Duration::from_millis(250);

/// A compiled test of an object, which it knows as `self`.
#[derive(Debug)]
pub struct HealthExpression(IdedExpr);

/// Why an object does not pass. The interpreter's own errors would quote its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unhealthy {
    /// The expression gave `false`.
    #[error("the expression is false")]
    False,
    /// It reads a field that is not set.
    #[error("the expression reads a field that is not set")]
    MissingField,
    /// It ran past the limits.
    #[error("the expression takes too many steps")]
    TooCostly,
    /// It failed otherwise, or gave no boolean.
    #[error("the expression gives neither true nor false")]
    Error,
}

impl HealthExpression {
    /// Refuses what does not parse, is past the limits, or names something unknown.
    pub fn compile(source: &str) -> Result<Self, String> {
        let mut tree = olmfleet_model::cel::compile(source)?.expression().clone();
        prepare(&mut tree, &["self"])?;
        Ok(Self(tree))
    }

    /// Passes only if the expression gives `true`.
    pub fn test(&self, object: &Json) -> Result<(), Unhealthy> {
        let mut context = Context::default();
        context.add_variable_from_value("self", to_cel(object));
        let steps = Arc::new(AtomicUsize::new(0));
        let start = Instant::now();
        let counter = steps.clone();
        context.add_function(STEP, move |goes_on: bool| {
            if counter.fetch_add(1, Relaxed) >= FREE_STEPS && start.elapsed() > LONGEST_RUN {
                counter.fetch_max(MOST_STEPS + 1, Relaxed);
            }
            goes_on && counter.load(Relaxed) <= MOST_STEPS
        });
        match evaluate(&self.0, &context) {
            _ if steps.load(Relaxed) > MOST_STEPS => Err(Unhealthy::TooCostly),
            Some(Ok(Value::Bool(true))) => Ok(()),
            Some(Ok(Value::Bool(false))) => Err(Unhealthy::False),
            Some(Err(ExecutionError::NoSuchKey(_))) => Err(Unhealthy::MissingField),
            _ => Err(Unhealthy::Error),
        }
    }
}

/// `None` if the interpreter panics, as it does on some input.
fn evaluate(tree: &IdedExpr, context: &Context) -> Option<Result<Value, ExecutionError>> {
    catch_unwind(AssertUnwindSafe(|| Value::resolve(tree, context))).ok()
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    let call = CallExpr { func_name: function.to_owned(), target: None, args };
    IdedExpr { id: 0, expr: Expr::Call(call) }
}

/// Checks the names that a tree uses, and has its macros count their steps.
fn prepare(node: &mut IdedExpr, variables: &[&str]) -> Result<(), String> {
    let below = |child: &mut IdedExpr| prepare(child, variables);
    match &mut node.expr {
        Expr::Ident(name) if !variables.contains(&name.as_str()) => {
            Err(format!("{name} is not defined; the object is `self`"))
        }
        Expr::Ident(_) | Expr::Literal(_) => Ok(()),
        Expr::Struct(_) | Expr::Unspecified => Err("messages cannot be built here".to_owned()),
        Expr::Select(select) => below(&mut select.operand),
        Expr::List(list) => list.elements.iter_mut().try_for_each(below),
        Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
            EntryExpr::MapEntry(pair) => below(&mut pair.key).and(below(&mut pair.value)),
            EntryExpr::StructField(field) => below(&mut field.value),
        }),
        Expr::Call(CallExpr { func_name, target, args }) => {
            if is_unknown_function(func_name) {
                return Err(format!("there is no function {func_name}"));
            }
            args.iter_mut().chain(target.as_deref_mut()).try_for_each(below)
        }
        Expr::Comprehension(each) => {
            below(&mut each.iter_range)?;
            let inner = [variables, &[each.iter_var.as_str(), each.accu_var.as_str()]].concat();
            prepare(&mut each.loop_step, &inner)?;
            each.loop_cond = call(STEP, vec![std::mem::take(&mut each.loop_cond)]);
            Ok(())
        }
    }
}

/// The library lists no functions, but a call tells. Operators have names such as `_+_`.
fn is_unknown_function(name: &str) -> bool {
    let outcome = || evaluate(&call(name, Vec::new()), &Context::default());
    name.starts_with(char::is_alphabetic)
        && matches!(outcome(), Some(Err(ExecutionError::UndeclaredReference(_))))
}

/// Whole numbers become `int`, as in Kubernetes. Through serde they would be `uint`.
fn to_cel(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => (number.as_i64().map(Value::Int))
            .unwrap_or_else(|| Value::Float(number.as_f64().unwrap_or_default())),
        Json::String(text) => text.clone().into(),
        Json::Array(items) => Vec::from_iter(items.iter().map(to_cel)).into(),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.clone(), to_cel(value)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_true_passes() {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let object = json!({"n": 2, "conditions": conditions, "many": vec![0; 200]});
        for (source, expected) in [
            ("self.conditions.exists(c, c.type == 'Ready' && c.status == 'True')", Ok(())),
            ("self.conditions.filter(c, c.type.startsWith('R')).size() + 1 == self.n", Ok(())),
            ("!has(self.status) || size(self.status) > 0", Ok(())),
            ("self.conditions.all(c, c.type in ['Gone'])", Err(Unhealthy::False)),
            ("self.status.ready", Err(Unhealthy::MissingField)),
            ("self.n", Err(Unhealthy::Error)),
            ("self.n / 0 == 1", Err(Unhealthy::Error)),
            ("self.many.all(a, self.many.all(b, a == b))", Err(Unhealthy::TooCostly)),
        ] {
            assert_eq!(
                HealthExpression::compile(source).unwrap().test(&object),
                expected,
                "{source}"
            );
        }
    }

    #[test]
    fn what_could_never_run_does_not_compile() {
        let long = format!("self.a == '{}'", "x".repeat(3000));
        for source in ["", "self.a ==", "slef.a", "self.a.isReady()", "[1].all(x, y)", "A{}", &long]
        {
            assert!(HealthExpression::compile(source).is_err(), "{source}");
        }
    }
}
