//! Runs the `dmrac` binary, as a command or as a daemon.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// How long a test waits for something before it fails. It is long, so that a busy computer fails no test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A command that runs in `folder`. A daemon's socket for orders goes there too, which keeps parallel tests apart.
pub fn dmrac(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dmrac"));
    command.current_dir(folder).env("XDG_RUNTIME_DIR", folder).args(arguments.split_whitespace());
    command
}

/// The standard output of a command that must succeed.
pub fn output(folder: &Path, arguments: &str) -> String {
    let output = dmrac(folder, arguments).output().unwrap();
    assert!(output.status.success(), "dmrac {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The `--json` lines of a command that must succeed.
pub fn objects(folder: &Path, arguments: &str) -> Vec<Value> {
    output(folder, &format!("{arguments} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The standard error of a command that must fail.
pub fn refusal(folder: &Path, arguments: &str) -> String {
    let output = dmrac(folder, arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "dmrac {arguments}");
    String::from_utf8(output.stderr).unwrap()
}

/// Polls `done` until it is true. `what` describes the condition, for the message if the wait times out.
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// A running `dmrac onboard` or `dmrac offboard`. The process is killed when this is dropped.
pub struct Daemon {
    pub child: Child,
    lines: std::io::Lines<BufReader<ChildStdout>>,
    /// The URL at which it listens.
    pub url: String,
}

impl Daemon {
    pub fn start(folder: &Path, arguments: &str) -> Self {
        Self::spawn(dmrac(folder, arguments))
    }

    pub fn spawn(mut command: Command) -> Self {
        let mut child = command.arg("--json").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut daemon = Self { child, lines, url: String::new() };
        daemon.url = daemon.next()["listening"].as_str().unwrap().into();
        daemon
    }

    /// Waits for its next JSON line.
    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().expect("the daemon ended").unwrap()).unwrap()
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// Stops a `dmrac onboard` with SIGTERM, and returns the summary that it prints.
    pub fn stop(mut self) -> Value {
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

/// A command that ignores SIGXFSZ. Its writes beyond [`Daemon::limit_files_to`] then fail, as they do on a full disk.
pub fn with_fallible_disk(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_dmrac")]);
    command.current_dir(folder).env("XDG_RUNTIME_DIR", folder).args(arguments.split_whitespace());
    command
}

#[cfg(target_os = "linux")]
impl Daemon {
    /// Sets the largest file that the process may write, or with `None` lifts the limit.
    pub fn limit_files_to(&self, bytes: Option<u64>) {
        use rustix::process::{Resource, Rlimit, prlimit};
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    }

    /// The process's resident memory, in MB.
    pub fn megabytes(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024e-6
    }
}
