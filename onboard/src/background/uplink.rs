//! The gRPC connection to the training service. It reconnects by itself, and an outage never affects the flight.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use dmrac_control::adaptation::label::Sample;
use dmrac_proto::client::{CONNECT_TIMEOUT, explain};
use dmrac_proto::v1::learning_client::LearningClient;
use dmrac_proto::v1::{self, Condition, Hello, Offer, Verdict, downlink, uplink};
use dmrac_proto::{MAX_BATCH, MAX_VERDICTS};
use tokio::sync::{broadcast, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Endpoint;

/// How many samples may wait for the service, which is 25 s of flight. Beyond that, the oldest are dropped.
const MAX_QUEUED_SAMPLES: usize = 512;
/// How many batches may be unacknowledged. Without a limit, a frozen connection would buffer any number of old samples.
const MAX_UNACKNOWLEDGED: usize = 4;
/// How many bytes the service may send ahead. A small window keeps outdated models from queueing on a slow network.
const WINDOW_BYTES: u32 = 64 << 10;
/// Each message has a fixed cost, so a batch normally waits until it has this many samples.
const MIN_BATCH_SAMPLES: usize = 4;
/// How often the uplink checks whether a batch is due. It is short beside the 0.2 s in which those samples gather.
const BATCH_CHECK_PERIOD: Duration = Duration::from_millis(40);
/// A batch is sent after this long even if it is empty, so that the service sees that the vehicle is alive.
const MAX_BATCH_PERIOD: Duration = Duration::from_millis(500);
/// The delay before reconnecting doubles from the minimum to the maximum. So a brief outage costs little training, and
/// a service that is down gets about one attempt a second from each vehicle.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The vehicle's handle on the connection. No method blocks, and dropping the handle ends the connection.
pub struct Uplink {
    samples: broadcast::Sender<Sample>,
    verdicts: mpsc::Sender<Verdict>,
    condition: watch::Sender<Condition>,
    offers: watch::Receiver<Offer>,
}

impl Uplink {
    /// Also returns the task that maintains the connection, which the caller must run on a tokio runtime.
    pub fn new(endpoint: Endpoint, hello: Hello) -> (Self, impl Future<Output = ()>) {
        let ((samples, waiting), (verdicts, unsent)) =
            (broadcast::channel(MAX_QUEUED_SAMPLES), mpsc::channel(MAX_VERDICTS));
        let (condition, offered) = (watch::Sender::default(), watch::Sender::default());
        let uplink = Self { samples, verdicts, offers: offered.subscribe(), condition };
        let client = Client {
            endpoint: endpoint.initial_stream_window_size(WINDOW_BYTES),
            hello,
            samples: waiting,
            verdicts: unsent,
            condition: uplink.condition.subscribe(),
            offers: offered,
            last_error: None,
        };
        (uplink, client.run())
    }

    /// As [`Self::new`], but runs that task on a thread of its own.
    pub fn start(endpoint: Endpoint, hello: Hello) -> Result<Self> {
        let (uplink, work) = Self::new(endpoint, hello);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("uplink".into()).spawn(move || runtime.block_on(work))?;
        Ok(uplink)
    }

    pub fn send(&self, sample: Sample) {
        self.samples.send(sample).ok();
    }

    pub fn send_verdict(&self, verdict: Verdict) {
        self.verdicts.try_send(verdict).ok();
    }

    pub fn report(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }

    /// Returns the service's newest offer, unless it has been returned already.
    pub fn take_offer(&mut self) -> Option<Offer> {
        self.offers.has_changed().unwrap_or(false).then(|| self.offers.borrow_and_update().clone())
    }
}

/// The task that owns the connection.
struct Client {
    endpoint: Endpoint,
    hello: Hello,
    samples: broadcast::Receiver<Sample>,
    verdicts: mpsc::Receiver<Verdict>,
    condition: watch::Receiver<Condition>,
    offers: watch::Sender<Offer>,
    /// Why the last attempt failed, if it did. The same error is not logged twice in a row.
    last_error: Option<String>,
}

impl Client {
    async fn run(mut self) {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(MIN_RETRY_DELAY)
            .with_max_delay(MAX_RETRY_DELAY)
            .without_max_times();
        let mut delays = backoff.build();
        while !self.offers.is_closed() {
            let Err(error) = self.stream().await else { return };
            let cause = explain(&error, &self.endpoint);
            if self.last_error.is_none() {
                // The last attempt did connect, so this is a new outage.
                delays = backoff.build();
            }
            if self.last_error.as_ref() != Some(&cause) {
                tracing::warn!(
                    "no training from {}, so the vehicle flies on without it and will try again: {cause}",
                    self.endpoint.uri()
                );
            }
            self.last_error = Some(cause);
            tokio::time::sleep(delays.next().unwrap_or(MAX_RETRY_DELAY)).await;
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

    /// Connects, and streams until the connection fails. Returns `Ok` only when the [`Uplink`] has been dropped.
    async fn stream(&mut self) -> Result<()> {
        let mut client = LearningClient::new(self.endpoint.connect().await?);
        let (outbox, outgoing) = mpsc::channel(MAX_UNACKNOWLEDGED + 1);
        // A failure to send needs no handling: if the service has stopped reading, its reply gives the reason.
        let send = |message| drop(outbox.try_send(v1::Uplink { message: Some(message) }));
        // The service answers the call only after the hello, so that must be queued first.
        send(uplink::Message::Hello(self.hello.clone()));
        let call = tokio::time::timeout(CONNECT_TIMEOUT, client.fly(ReceiverStream::new(outgoing)));
        let mut downlink = call.await.context("the service does not answer")??.into_inner();
        tracing::info!(fleet = self.hello.fleet, "connected to {}", self.endpoint.uri());
        self.last_error = None;

        let mut check_timer = tokio::time::interval(BATCH_CHECK_PERIOD);
        check_timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut unacknowledged, mut due) = (0_usize, Instant::now());
        while !self.offers.is_closed() {
            tokio::select! {
                _ = check_timer.tick() => {
                    let is_due = self.samples.len() >= MIN_BATCH_SAMPLES || Instant::now() >= due;
                    if unacknowledged < MAX_UNACKNOWLEDGED && is_due {
                        send(uplink::Message::Batch(self.batch()));
                        (unacknowledged, due) = (unacknowledged + 1, Instant::now() + MAX_BATCH_PERIOD);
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
