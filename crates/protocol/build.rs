//! Compiles every file under proto/ with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

const PROTO: &str = "../../proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO}");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(PROTO).sort_by_file_name() {
        files.push(entry?.into_path());
    }
    files.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));

    let mut compiler = protox::Compiler::new([PROTO])?;
    compiler.include_imports(true).include_source_info(true).open_files(files)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let mut messages = tonic_prost_build::Config::new();
    messages.enable_type_names();
    // Ordered maps encode the same way every time, which digests of views rely on.
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .compile_fds_with_config(compiler.file_descriptor_set(), messages)?;
    Ok(())
}
