//! The `olmfleet` binary. Its code is a library, so that the tests and the demo can embed it.

/// A resolver spends nearly a third of its time in glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    olmfleet::main()
}
