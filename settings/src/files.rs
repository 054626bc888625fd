//! Reading and writing users' files, so that none is lost or seen half written.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// What the name of a file begins with until it is whole.
pub const UNFINISHED: &str = ".unfinished-";

pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let mut text = String::new();
    File::open(path)?.take(max_bytes + 1).read_to_string(&mut text).context("it cannot be read as UTF-8 text")?;
    ensure!(text.len() as u64 <= max_bytes, "it is larger than {max_bytes} bytes");
    Ok(text)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn write(path: &Path, bytes: &[u8], publish: impl FnOnce(NamedTempFile) -> std::io::Result<File>) -> Result<()> {
    let write = || {
        std::fs::create_dir_all(folder_of(path))?;
        let mut file = NamedTempFile::with_prefix_in(UNFINISHED, folder_of(path))?;
        file.as_file_mut().write_all(bytes)?;
        file.as_file().sync_all()?;
        publish(file)?;
        File::open(folder_of(path))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The file is on the disk whole, or not at all. Only its owner can read it.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, |file| Ok(file.persist(path)?))
}

/// Like [`replace`], and an error if the file exists.
pub fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, |file| Ok(file.persist_noclobber(path)?))
}

/// `path`, or if that exists the first free one of `NAME-2.EXT`, `NAME-3.EXT` and so on.
pub fn free_name(path: &Path) -> PathBuf {
    let numbered = |number: u64| {
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    };
    std::iter::once(path.into()).chain((2..).map(numbered)).find(|path| !path.exists()).unwrap_or_default()
}

/// The file is gone from the disk when this returns.
pub fn remove(path: &Path) -> Result<()> {
    let removed = std::fs::remove_file(path).and_then(|()| File::open(folder_of(path))?.sync_all());
    removed.with_context(|| format!("cannot remove {}", path.display()))
}
