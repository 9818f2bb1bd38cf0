//! The `olmfleet` binary. Its code is a library, so that the tests and the demo can embed it.

fn main() -> std::process::ExitCode {
    olmfleet::main()
}
