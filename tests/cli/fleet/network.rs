//! A bad link disturbs neither the control loop nor the other vehicles.

use super::Site;
use crate::daemons::{ONBOARD, exchange, plant};
use crate::support::relay::{Link, Relay};
use crate::support::talker::Talker;
use crate::{Daemon, wait_until};

#[test]
fn every_state_is_answered_during_an_outage_and_the_vehicle_reconnects() {
    let mut site = Site::new();
    let relay = Relay::to(site.service.address());
    let daemon = Daemon::start(site.path(), &format!("{ONBOARD} --offboard http://{}", relay.address));
    let (socket, mut ticks) = (plant(&daemon), 0_u32);
    let mut fly_until = |site: &Site, connected: bool| {
        wait_until("the status showed the state of the link", || {
            for _ in 0..10 {
                ticks += 1;
                exchange(&socket, 0.01 * f64::from(ticks));
            }
            site.status()["vehicles"].as_array().is_some_and(|all| all.iter().any(|one| one["connected"] == true))
                == connected
        });
    };
    for (outage, after) in [(Link::Frozen, Link::Clear), (Link::Dropped, Link::Slow(40e3))] {
        fly_until(&site, true);
        relay.set(outage);
        fly_until(&site, false);
        relay.set(after);
    }
    site.kill();
    site.restart();
    fly_until(&site, true);
    assert_eq!(daemon.stop()["ticks"], ticks);
}

#[test]
fn a_stalled_vehicle_delays_no_other() {
    let site = Site::new();
    let relay = Relay::to(site.service.address());
    let (mut stalled, mut other) =
        (Talker::start(&format!("http://{}", relay.address), "a"), Talker::start(&site.service.url, "b"));
    assert_eq!(site.import(), 1);
    wait_until("both had joined", || stalled.version() == 1);
    relay.set(Link::Frozen);
    // This is more models than fit in the stalled vehicle's flow-control window and queue.
    for _ in 0..12 {
        let version = site.import();
        wait_until("the other had it", || other.version() == version);
    }
    assert!(stalled.version() <= 2);
    relay.set(Link::Clear);
    wait_until("it had caught up", || stalled.version() == 13);
}
