//! Reading and writing users' files, so that none is lost or seen half written.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD};
use tempfile::NamedTempFile;

/// What the name of a file begins with until it is whole.
pub const UNFINISHED: &str = ".unfinished-";

pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let mut text = String::new();
    File::open(path)?.take(max_bytes + 1).read_to_string(&mut text).context("it cannot be read as UTF-8 text")?;
    ensure!(text.len() as u64 <= max_bytes, "it is larger than {max_bytes} bytes");
    Ok(text)
}

pub fn folder_of(path: &Path) -> &Path {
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

/// A file with no name in the folder of `path`, which must not exist. It vanishes however the process ends.
fn unnamed_beside(path: &Path) -> Result<File> {
    let file = match path.symlink_metadata() {
        Ok(_) => Err(std::io::Error::new(ErrorKind::AlreadyExists, "it exists")),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Err(_) => tempfile::tempfile_in(folder_of(path)),
    };
    file.with_context(|| format!("cannot write {} as a new file", path.display()))
}

/// Gives a file from [`unnamed_beside`] its name. Where the file system cannot, as with FAT, it is copied.
fn give_name(mut file: File, path: &Path) -> std::io::Result<()> {
    file.sync_all()?;
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    if rustix::fs::linkat(CWD, own, CWD, path, AtFlags::SYMLINK_FOLLOW).is_err() {
        let mut copy = NamedTempFile::with_prefix_in(UNFINISHED, folder_of(path))?;
        file.rewind()?;
        std::io::copy(&mut file, &mut copy)?;
        copy.as_file().sync_all()?;
        copy.persist_noclobber(path)?;
    }
    Ok(())
}

/// Refuses, before any long work, a file that could not be written or that would replace another.
pub fn check_new(path: &Path) -> Result<()> {
    unnamed_beside(path).map(drop)
}

/// Writes a command's result. It refuses to replace a file, and `path` appears only once `write` has succeeded.
pub fn stream_new<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let mut file = unnamed_beside(path)?;
    let result = write(&mut file).with_context(|| format!("{} was not written", path.display()))?;
    give_name(file, path).with_context(|| format!("cannot write {} as a new file", path.display()))?;
    Ok(result)
}

/// [`stream_new`], for bytes that are ready.
pub fn write_new(path: &Path, bytes: &[u8]) -> Result<()> {
    stream_new(path, |file| Ok(file.write_all(bytes)?))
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
