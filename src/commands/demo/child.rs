//! Runs another `dmrac` process.
//!
//! The child stops when its standard input closes, so it cannot outlive this process, even if this one is killed.

use std::fs::File;
use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{self, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

/// How long a child has to stop by itself before it is killed. It leaves a daemon time to close its log.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Child {
    name: String,
    process: process::Child,
    /// The file that receives its standard error.
    errors: PathBuf,
    /// The lines of its JSON output.
    pub lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// Starts `dmrac` with these arguments in `folder`. A daemon's socket for orders goes in that folder too, so that
    /// `dmrac order` cannot confuse the demo's vehicles with the user's own.
    pub fn start(name: &str, folder: &Path, arguments: &[&str]) -> Result<Self> {
        let errors = folder.join(format!("{name}.txt"));
        let mut process = Command::new(std::env::current_exe()?)
            .args(arguments)
            .args(["--json", "--until-stdin-closes"])
            .current_dir(folder)
            .env("RUNTIME_DIRECTORY", folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&errors)?)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let lines = BufReader::new(process.stdout.take().context("the child has no output")?).lines();
        Ok(Self { name: name.into(), process, errors, lines })
    }

    /// Waits for the JSON line that a daemon prints once it is listening, and returns the URLs under these `keys`.
    pub fn urls<const N: usize>(&mut self, keys: [&str; N]) -> Result<[String; N]> {
        let line = self.lines.next().ok_or_else(|| self.failure())??;
        let ready: serde_json::Value = serde_json::from_str(&line)?;
        ensure!(keys.iter().all(|key| ready[key].is_string()), self.failure());
        Ok(keys.map(|key| ready[key].as_str().unwrap_or_default().into()))
    }

    /// The error to report if the child ended too soon. It quotes the child's last message.
    pub fn failure(&self) -> anyhow::Error {
        let errors = std::fs::read_to_string(&self.errors).unwrap_or_default();
        anyhow!("{} ended early: {}", self.name, errors.lines().last().unwrap_or("it gave no reason"))
    }

    /// Asks the child to stop, without waiting for it.
    pub fn ask_to_stop(&mut self) {
        self.process.stdin = None;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.ask_to_stop();
        let start = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && start.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
