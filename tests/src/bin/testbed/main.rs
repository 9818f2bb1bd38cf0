//! Started under the name `olmfleet`, this binary is olmfleet, so Cargo keeps it fresh for tests.

fn main() -> std::process::ExitCode {
    olmfleet::main()
}
