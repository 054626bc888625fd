//! The operator's end.

use std::io::Write;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow, bail};

use super::protocol::{MAX_TAKE_OFF_WAIT, Report, Request, TIMEOUT, socket_folder};

/// Sends a request to the daemon that `name` selects, as `NAME` or `NAME@PID`. Without a name, this user must be
/// running exactly one daemon.
pub fn send(name: Option<&str>, request: &Request) -> Result<Report> {
    let mut stream = connect(name)?;
    let may_take_off = matches!(request, Request::TakeOff | Request::Mission);
    stream.set_read_timeout(Some(if may_take_off { TIMEOUT + MAX_TAKE_OFF_WAIT } else { TIMEOUT }))?;
    writeln!(stream, "{}", serde_json::to_string(request)?)?;
    let reply: Result<Report, String> = serde_json::from_reader(stream).context("the daemon did not answer")?;
    reply.map_err(|refusal| anyhow!(refusal))
}

fn connect(name: Option<&str>) -> Result<UnixStream> {
    let is_wanted = |socket: &str| name.is_none_or(|name| socket == name || socket.split('@').next() == Some(name));
    // A daemon that was killed leaves its socket behind, so only those that accept a connection count.
    let mut running: Vec<(String, UnixStream)> = std::fs::read_dir(socket_folder()?)?
        .flatten()
        .filter_map(|entry| {
            let socket = entry.file_name().into_string().ok().filter(|socket| is_wanted(socket))?;
            Some((socket, UnixStream::connect(entry.path()).ok()?))
        })
        .collect();
    if running.len() > 1 {
        let names: Vec<&str> = running.iter().map(|(socket, _)| socket.as_str()).collect();
        bail!("several daemons are running, so choose one with --name: {}", names.join(", "));
    }
    let named = name.map(|name| format!(" named {name}")).unwrap_or_default();
    running.pop().map(|(_, stream)| stream).with_context(|| format!("this user runs no `dmrac onboard`{named}"))
}
