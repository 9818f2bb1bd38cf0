//! Tests on a model cluster: named cases, and a seeded simulation of everything going wrong.

mod cases;
mod dependencies;
mod holds;
mod simulation;
mod world;
