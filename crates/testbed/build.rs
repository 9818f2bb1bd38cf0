//! Generates the server side of `api.Registry`, of which the fixture answers only some calls.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/api");
    let descriptors = protox::compile(["api/registry.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure()
        .build_client(false)
        .generate_default_stubs(true)
        .compile_fds(descriptors)?)
}
