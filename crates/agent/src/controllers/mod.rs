//! The controllers. They share state only through [`crate::state`], and two call another: `plans`
//! asks `csv` whether an upgrade could start, and `fleet` has `on_delete` uninstall an operator.

pub mod catalog_sources;
pub mod copies;
pub mod csv;
pub mod fleet;
pub mod groups;
pub mod identity;
pub mod inventory;
pub mod notices;
pub mod on_delete;
pub mod operators;
pub mod packages;
pub mod plans;
pub mod subscriptions;
