//! The connection to the training service. It comes and goes, and the flight does not notice.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use dmrac_control::adaptation::label::Sample;
use dmrac_proto::client::{CONNECT_TIMEOUT, explain};
use dmrac_proto::v1::learning_client::LearningClient;
use dmrac_proto::v1::{self, Condition, Hello, Offer, Verdict, downlink, uplink};
use dmrac_proto::{MAX_BATCH, MAX_VERDICTS};
use tokio::sync::{broadcast, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Endpoint;

/// Samples that wait for the service: 25 s of flight. Beyond this the oldest are dropped.
const BACKLOG: usize = 512;
/// Batches that may be unacknowledged. A frozen link would swallow any number.
const IN_FLIGHT: usize = 4;
/// Bytes that the service may send ahead, so that models do not pile up on a slow link.
const WINDOW: u32 = 64 << 10;
/// Many tiny messages cost more than one, so a batch goes when it has this many samples, looking this often.
const GATHER: (usize, Duration) = (4, Duration::from_millis(40));
/// Or after this long, with what there is.
const HEARTBEAT: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);

/// The vehicle's end. No method waits, and dropping it ends the connection.
pub struct Uplink {
    samples: broadcast::Sender<Sample>,
    verdicts: mpsc::Sender<Verdict>,
    condition: watch::Sender<Condition>,
    offers: watch::Receiver<Offer>,
}

impl Uplink {
    /// Also returns the work of keeping it connected, for a tokio runtime.
    pub fn new(endpoint: Endpoint, hello: Hello) -> (Self, impl Future<Output = ()>) {
        let ((samples, waiting), (verdicts, unsent)) = (broadcast::channel(BACKLOG), mpsc::channel(MAX_VERDICTS));
        let (condition, offered) = (watch::Sender::default(), watch::Sender::default());
        let uplink = Self { samples, verdicts, offers: offered.subscribe(), condition };
        let client = Client {
            endpoint: endpoint.initial_stream_window_size(WINDOW),
            hello,
            samples: waiting,
            verdicts: unsent,
            condition: uplink.condition.subscribe(),
            offers: offered,
            complaint: None,
        };
        (uplink, client.run())
    }

    /// With a thread of its own.
    pub fn start(endpoint: Endpoint, hello: Hello) -> Result<Self> {
        let (uplink, work) = Self::new(endpoint, hello);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("uplink".into()).spawn(move || runtime.block_on(work))?;
        Ok(uplink)
    }

    pub fn send(&self, sample: Sample) {
        self.samples.send(sample).ok();
    }

    pub fn judge(&self, verdict: Verdict) {
        self.verdicts.try_send(verdict).ok();
    }

    pub fn report(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }

    /// The newest offer, once.
    pub fn take_offer(&mut self) -> Option<Offer> {
        self.offers.has_changed().unwrap_or(false).then(|| self.offers.borrow_and_update().clone())
    }
}

struct Client {
    endpoint: Endpoint,
    hello: Hello,
    samples: broadcast::Receiver<Sample>,
    verdicts: mpsc::Receiver<Verdict>,
    condition: watch::Receiver<Condition>,
    offers: watch::Sender<Offer>,
    /// The last trouble that was logged, so that it is logged once.
    complaint: Option<String>,
}

impl Client {
    async fn run(mut self) {
        let mut pause = FIRST_RETRY;
        while !self.offers.is_closed() {
            let Err(error) = self.converse().await else { return };
            let cause = explain(&error, &self.endpoint);
            pause = if self.complaint.is_none() { FIRST_RETRY } else { LAST_RETRY.min(2 * pause) };
            if self.complaint.as_ref() != Some(&cause) {
                tracing::warn!(
                    "no training from {}, so flying on without it and trying again: {cause}",
                    self.endpoint.uri()
                );
            }
            self.complaint = Some(cause);
            tokio::time::sleep(pause).await;
        }
    }

    fn batch(&mut self) -> v1::Batch {
        let waiting = self.samples.len().min(MAX_BATCH);
        v1::Batch {
            condition: Some(*self.condition.borrow()),
            verdicts: (0..MAX_VERDICTS).map_while(|_| self.verdicts.try_recv().ok()).collect(),
            ..(0..waiting).filter_map(|_| self.samples.try_recv().ok()).collect()
        }
    }

    /// Returns `Ok` only when the vehicle has gone.
    async fn converse(&mut self) -> Result<()> {
        let mut client = LearningClient::new(self.endpoint.connect().await?);
        let (outbox, outgoing) = mpsc::channel(IN_FLIGHT + 1);
        // If the service has stopped reading, its answer says why.
        let send = |message| drop(outbox.try_send(v1::Uplink { message: Some(message) }));
        // The service answers the call only after the hello, so that must be queued first.
        send(uplink::Message::Hello(self.hello.clone()));
        let call = tokio::time::timeout(CONNECT_TIMEOUT, client.fly(ReceiverStream::new(outgoing)));
        let mut downlink = call.await.context("the service does not answer")??.into_inner();
        tracing::info!(fleet = self.hello.fleet, "connected to {}", self.endpoint.uri());
        self.complaint = None;

        let mut look = tokio::time::interval(GATHER.1);
        look.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut unacknowledged, mut due) = (0_usize, Instant::now());
        while !self.offers.is_closed() {
            tokio::select! {
                _ = look.tick() => {
                    if unacknowledged < IN_FLIGHT && (self.samples.len() >= GATHER.0 || Instant::now() >= due) {
                        send(uplink::Message::Batch(self.batch()));
                        (unacknowledged, due) = (unacknowledged + 1, Instant::now() + HEARTBEAT);
                    }
                }
                reply = downlink.message() => match reply?.map(|reply| reply.message) {
                    Some(Some(downlink::Message::Ack(_))) => unacknowledged = unacknowledged.saturating_sub(1),
                    Some(Some(downlink::Message::Offer(offer))) => drop(self.offers.send_replace(offer)),
                    Some(Some(downlink::Message::Warning(text))) => tracing::warn!("from the service: {text:.1000}"),
                    Some(None) => {}
                    None => bail!("the service ended the call"),
                },
            }
        }
        Ok(())
    }
}
