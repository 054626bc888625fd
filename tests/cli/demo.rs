//! `dmrac demo`: its results, its report, and its child processes.

use rustix::process::Signal;
use tempfile::tempdir;

use crate::{dmrac, objects, signal, wait_until};

#[test]
fn the_demo_beats_the_pid_and_writes_a_self_contained_report() {
    let folder = tempdir().unwrap();
    let flights = objects(folder.path(), "demo --seconds 20 --speed 3 --out here");
    let (learning, pid) = flights.split_at(3);
    for (learning, pid) in learning.iter().zip(pid) {
        assert_eq!(
            (&learning["law"], &pid["law"], &learning["vehicle"]),
            (&"predictive".into(), &"pid".into(), &pid["vehicle"])
        );
        assert!(learning["rms_error"].as_f64().unwrap() < pid["rms_error"].as_f64().unwrap(), "{learning} {pid}");
    }
    assert!(learning.iter().any(|flight| flight["models_installed"].as_u64() > Some(0)));
    let page = std::fs::read_to_string(folder.path().join("here/report.html")).unwrap();
    assert!(page.matches("data-figure=").count() == 9 && page.contains("model swap") && !page.contains("<script src"));
}

/// Counts the processes whose working folder is inside `folder`. The demo runs its children there.
#[cfg(target_os = "linux")]
fn processes_in(folder: &std::path::Path) -> usize {
    let folders =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| std::fs::read_link(entry.ok()?.path().join("cwd")).ok());
    folders.filter(|own| own.starts_with(folder) && own != folder).count()
}

#[test]
#[cfg(target_os = "linux")]
fn no_child_outlives_the_demo() {
    for stop_signal in [Signal::INT, Signal::KILL] {
        let folder = tempdir().unwrap();
        let mut command = dmrac(folder.path(), "demo --seconds 600");
        let mut demo = command.env("TMPDIR", folder.path()).stderr(std::process::Stdio::null()).spawn().unwrap();
        wait_until("the service, six daemons and two simulators ran", || processes_in(folder.path()) == 9);
        signal(&demo, stop_signal);
        assert!(!demo.wait().unwrap().success());
        wait_until("they had all ended", || processes_in(folder.path()) == 0);
    }
}
