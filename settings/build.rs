//! The presets are compiled into this crate, so it must be rebuilt when one of them changes.

fn main() {
    println!("cargo:rerun-if-changed=../presets");
}
