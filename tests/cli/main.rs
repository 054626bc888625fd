//! The binary, as users run it. Everything is on loopback, and no test depends on how fast the computer is.
#![cfg(feature = "ground")]

mod commands;
mod daemons;
mod demo;
mod vehicle;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(60);

fn dmrac(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dmrac"));
    command.current_dir(folder).env("XDG_RUNTIME_DIR", folder).args(arguments.split_whitespace());
    command
}

/// The standard output of a command that must succeed.
fn output(folder: &Path, arguments: &str) -> String {
    let output = dmrac(folder, arguments).output().unwrap();
    assert!(output.status.success(), "dmrac {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn objects(folder: &Path, arguments: &str) -> Vec<Value> {
    output(folder, &format!("{arguments} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "it never came to pass that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// A running `onboard` or `offboard`. Dropping it kills it.
struct Daemon {
    child: Child,
    lines: std::io::Lines<BufReader<ChildStdout>>,
    url: String,
}

impl Daemon {
    fn start(folder: &Path, arguments: &str) -> Self {
        let mut child =
            dmrac(folder, arguments).arg("--json").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut daemon = Self { child, lines, url: String::new() };
        daemon.url = daemon.next()["listening"].as_str().unwrap().into();
        daemon
    }

    fn next(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().expect("the daemon ended").unwrap()).unwrap()
    }

    fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// Stops an `onboard`, and returns its summary.
    fn stop(mut self) -> Value {
        signal(&self.child, Signal::TERM);
        let summary = self.next();
        assert!(self.child.wait().unwrap().success());
        summary
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
