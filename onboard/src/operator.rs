//! Orders from the command line, over a Unix socket in a folder that only its user can enter.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use dmrac_control::status::Status;
use serde::{Deserialize, Serialize};

use crate::settings::DEFAULT_NAME;

/// Bytes. The longest request has a few dozen.
const MAX_REQUEST: u64 = 1024;
/// How long either end waits for the other, which on a busy computer may not run for a second or two.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    TakeOff,
    Mission,
    Hold,
    Land,
    Law(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    pub law: String,
    #[serde(flatten)]
    pub status: Status,
    pub model: Option<u64>,
    pub ticks: u64,
}

/// `$RUNTIME_DIRECTORY` is what systemd gives a service.
fn folder() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let base = ["RUNTIME_DIRECTORY", "XDG_RUNTIME_DIR"].into_iter().find_map(std::env::var_os);
    let folder = base.map_or_else(std::env::temp_dir, PathBuf::from).join(format!("dmrac-{user}"));
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    let found = made
        .and_then(|()| std::fs::symlink_metadata(&folder))
        .with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0,
        "{} is not private to this user",
        folder.display()
    );
    Ok(folder)
}

/// The lock that makes `name` this process's until it ends. Nothing, if another daemon has the name.
fn lock_name(folder: &Path, name: &str) -> Result<Option<File>> {
    let path = folder.join(format!("{name}.lock"));
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => locked.with_context(|| format!("cannot lock {}", path.display())).map(|()| Some(file)),
    }
}

/// A connection whose request has not all arrived.
struct Caller {
    stream: UnixStream,
    request: Vec<u8>,
    since: Instant,
}

pub(crate) struct Desk {
    listener: UnixListener,
    path: PathBuf,
    callers: Vec<Caller>,
    _name: File,
}

impl Desk {
    /// Orders, the kept model and the service all go by the vehicle's name, so one that another daemon has is an error.
    /// The default name gets a number instead. A desk that cannot be opened for another reason only earns a warning.
    pub fn open(name: &mut String) -> Result<Option<Self>> {
        let numbered = (2..).map(|number| format!("{DEFAULT_NAME}-{number}")).take_while(|_| name == DEFAULT_NAME);
        let mut candidates = std::iter::once(name.clone()).chain(numbered);
        let opened = candidates.find_map(|free| Some((Self::open_as(&free).transpose()?, free)));
        let (desk, free) = opened.with_context(|| {
            format!("onboard.name: another daemon on this computer is called {name}; give each vehicle its own --name")
        })?;
        if free != *name {
            tracing::warn!("another daemon is called {name}, so this one is {free}; give each vehicle its own --name");
            *name = free;
        }
        Ok(desk.inspect_err(|error| tracing::warn!("`dmrac order` will not reach this daemon: {error:#}")).ok())
    }

    /// Nothing, if the name is taken.
    fn open_as(name: &str) -> Result<Option<Self>> {
        let folder = folder()?;
        let Some(_name) = lock_name(&folder, name)? else { return Ok(None) };
        let path = folder.join(format!("{name}@{}", std::process::id()));
        std::fs::remove_file(&path).ok();
        let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        listener.set_nonblocking(true)?;
        Ok(Some(Self { listener, path, callers: Vec::new(), _name }))
    }

    /// Answers the requests that have arrived. It never waits, so a caller that stalls holds up nobody.
    pub fn serve(&mut self, mut answer: impl FnMut(Request) -> Result<Report>) {
        if let Ok((stream, _)) = self.listener.accept()
            && stream.set_nonblocking(true).is_ok()
        {
            self.callers.push(Caller { stream, request: Vec::new(), since: Instant::now() });
        }
        self.callers.retain_mut(|Caller { stream, request, since }| {
            let read = stream.take(MAX_REQUEST - request.len() as u64).read_to_end(request);
            if read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) && !request.contains(&b'\n') {
                return since.elapsed() < PATIENCE;
            }
            let reply = serde_json::from_slice(request).map_err(anyhow::Error::from).and_then(&mut answer);
            // A reply is far smaller than the socket's buffer, so this fails only if the caller has left.
            serde_json::to_vec(&reply.map_err(|error| format!("{error:#}"))).map(|reply| stream.write_all(&reply)).ok();
            false
        });
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}

/// Asks this user's daemon of that name, or `NAME@PID`. Without a name there must be only one.
pub fn ask(name: Option<&str>, request: &Request) -> Result<Report> {
    let sockets = std::fs::read_dir(folder()?)?.filter_map(|entry| Some(entry.ok()?.path()));
    let named = sockets.filter_map(|path| Some((path.file_name()?.to_str()?.to_string(), path)));
    let wanted = named.filter(|(full, _)| name.is_none_or(|name| full == name || full.split('@').next() == Some(name)));
    let mut live: Vec<(String, UnixStream)> =
        wanted.filter_map(|(full, path)| Some((full, UnixStream::connect(path).ok()?))).collect();
    match &mut live[..] {
        [] => {
            bail!("this user runs no `dmrac onboard`{}", name.map(|name| format!(" named {name}")).unwrap_or_default())
        }
        [(_, stream)] => {
            stream.set_read_timeout(Some(PATIENCE))?;
            writeln!(stream, "{}", serde_json::to_string(request)?)?;
            let reply: Result<Report, String> = serde_json::from_reader(stream).context("the daemon did not answer")?;
            reply.map_err(|refusal| anyhow!(refusal))
        }
        _ => bail!(
            "say which with --name: {}",
            live.iter().map(|(full, _)| full.as_str()).collect::<Vec<_>>().join(", ")
        ),
    }
}
