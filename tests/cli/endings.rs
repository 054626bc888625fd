//! Tests how commands end: on signals, with streams that close or stall, and when they are interrupted.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::net::UdpSocket;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use dmrac_lab::Scenario;
use dmrac_proto::plant;
use dmrac_sim_bridge::Simulation;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::daemons::{ONBOARD, exchange, plant};
use crate::{Daemon, PATIENCE, dmrac, objects, output, refusal, signal, wait_until};

/// A quadrotor that hovers at 1 m under a daemon, in lock step.
struct Hover {
    simulation: Simulation,
    socket: UdpSocket,
}

impl Hover {
    fn under(url: &str) -> Self {
        let scenario = Scenario::load("hummingbird", &|document| {
            document.table.remove("trajectory");
            document.assign("seconds=80000").and(document.assign("start=[0, 0, 1]"))
        });
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(url.trim_start_matches("udp://")).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        Self { simulation: scenario.unwrap().simulations(0).next().unwrap().unwrap(), socket }
    }

    /// Flies this many ticks, and returns whether the daemon is still running.
    fn fly(&mut self, ticks: usize, daemon: &mut Child) -> bool {
        let (mut state, mut answer) = (Vec::new(), [0; 1024]);
        for _ in 0..ticks {
            let (stamp, input) = self.simulation.measure().unwrap();
            plant::encode_state(stamp, &input, &mut state).unwrap();
            self.socket.send(&state).ok();
            let mut received = None;
            wait_until("the daemon answered or ended", || {
                received = self.socket.recv(&mut answer).ok();
                received.is_some() || daemon.try_wait().unwrap().is_some()
            });
            let Some(len) = received else { return false };
            self.simulation.command(&plant::decode_command(&answer[..len]).unwrap().1).unwrap();
            self.simulation.advance();
        }
        true
    }

    /// Flies until the daemon ends, and returns whether the vehicle had landed softly by then.
    fn lands(mut self, daemon: &mut Child) -> bool {
        wait_until("the daemon ended", || !self.fly(50, daemon));
        assert!(daemon.wait().unwrap().success());
        self.simulation.is_landed() && !self.simulation.score().crashed
    }
}

fn phase(folder: &Path) -> Value {
    objects(folder, "order status")[0]["phase"].clone()
}

/// Flies until the daemon knows that the vehicle is in the air.
fn airborne(folder: &Path, daemon: &mut Child, url: &str) -> Hover {
    let mut hover = Hover::under(url);
    wait_until("it flew", || hover.fly(20, daemon) && phase(folder) == "mission");
    assert!(hover.fly(50, daemon));
    hover
}

/// The command `dmrac ARGUMENTS`, under a shell that first runs `preparation`.
fn after(preparation: &str, folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{preparation}; exec \"$@\""), "sh", env!("CARGO_BIN_EXE_dmrac")]);
    command.current_dir(folder).env("XDG_RUNTIME_DIR", folder).args(arguments.split_whitespace());
    command
}

#[test]
fn every_signal_that_would_end_the_daemon_lands_and_only_a_deliberate_one_counts_twice() {
    let deliberate = [Signal::INT, Signal::TERM, Signal::QUIT].map(|signal| (signal, 1));
    let others = [Signal::HUP, Signal::USR1, Signal::USR2, Signal::ALARM, Signal::XCPU, Signal::ABORT, Signal::POWER];
    for (ending, times) in deliberate.into_iter().chain(others.map(|signal| (signal, 4))) {
        let folder = tempdir().unwrap();
        let mut daemon = Daemon::start(folder.path(), &format!("{ONBOARD} --no-log"));
        let mut hover = airborne(folder.path(), &mut daemon.child, &daemon.url);
        for _ in 0..times {
            signal(&daemon.child, ending);
            std::thread::sleep(Duration::from_millis(20));
            assert!(hover.fly(1, &mut daemon.child), "{ending:?}");
        }
        assert!(hover.lands(&mut daemon.child), "{ending:?}");
    }
}

#[test]
fn a_second_interrupt_skips_the_landing() {
    let folder = tempdir().unwrap();
    let mut daemon = Daemon::start(folder.path(), ONBOARD);
    let (socket, mut t) = (plant(&daemon), 0.0);
    socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    // This vehicle never comes down, so after one signal the daemon would wait a minute for it.
    let start = std::time::Instant::now();
    exchange(&plant(&daemon), t);
    wait_until("it stopped", || {
        t += 1e-3;
        socket.send(crate::daemons::state(t).as_bytes()).ok();
        signal(&daemon.child, Signal::INT);
        daemon.child.try_wait().unwrap().is_some()
    });
    assert!(daemon.child.wait().unwrap().success() && start.elapsed() < PATIENCE / 2);
}

#[test]
fn nohup_job_control_and_a_limit_on_file_size_leave_it_flying() {
    let folder = tempdir().unwrap();
    let mut daemon = Daemon::spawn(after("trap '' HUP; ulimit -f 8", folder.path(), ONBOARD));
    let mut hover = airborne(folder.path(), &mut daemon.child, &daemon.url);
    for harmless in [Signal::HUP, Signal::TSTP, Signal::TTOU, Signal::TTIN, Signal::XFSZ, Signal::PIPE] {
        signal(&daemon.child, harmless);
        assert!(hover.fly(300, &mut daemon.child) && phase(folder.path()) == "mission", "{harmless:?}");
    }
    assert!(hover.fly(1, &mut daemon.child));
    signal(&daemon.child, Signal::TERM);
    assert!(hover.lands(&mut daemon.child));
}

