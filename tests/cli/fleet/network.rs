use super::Lab;
use crate::daemons::{ONBOARD, exchange, plant};
use crate::support::relay::{Link, Relay};
use crate::support::talker::Talker;
use crate::{Daemon, wait_until};

#[test]
fn whatever_the_link_does_every_state_is_answered_and_the_vehicle_comes_back() {
    let mut lab = Lab::new();
    let relay = Relay::to(lab.service.address());
    let daemon = Daemon::start(lab.path(), &format!("{ONBOARD} --offboard http://{}", relay.address));
    let (socket, mut ticks) = (plant(&daemon), 0_u32);
    let mut fly_until = |lab: &Lab, connected: bool| {
        wait_until("the service saw the link as it was", || {
            for _ in 0..10 {
                ticks += 1;
                exchange(&socket, 0.01 * f64::from(ticks));
            }
            lab.status()["vehicles"].as_array().is_some_and(|all| all.iter().any(|one| one["connected"] == true))
                == connected
        });
    };
    for (outage, after) in [(Link::Frozen, Link::Clear), (Link::Dropped, Link::Slow(40e3))] {
        fly_until(&lab, true);
        relay.set(outage);
        fly_until(&lab, false);
        relay.set(after);
    }
    lab.kill();
    lab.start_again();
    fly_until(&lab, true);
    assert_eq!(daemon.stop()["ticks"], ticks);
}

#[test]
fn a_stalled_vehicle_holds_up_no_other() {
    let lab = Lab::new();
    let relay = Relay::to(lab.service.address());
    let (mut stalled, mut other) =
        (Talker::start(&format!("http://{}", relay.address), "a"), Talker::start(&lab.service.url, "b"));
    assert_eq!(lab.import(), 1);
    wait_until("both had joined", || stalled.version() == 1);
    relay.set(Link::Frozen);
    // More models than the stalled vehicle's window and queue hold.
    for _ in 0..12 {
        let version = lab.import();
        wait_until("the other had it", || other.version() == version);
    }
    assert!(stalled.version() <= 2);
    relay.set(Link::Clear);
    wait_until("it had caught up", || stalled.version() == 13);
}
