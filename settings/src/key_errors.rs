//! Deserialises TOML, with errors that name the key and are worded for the person who wrote the file.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// serde's words, and what a TOML file calls the same things.
const REWORDINGS: [(&str, &str); 11] = [
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
    ("unknown variant", "unknown choice"),
    ("expected f64", "expected a number"),
    ("expected f32", "expected a number"),
    ("expected usize", "expected a whole number, zero or more"),
    ("expected u64", "expected a whole number, zero or more"),
    ("expected a sequence", "expected a list"),
    ("expected a map", "expected a table"),
    ("invalid type: sequence", "invalid type: list"),
    ("invalid type: map", "invalid type: table"),
];

/// Deserialises `value`, which was under `key`. The `key` of a whole document is empty. `other_keys` are valid at the
/// top of `value` although `T` does not know them, because the caller has already read them.
pub(crate) fn deserialize<T: DeserializeOwned>(key: &str, value: &Value, other_keys: &[String]) -> Result<T> {
    serde_path_to_error::deserialize(value.clone()).map_err(|error| {
        let mut cause = reworded(error.inner().message());
        if cause.starts_with("unknown key") && error.path().iter().count() == 1 {
            cause.extend(other_keys.iter().map(|key| format!(", `{key}`")));
        }
        if let Some(meant) = suggestion(&cause, value) {
            cause += &format!(". Did you mean `{meant}`?");
        }
        match format!("{key}.{}", error.path()).replace(".[", "[").trim_matches('.') {
            "" => anyhow!("{cause}"),
            path => anyhow!("{path}: {cause}"),
        }
    })
}

fn reworded(message: &str) -> String {
    let message = REWORDINGS.iter().fold(message.to_string(), |message, (from, to)| message.replace(from, to));
    match message.split_once("expected struct ") {
        Some((start, _)) => format!("{start}expected a table"),
        None => message,
    }
}

/// For an unknown key or choice, the valid one that is spelt most like it. Failing that, the path of a key of the same
/// name in a table of the `document`, since the user may have written it at the wrong level.
fn suggestion(cause: &str, document: &Value) -> Option<String> {
    // The message quotes the unknown name first, and then the valid ones.
    let mut quoted = cause.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    let unknown = quoted.next()?;
    let elsewhere = || path_in_subtable(unknown, document.as_table().filter(|table| table.contains_key(unknown))?);
    nearest(unknown, quoted).map(String::from).or_else(elsewhere)
}

fn path_in_subtable(key: &str, table: &Table) -> Option<String> {
    table.iter().find(|(_, inner)| inner.get(key).is_some()).map(|(name, _)| format!("{name}.{key}"))
}

/// The candidate that `word` is most likely a misspelling of. At most one letter in three may be wrong.
pub(crate) fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distances = candidates.map(|candidate| (strsim::damerau_levenshtein(&word, candidate), candidate));
    distances.min().filter(|(distance, _)| *distance <= word.len() / 3).map(|(_, candidate)| candidate)
}
