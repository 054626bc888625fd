//! Reads dmrac's TOML files, its built-in presets and users' CSV files, and writes files atomically.
//!
//! Every error names the file, and the key or the line.

mod document;
pub mod files;
mod key_errors;
mod kind;
pub mod sheet;
mod source;

pub use document::Document;
pub use kind::Kind;
