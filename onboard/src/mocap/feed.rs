//! Reads a feed on a thread of its own, and gives its fixes to the real-time thread.

use anyhow::Result;
use dmrac_control::estimation::pose::Fix;
use dmrac_control::signal::MultirotorInput;
use dmrac_proto::address::Feed;
use rtrb::{Consumer, Producer, RingBuffer};

use super::source::Source;
use super::tracker::PoseTracker;
use crate::source_clock::now;

/// Seconds without a fix before the user is warned. It exceeds the second in which a Vicon stream's rate is measured.
const SILENCE_WARNING_SECONDS: f64 = 2.0;
/// The diagnosis when there is no more specific one.
const NO_DATA: &str = "no new data arrives";
/// The link reads fixes only when it has a state. This many cover a pause of 40 s at 100 Hz.
const MAX_QUEUED_FIXES: usize = 4096;

/// The real-time thread's end of a feed. Dropping it ends the feed's thread.
pub(crate) struct PoseFeed {
    fixes: Consumer<Fix>,
    newest: Option<Fix>,
}

impl PoseFeed {
    pub fn start(url: &str) -> Result<Self> {
        let feed = Feed::parse(url)?;
        let source = super::open(&feed)?;
        let (send_fix, fixes) = RingBuffer::new(MAX_QUEUED_FIXES);
        std::thread::Builder::new().name("feed".into()).spawn(move || read(&feed, source, send_fix))?;
        Ok(Self { fixes, newest: None })
    }

    pub fn newest_fix(&mut self) -> Option<Fix> {
        self.newest = std::iter::from_fn(|| self.fixes.pop().ok()).last().or(self.newest);
        self.newest
    }

    /// Calls [`apply_fix`] with the newest fix. Returns `false` if there has been none yet.
    pub fn apply_to(&mut self, state: &mut MultirotorInput, t: f64) -> bool {
        self.newest_fix().inspect(|fix| apply_fix(state, fix, t, now())).is_some()
    }
}

/// Sends fixes until their receiver is dropped, and warns the user once of each outage.
fn read(feed: &Feed, mut source: Box<dyn Source>, mut fixes: Producer<Fix>) {
    let mut tracker = PoseTracker::default();
    let (mut last_fix_at, mut warned, mut diagnosis) = (now(), false, NO_DATA);
    while !fixes.is_abandoned() {
        let mut newest = None;
        let polled = source.poll(&mut |report| match tracker.track(feed, &report) {
            Ok(fix) => {
                newest = Some(fix);
                (last_fix_at, warned, diagnosis) = (now(), false, NO_DATA);
            }
            // What is known about the wanted object says more than the presence of other objects.
            Err(why) => diagnosis = why.filter(|_| report.wanted || diagnosis == NO_DATA).unwrap_or(diagnosis),
        });
        // The tick gets only the last frame of those that arrived together, because the others may have wrong stamps.
        if let Some(fix) = newest {
            fixes.push(fix).ok();
        }
        let silence = (now() - last_fix_at > SILENCE_WARNING_SECONDS)
            .then(|| format!("{diagnosis}; `dmrac probe` shows what the feed delivers"));
        if let Some(problem) = polled.err().map(|error| format!("{error:#}")).or(silence).filter(|_| !warned) {
            tracing::warn!("no poses of {:?} from {}: {problem}", feed.object, feed.address);
            warned = true;
        }
    }
}

/// Replaces the position, velocity and attitude of `state` with those of `fix`, extrapolated to the time `t` at which
/// the state was measured. All the times are on this computer's clock.
pub(crate) fn apply_fix(state: &mut MultirotorInput, fix: &Fix, t: f64, now: f64) {
    let Fix { pose, velocity, .. } = fix.later(t - fix.t);
    (state.position, state.velocity, state.q_world_body) = (pose.position, velocity, pose.q_world_body.into_inner());
    state.situation.age = state.situation.age.max(now - fix.t);
    state.situation.resets = 0;
}
