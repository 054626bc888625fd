//! The connection to the training service. It comes and goes, and the flight does not notice.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dmrac_control::label::Sample;
use dmrac_proto::v1::learning_client::LearningClient;
use dmrac_proto::v1::{self, Hello, downlink, uplink};
use dmrac_proto::{KEEPALIVE, MAX_BATCH};
use tokio::sync::{broadcast, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::Bytes;
use tonic::transport::Endpoint;

/// Samples that wait for the service: 25 s of flight. Beyond this the oldest are dropped.
const BACKLOG: usize = 512;
/// Batches that may be unacknowledged. A frozen link would swallow any number.
const IN_FLIGHT: usize = 4;
/// Samples are gathered for this long, since many tiny messages cost more than one.
const GATHER: Duration = Duration::from_millis(40);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);

pub(crate) fn endpoint(url: &str) -> Result<Endpoint> {
    let endpoint =
        Endpoint::from_shared(url.to_string()).ok().filter(|endpoint| endpoint.uri().scheme_str() == Some("http"));
    let endpoint = endpoint.with_context(|| format!("{url:?} is not a URL like http://127.0.0.1:14500"))?;
    ensure!(endpoint.uri().port().is_some(), "{url:?} has no port, as in http://127.0.0.1:14500");
    Ok(endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(KEEPALIVE).keep_alive_timeout(KEEPALIVE))
}

/// The daemon's end. Neither half ever waits, and dropping it ends the connection.
pub(crate) struct Uplink {
    samples: broadcast::Sender<Sample>,
    models: watch::Receiver<Option<Bytes>>,
}

impl Uplink {
    pub fn start(url: &str, hello: Hello) -> Result<Self> {
        let (samples, waiting) = broadcast::channel(BACKLOG);
        let (arrived, models) = watch::channel(None);
        let client = Client { endpoint: endpoint(url)?, hello, samples: waiting, models: arrived, complaint: None };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("uplink".into()).spawn(move || runtime.block_on(client.run()))?;
        Ok(Self { samples, models })
    }

    pub fn send(&self, sample: Sample) {
        self.samples.send(sample).ok();
    }

    /// The newest model file, once.
    pub fn take_model(&mut self) -> Option<Bytes> {
        self.models.has_changed().ok().filter(|changed| *changed).and_then(|_| self.models.borrow_and_update().clone())
    }
}

struct Client {
    endpoint: Endpoint,
    hello: Hello,
    samples: broadcast::Receiver<Sample>,
    models: watch::Sender<Option<Bytes>>,
    /// The last trouble that was logged, so that it is logged once.
    complaint: Option<String>,
}

impl Client {
    async fn run(mut self) {
        let mut pause = FIRST_RETRY;
        while !self.models.is_closed() {
            let Err(error) = self.converse().await else { return };
            let cause = match error.downcast_ref::<tonic::Status>() {
                Some(status) => status.message().to_string(),
                None => error.root_cause().to_string(),
            };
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

    /// Returns `Ok` only when the daemon has gone.
    async fn converse(&mut self) -> Result<()> {
        let mut client = LearningClient::new(self.endpoint.connect().await?);
        let (outbox, outgoing) = mpsc::channel(IN_FLIGHT + 1);
        let send =
            |message| outbox.try_send(v1::Uplink { message: Some(message) }).context("the service stopped reading");
        // The service answers the call only after the hello, so that must be queued first.
        send(uplink::Message::Hello(self.hello.clone()))?;
        let call = tokio::time::timeout(CONNECT_TIMEOUT, client.fly(ReceiverStream::new(outgoing)));
        let mut downlink = call.await.context("the service does not answer")??.into_inner();
        tracing::info!(fleet = self.hello.fleet, "connected to {}", self.endpoint.uri());
        self.complaint = None;

        let mut gather = tokio::time::interval(GATHER);
        gather.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut unacknowledged = 0_usize;
        while !self.models.is_closed() {
            tokio::select! {
                _ = gather.tick(), if unacknowledged < IN_FLIGHT => {
                    let waiting = self.samples.len().min(MAX_BATCH);
                    let batch: v1::Batch = (0..waiting).filter_map(|_| self.samples.try_recv().ok()).collect();
                    if !batch.samples.is_empty() {
                        send(uplink::Message::Batch(batch))?;
                        unacknowledged += 1;
                    }
                }
                reply = downlink.message() => match reply?.map(|reply| reply.message) {
                    Some(Some(downlink::Message::Ack(_))) => unacknowledged = unacknowledged.saturating_sub(1),
                    Some(Some(downlink::Message::Model(file))) => drop(self.models.send_replace(Some(file))),
                    Some(None) => {}
                    None => bail!("the service ended the call"),
                },
            }
        }
        Ok(())
    }
}
