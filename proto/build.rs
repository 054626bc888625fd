fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=schema");
    let schemas = protox::compile(["dmrac/v1/learning.proto"], ["schema"])?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(schemas)?)
}
