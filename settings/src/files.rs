//! Reads and writes users' files. Every write is atomic, so a crash never leaves a file half written.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD};
use tempfile::NamedTempFile;

/// The prefix of the temporary name that a file has until it is completely written.
pub const UNFINISHED: &str = ".unfinished-";

/// Reads a UTF-8 file of at most `max_bytes`. An error does not name the file, so the caller must.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let mut text = String::new();
    File::open(path)?.take(max_bytes + 1).read_to_string(&mut text).context("it cannot be read as UTF-8 text")?;
    ensure!(text.len() as u64 <= max_bytes, "it is larger than {max_bytes} bytes");
    Ok(text)
}

/// The folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a temporary file, flushes it to the disk, and then calls `publish` to rename it to `path`.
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

/// Writes a file, replacing any that exists. Only its owner can read the new file.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, |file| Ok(file.persist(path)?))
}

/// Like [`replace`], but it is an error if the file exists.
pub fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, |file| Ok(file.persist_noclobber(path)?))
}

/// Opens a file with no name in the folder of `path`, and fails if `path` exists. Until it is given a name, the system
/// deletes it when the process ends, even if the process is killed.
fn unnamed_beside(path: &Path) -> Result<File> {
    let file = match path.symlink_metadata() {
        Ok(_) => {
            Err(std::io::Error::new(ErrorKind::AlreadyExists, "it already exists. Remove it, or choose another name"))
        }
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Err(_) => tempfile::tempfile_in(folder_of(path)),
    };
    file.with_context(|| format!("cannot write {} as a new file", path.display()))
}

/// Links a file from [`unnamed_beside`] to `path`. On a file system without hard links, such as FAT, it is copied.
fn give_name(mut file: File, path: &Path) -> std::io::Result<()> {
    file.sync_all()?;
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    if rustix::fs::linkat(CWD, descriptor, CWD, path, AtFlags::SYMLINK_FOLLOW).is_err() {
        let mut copy = NamedTempFile::with_prefix_in(UNFINISHED, folder_of(path))?;
        file.rewind()?;
        std::io::copy(&mut file, &mut copy)?;
        copy.as_file().sync_all()?;
        copy.persist_noclobber(path)?;
    }
    Ok(())
}

/// Checks that `path` can be written and does not exist. Call it before long work whose result will go there.
pub fn check_new(path: &Path) -> Result<()> {
    unnamed_beside(path).map(drop)
}

/// Writes a command's result to a new file, and refuses to replace one. `path` appears only once `write` has succeeded.
pub fn stream_new<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let mut file = unnamed_beside(path)?;
    let result = write(&mut file).with_context(|| format!("{} was not written", path.display()))?;
    give_name(file, path).with_context(|| format!("cannot write {} as a new file", path.display()))?;
    Ok(result)
}

/// Like [`stream_new`], for contents that are already in memory.
pub fn write_new(path: &Path, bytes: &[u8]) -> Result<()> {
    stream_new(path, |file| Ok(file.write_all(bytes)?))
}

/// Returns `path` if it does not exist, or else the first of `NAME-2.EXT`, `NAME-3.EXT` and so on that does not.
pub fn free_name(path: &Path) -> PathBuf {
    let numbered = |number: u64| {
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    };
    std::iter::once(path.into()).chain((2..).map(numbered)).find(|path| !path.exists()).unwrap_or_default()
}

/// Removes a file, and waits until the removal is on the disk.
pub fn remove(path: &Path) -> Result<()> {
    let removed = std::fs::remove_file(path).and_then(|()| File::open(folder_of(path))?.sync_all());
    removed.with_context(|| format!("cannot remove {}", path.display()))
}
