//! Another `dmrac` process, which cannot outlive this one: it stops when its standard input closes.

use std::fs::File;
use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{self, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

/// How long a child may take to stop by itself.
const GRACE: Duration = Duration::from_secs(3);

pub struct Child {
    name: String,
    process: process::Child,
    errors: PathBuf,
    /// Its JSON output.
    pub lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// It runs in `folder`, and its log goes to a file there. So does its socket for orders, which keeps the demo's
    /// vehicles apart from the user's own.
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

    /// Waits until a daemon has its port, and returns the URLs under `keys` in what it then says.
    pub fn urls<const N: usize>(&mut self, keys: [&str; N]) -> Result<[String; N]> {
        let line = self.lines.next().ok_or_else(|| self.failure())??;
        let ready: serde_json::Value = serde_json::from_str(&line)?;
        ensure!(keys.iter().all(|key| ready[key].is_string()), self.failure());
        Ok(keys.map(|key| ready[key].as_str().unwrap_or_default().into()))
    }

    pub fn failure(&self) -> anyhow::Error {
        let errors = std::fs::read_to_string(&self.errors).unwrap_or_default();
        anyhow!("{} ended early: {}", self.name, errors.lines().last().unwrap_or("it gave no reason"))
    }

    /// Asks it to stop, and does not wait.
    pub fn dismiss(&mut self) {
        self.process.stdin = None;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.dismiss();
        let start = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