#[test]
fn streams_that_are_closed_full_or_stalled_delay_neither_orders_nor_the_landing() {
    let (mut full, _unread) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 1024]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let stalled = || Stdio::from(std::os::fd::OwnedFd::from(full.try_clone().unwrap()));
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let no_space = || Stdio::from(std::fs::File::create("/dev/full").unwrap());
    for stream in [&stalled as &dyn Fn() -> Stdio, &closed, &no_space] {
        let folder = tempdir().unwrap();
        let url = format!("udp://{}", UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        let mut command =
            dmrac(folder.path(), &format!("onboard hummingbird --link {url} --json --until-stdin-closes"));
        let mut daemon = command.stdin(Stdio::piped()).stdout(stream()).stderr(stream()).spawn().unwrap();
        wait_until("it listened", || dmrac(folder.path(), "order status").output().unwrap().status.success());
        let hover = airborne(folder.path(), &mut daemon, &url);
        daemon.stdin = None;
        assert!(hover.lands(&mut daemon));
    }
}

#[test]
fn a_client_that_stalls_delays_no_other() {
    let folder = tempdir().unwrap();
    let daemon = Daemon::start(folder.path(), ONBOARD);
    let socket = format!("dmrac-{}/vehicle@{}", rustix::process::getuid().as_raw(), daemon.child.id());
    let mut slow = UnixStream::connect(folder.path().join(socket)).unwrap();
    slow.write_all(b"\"sta").unwrap();
    assert_eq!(phase(folder.path()), "standby");
    slow.write_all(b"tus\"\n").unwrap();
    assert!(BufReader::new(slow).lines().next().unwrap().unwrap().contains("standby"));
}

#[test]
fn the_service_stops_cleanly_when_its_terminal_closes() {
    let folder = tempdir().unwrap();
    let mut service = Daemon::start(folder.path(), "offboard --listen 127.0.0.1:0");
    signal(&service.child, Signal::HUP);
    assert!(service.child.wait().unwrap().success());
}

#[test]
fn two_daemons_of_one_user_never_share_a_name() {
    let folder = tempdir().unwrap();
    let named = format!("{ONBOARD} --name quad");
    let daemons = [ONBOARD, ONBOARD, &named].map(|arguments| Daemon::start(folder.path(), arguments));
    assert!(refusal(folder.path(), &named).contains("another daemon on this computer is called quad"));
    for name in ["vehicle", "vehicle-2", "quad"] {
        assert_eq!(objects(folder.path(), &format!("order status --name {name}"))[0]["name"], json!(name));
    }
    drop(daemons);
    Daemon::start(folder.path(), &named).stop();
}

#[test]
fn a_command_that_is_killed_or_fills_the_disk_leaves_no_file() {
    let scratch = tempdir().unwrap();
    let (folder, out) = (scratch.path(), scratch.path().join("out"));
    std::fs::create_dir(&out).unwrap();
    output(folder, "sim fan --seconds 120 --freeze training --log flight.mcap");
    let is_empty = || out.read_dir().unwrap().next().is_none();
    for arguments in [
        "export flight.mcap --out out/x",
        "replay flight.mcap --law indi --out out/x",
        "sim fan --seconds 8 --save-model out/x",
        "sim fan --seconds 1 --out out",
        "sim fan --seconds 1 --log out/x",
        "init hummingbird --out out/x",
    ] {
        let result = after("ulimit -f 1", folder, arguments).output().unwrap();
        let message = String::from_utf8_lossy(&result.stderr);
        assert!(
            result.status.code() == Some(1) && message.contains("too large") && is_empty(),
            "{arguments}: {message}"
        );
    }

    // The export is killed while its output is open. If it finishes first, the output must be complete.
    let mut export = dmrac(folder, "export flight.mcap --out out/x").stdout(Stdio::null()).spawn().unwrap();
    wait_until("it wrote", || {
        let open = std::fs::read_dir(format!("/proc/{}/fd", export.id())).into_iter().flatten().flatten();
        open.filter_map(|entry| entry.path().read_link().ok()).any(|target| target.starts_with(&out))
            || export.try_wait().unwrap().is_some()
    });
    export.kill().and_then(|()| export.wait()).unwrap();
    assert!(is_empty() || std::fs::read_to_string(out.join("x")).unwrap().lines().count() == 12_001);
}

#[test]
fn commands_whose_flights_all_crashed_fail_and_write_no_result() {
    let folder = tempdir().unwrap();
    let too_heavy = "gusts --seconds 3 --set quadrotor.mass=50";
    for command in ["sim", "compare --laws pid,indi --seeds 0", "tune --law pid --budget 1 --out tuned.toml"] {
        assert!(refusal(folder.path(), &format!("{command} {too_heavy}")).contains("error: every flight crashed"));
    }
    assert!(!folder.path().join("tuned.toml").exists());
    std::fs::write(folder.path().join("two.toml"), "base = 'gusts'\nvehicles = [{}, { quadrotor.mass = 50 }]").unwrap();
    assert_eq!(objects(folder.path(), "sim two.toml --seconds 3")[1]["crashed"], true);
}
