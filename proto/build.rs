//! Generates the Rust code of the schemas, and the descriptors that gRPC reflection and logs embed.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=schema");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let compile =
        |names: &[&str]| protox::compile(names.iter().map(|name| format!("dmrac/v1/{name}.proto")), ["schema"]);
    for (file, names) in [("services.bin", &["learning", "operations"][..]), ("log.bin", &["log"])] {
        let mut schemas = compile(names)?;
        schemas.file.iter_mut().for_each(|file| file.source_code_info = None);
        std::fs::write(out.join(file), schemas.encode_to_vec())?;
    }
    let printed_as_json = ["Fleet", "Vehicle", "Release"].map(|name| format!(".dmrac.v1.{name}"));
    let builder = printed_as_json.iter().fold(tonic_prost_build::configure().bytes("."), |builder, name| {
        builder.type_attribute(name, "#[derive(serde::Serialize)]")
    });
    Ok(builder.compile_fds(compile(&["learning", "operations", "log"])?)?)
}
