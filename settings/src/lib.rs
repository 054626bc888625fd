//! Reads dmrac's TOML files and built-in presets. Every error names the file and the key.

mod document;
pub mod files;
mod presets;

pub use document::Document;
pub use presets::Kind;
