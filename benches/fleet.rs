//! Measures one service under the load of many vehicles. Each sends recorded samples through the real uplink, over
//! mutual TLS on loopback. It needs Linux.
//!
//! `cargo bench --bench fleet -- [VEHICLES] [SECONDS]`

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use dmrac_control::adaptation::label::PERIOD;
use dmrac_offboard::authority::{Authority, Member};
use dmrac_onboard::Uplink;
use dmrac_proto::client::{Credentials, endpoint};
use dmrac_proto::model_file;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::binary::{Daemon, objects, output};
use support::talker::{FLEET, Talker, hello};

/// The processor time that the service has used, in seconds: first its learner's thread, and then all the others.
fn processor_seconds(service: &Daemon) -> [f64; 2] {
    let mut seconds = [0.0; 2];
    for task in std::fs::read_dir(format!("/proc/{}/task", service.child.id())).unwrap().map(Result::unwrap) {
        let read = |name| std::fs::read_to_string(task.path().join(name)).unwrap_or_default();
        let nanoseconds: f64 = read("schedstat").split(' ').next().unwrap().parse().unwrap_or(0.0);
        seconds[usize::from(read("comm").trim() != "learner")] += nanoseconds * 1e-9;
    }
    seconds
}

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (count, seconds): (usize, usize) = (numbers.next().unwrap_or(1000), numbers.next().unwrap_or(300));
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let (folder, data) = (scratch.path(), scratch.path().join("dmrac-data"));
    output(folder, "fleet enrol --operator me");
    let service = Daemon::start(folder, "offboard --listen 127.0.0.1:0");
    let status = format!("fleet status --offboard {} --credentials me.credentials.toml", service.url);

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let join = |index: usize| {
        let (name, file) = (format!("quad-{index}"), folder.join(format!("{index}.toml")));
        Authority::of(&data).enrol(Member { name: &name, fleet: Some(FLEET) }, &file).unwrap();
        let endpoint = endpoint(&service.url, Some(&Credentials::read(&file).unwrap()), FLEET).unwrap();
        let (uplink, work) = Uplink::new(endpoint, hello(&name));
        runtime.spawn(work);
        Talker::new(uplink, 101 * index)
    };
    let mut vehicles: Vec<(Talker, u64)> = (0..count).map(|index| (join(index), 0)).collect();

    // For each version: when its file was written, and the seconds from then until each vehicle had it or a later one.
    let mut releases = BTreeMap::<u64, (SystemTime, Vec<f64>)>::new();
    let mut last_seen = (Default::default(), 0);
    let (start, mut before, per_report) = (Instant::now(), processor_seconds(&service), seconds * 2);
    println!("seconds  connected  samples/s  model  steps  memory (MB)  learner (cores)  network (cores)");
    for period in 1..=10 * per_report {
        for (vehicle, held_version) in &mut vehicles {
            vehicle.talk();
            let Some(offer) = vehicle.uplink.take_offer().filter(|offer| !offer.model.is_empty()) else { continue };
            if offer.model != last_seen.0 {
                last_seen = (offer.model.clone(), model_file::decode(&offer.model).unwrap().version);
            }
            let version = last_seen.1;
            for version in std::mem::replace(held_version, version) + 1..=version {
                let file = data.join("fleets").join(FLEET).join(format!("model-{version:06}.safetensors"));
                let release = releases
                    .entry(version)
                    .or_insert_with(|| (file.metadata().unwrap().modified().unwrap(), Vec::new()));
                release.1.push(release.0.elapsed().unwrap_or_default().as_secs_f64());
            }
        }
        if period % per_report == 0 {
            let (fleet, now) = (objects(folder, &status).remove(0), processor_seconds(&service));
            let connected = fleet["vehicles"].as_array().unwrap().iter().filter(|one| one["connected"] == true).count();
            let [learner, network] = [0, 1].map(|kind| (now[kind] - before[kind]) / (per_report as f64 * PERIOD));
            let (elapsed, number) = (start.elapsed().as_secs_f64(), |key: &str| fleet[key].as_f64().unwrap());
            println!(
                "{elapsed:7.0} {connected:10} {:10.0} {:6} {:6} {:12.0} {learner:16.2} {network:16.3}",
                number("samples") / elapsed,
                number("model_version"),
                number("training_steps"),
                service.megabytes(),
            );
            before = now;
        }
        std::thread::sleep(Duration::from_secs_f64(period as f64 * PERIOD).saturating_sub(start.elapsed()));
    }

    // Each model's delays are already sorted, since they were recorded in order of arrival. Models from the last second
    // are left out, because they may still be on their way.
    let due = releases.values().filter(|(published, _)| published.elapsed().unwrap_or_default().as_secs() >= 1);
    let mut delays: Vec<f64> =
        due.map(|(_, delays)| delays.get(count * 99 / 100).copied().unwrap_or(f64::INFINITY)).collect();
    delays.sort_by(f64::total_cmp);
    let (median, worst) = (delays[delays.len() / 2], delays[delays.len() - 1]);
    println!(
        "{} models; seconds until 99% of the vehicles had one: median {median:.2}, worst {worst:.2}",
        delays.len()
    );
}
