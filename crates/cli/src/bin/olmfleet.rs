//! The `olmfleet` binary.

/// A resolver spends nearly a third of its time in glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    olmfleet::main()
}
