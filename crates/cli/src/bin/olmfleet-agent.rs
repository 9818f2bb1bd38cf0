//! The `olmfleet-agent` binary. It keeps the system's allocator, which holds less memory than
//! mimalloc.

fn main() -> std::process::ExitCode {
    olmfleet::agent_main()
}
