//! The daemon's end.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::protocol::{Report, Request, TIMEOUT, socket_folder};
use crate::configuration::DEFAULT_NAME;

/// The most that is read from one client. The longest valid request has a few dozen bytes.
const MAX_REQUEST_BYTES: u64 = 1024;

/// Reserves `name` for this process until it ends. Returns `None` if another daemon has the name.
fn lock_name(folder: &Path, name: &str) -> Result<Option<File>> {
    let path = folder.join(format!("{name}.lock"));
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => locked.with_context(|| format!("cannot lock {}", path.display())).map(|()| Some(file)),
    }
}

pub(crate) enum Answer {
    Now(Report),
    /// The reply must wait for [`RequestHandler::take_off_outcome`].
    AfterTakeOff,
}

pub(crate) trait RequestHandler {
    /// Carries out a request, or says why it cannot.
    fn answer(&mut self, request: Request) -> Result<Answer>;

    /// The reply for every client that ordered a take-off, once the wait for it is over.
    fn take_off_outcome(&mut self) -> Option<Result<Report>>;
}

/// A client whose request has not fully arrived.
struct Connection {
    stream: UnixStream,
    request: Vec<u8>,
    accepted_at: Instant,
}

impl Connection {
    /// Reads what has arrived, and returns whether the request is complete.
    fn read(&mut self) -> bool {
        let read = (&self.stream).take(MAX_REQUEST_BYTES - self.request.len() as u64).read_to_end(&mut self.request);
        !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) || self.request.contains(&b'\n')
    }
}

pub(crate) struct CommandServer {
    listener: UnixListener,
    path: PathBuf,
    connections: Vec<Connection>,
    /// Clients that are waiting for the outcome of a take-off.
    waiting: Vec<UnixStream>,
    _name_lock: File,
}

impl CommandServer {
    /// Orders, the model cache and the service all identify a vehicle by its name, so it is an error if another daemon
    /// has `name`. Only the default name is instead given a number. Any other failure is just a warning, since the
    /// vehicle can fly without orders.
    pub fn open(name: &mut String) -> Result<Option<Self>> {
        let numbered = (2..).map(|number| format!("{DEFAULT_NAME}-{number}")).take_while(|_| name == DEFAULT_NAME);
        let mut candidates = std::iter::once(name.clone()).chain(numbered);
        let opened = candidates.find_map(|free| Some((Self::open_as(&free).transpose()?, free)));
        let (server, free) = opened.with_context(|| {
            format!("onboard.name: another daemon on this computer is called {name}; give each vehicle its own --name")
        })?;
        if free != *name {
            tracing::warn!("another daemon is called {name}, so this one is {free}; give each vehicle its own --name");
            *name = free;
        }
        Ok(server.inspect_err(|error| tracing::warn!("`dmrac order` will not reach this daemon: {error:#}")).ok())
    }

    /// Returns `None` if the name is taken.
    fn open_as(name: &str) -> Result<Option<Self>> {
        let folder = socket_folder()?;
        let Some(_name_lock) = lock_name(&folder, name)? else { return Ok(None) };
        let path = folder.join(format!("{name}@{}", std::process::id()));
        std::fs::remove_file(&path).ok();
        let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        listener.set_nonblocking(true)?;
        Ok(Some(Self { listener, path, connections: Vec::new(), waiting: Vec::new(), _name_lock }))
    }

    /// Answers the requests that have arrived. It never blocks, so a client that stalls delays nobody.
    pub fn serve(&mut self, handler: &mut impl RequestHandler) {
        if let Some(outcome) = handler.take_off_outcome() {
            self.waiting.drain(..).for_each(|stream| reply(&stream, &outcome));
        }
        if let Ok((stream, _)) = self.listener.accept()
            && stream.set_nonblocking(true).is_ok()
        {
            self.connections.push(Connection { stream, request: Vec::new(), accepted_at: Instant::now() });
        }
        for Connection { stream, request, .. } in self.connections.extract_if(.., Connection::read) {
            match serde_json::from_slice(&request)
                .map_err(anyhow::Error::from)
                .and_then(|request| handler.answer(request))
            {
                Ok(Answer::AfterTakeOff) => self.waiting.push(stream),
                Ok(Answer::Now(report)) => reply(&stream, &Ok(report)),
                Err(error) => reply(&stream, &Err(error)),
            }
        }
        self.connections.retain(|connection| connection.accepted_at.elapsed() < TIMEOUT);
    }
}

fn reply(mut stream: &UnixStream, result: &Result<Report>) {
    if let Ok(json) = serde_json::to_vec(&result.as_ref().map_err(|error| format!("{error:#}"))) {
        // A reply is far smaller than the socket's buffer, so this fails only if the client has left.
        stream.write_all(&json).ok();
    }
}

impl Drop for CommandServer {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}
