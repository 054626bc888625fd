//! Reads dmrac's TOML files, built-in presets and users' CSV files. Every error names the key or the line.

mod document;
pub mod files;
mod presets;
pub mod sheet;

pub use document::Document;
pub use presets::Kind;
