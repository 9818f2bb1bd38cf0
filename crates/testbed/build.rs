//! Generates the server side of `api.Registry`, which only fixtures implement.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/api");
    let descriptors = protox::compile(["api/registry.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(descriptors)?)
}
