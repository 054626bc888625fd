//! `cargo install --git URL` needs a package's name if more than one package in the repository has a binary. It searches
//! every manifest, and not only the members of the workspace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// Every manifest under `folder`, apart from those in hidden folders and in Cargo's build output.
fn manifests(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name();
        if name == "Cargo.toml" {
            found.push(entry.path());
        } else if entry.file_type().unwrap().is_dir() && name != "target" && !name.to_string_lossy().starts_with('.') {
            found.extend(manifests(&entry.path()));
        }
    }
    found
}

#[test]
fn only_the_package_dmrac_has_a_binary() {
    let mut with_binaries = BTreeSet::new();
    for manifest in manifests(env!("CARGO_MANIFEST_DIR").as_ref()) {
        let arguments = ["metadata", "--no-deps", "--offline", "--format-version", "1", "--manifest-path"];
        let output = Command::new(env!("CARGO")).args(arguments).arg(&manifest).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
        for package in metadata["packages"].as_array().unwrap() {
            if package["targets"].as_array().unwrap().iter().any(|target| target["kind"][0] == "bin") {
                with_binaries.insert(package["name"].as_str().unwrap().to_string());
            }
        }
    }
    assert_eq!(Vec::from_iter(with_binaries), ["dmrac"], "make the other packages' binaries examples, as in fuzz/");
}
