//! Orders from the command line, over a Unix socket in a folder that only its user can enter.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dmrac_control::supervisor::Status;
use serde::{Deserialize, Serialize};

const MAX_REQUEST: u64 = 1024;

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

pub(crate) struct Desk {
    listener: UnixListener,
    path: PathBuf,
}

impl Desk {
    /// Several daemons may have one name, so the socket is named after the process too.
    pub fn open(name: &str) -> Result<Self> {
        let path = folder()?.join(format!("{name}@{}", std::process::id()));
        std::fs::remove_file(&path).ok();
        let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, path })
    }

    /// Answers one request, if one is waiting.
    pub fn serve(&self, answer: impl FnOnce(Request) -> Result<Report>) {
        let converse = |mut stream: UnixStream| -> Result<()> {
            stream.set_nonblocking(false).and(stream.set_read_timeout(Some(Duration::from_millis(200))))?;
            let mut line = String::new();
            BufReader::new((&stream).take(MAX_REQUEST)).read_line(&mut line)?;
            let reply = answer(serde_json::from_str(&line)?).map_err(|error| format!("{error:#}"));
            Ok(stream.write_all(&serde_json::to_vec(&reply)?)?)
        };
        if let Ok((stream, _)) = self.listener.accept() {
            converse(stream).ok();
        }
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
            stream.set_read_timeout(Some(Duration::from_secs(5)))?;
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
