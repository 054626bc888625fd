//! The gRPC server.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dashmap::DashMap;
use dmrac_control::{Spec, check};
use dmrac_proto::KEEPALIVE;
use dmrac_proto::v1::learning_server::{Learning, LearningServer};
use dmrac_proto::v1::{Ack, Downlink, Hello, Uplink, downlink, uplink};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::fleet::{Fleet, Work};
use crate::learner::{self, Source};

const MAX_FLEETS: usize = 64;
const MAX_VEHICLES: usize = 4096;
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
/// A backlog of small messages must fit the connection's window, or HTTP/2 takes it for a flood.
const CONNECTION_WINDOW: u32 = 4 << 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub listen: String,
    /// Where published models are kept.
    pub data: PathBuf,
    pub learner: learner::Settings,
}

impl Default for Settings {
    fn default() -> Self {
        Self { listen: "127.0.0.1:14500".into(), data: "dmrac-data".into(), learner: learner::Settings::default() }
    }
}

impl Settings {
    /// Returns the address to listen on. Errors name a key.
    pub fn check(&self) -> Result<SocketAddr> {
        check::under("learner", self.learner.check())?;
        let address = dmrac_proto::address::socket(&self.listen).context("listen")?;
        ensure!(
            address.ip().is_loopback(),
            "listen: {address} is not a loopback address. The service has no authentication, and whoever reaches it \
             can steer a vehicle; from another computer, use an SSH tunnel"
        );
        Ok(address)
    }
}

struct Vehicle {
    name: String,
    samples: usize,
}

struct State {
    settings: Settings,
    fleets: DashMap<String, Fleet>,
    /// By connection, so two vehicles of one name never mix their samples.
    vehicles: DashMap<Source, Vehicle>,
    connections: AtomicU64,
}

/// A service that has its port, and has not yet begun to serve.
pub struct Server {
    listener: std::net::TcpListener,
    state: State,
}

impl Server {
    pub fn bind(settings: Settings) -> Result<Self> {
        let address = settings.check()?;
        let writable = std::fs::create_dir_all(&settings.data).and_then(|()| tempfile::tempfile_in(&settings.data));
        writable.with_context(|| format!("data: cannot write to {}", settings.data.display()))?;
        let listener = std::net::TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            state: State { settings, fleets: DashMap::new(), vehicles: DashMap::new(), connections: 0.into() },
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves until `stop` says so.
    pub fn run(self, stop: impl Fn() -> bool) -> Result<()> {
        tokio::runtime::Runtime::new()?.block_on(async {
            let incoming =
                TcpIncoming::from(tokio::net::TcpListener::from_std(self.listener)?).with_nodelay(Some(true));
            let serving = tonic::transport::Server::builder()
                .http2_keepalive_interval(Some(KEEPALIVE))
                .http2_keepalive_timeout(Some(KEEPALIVE))
                .initial_connection_window_size(CONNECTION_WINDOW)
                .serve_with_incoming(LearningServer::new(Service(Arc::new(self.state))), incoming);
            let stopped = async {
                while !stop() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            tokio::select! {
                result = serving => Ok(result?),
                () = stopped => Ok(()),
            }
        })
    }
}

impl State {
    fn join(&self, hello: &Hello, spec: &Spec) -> Result<Fleet, Status> {
        let full = !self.fleets.contains_key(&hello.fleet) && self.fleets.len() >= MAX_FLEETS;
        if full || self.vehicles.len() >= MAX_VEHICLES {
            return Err(Status::resource_exhausted(format!(
                "the limits are {MAX_FLEETS} fleets and {MAX_VEHICLES} vehicles"
            )));
        }
        let start = || Fleet::start(&hello.fleet, spec.clone(), &self.settings.learner, &self.settings.data);
        let fleet = self.fleets.entry(hello.fleet.clone()).or_try_insert_with(start);
        let fleet = fleet.map_err(|error| Status::internal(format!("{error:#}")))?.clone();
        let misfit = |error| {
            format!("this vehicle does not fit the fleet {}: {error}. Name another in onboard.fleet", hello.fleet)
        };
        spec.check_joins(&fleet.spec).map_err(|error| Status::failed_precondition(misfit(error)))?;
        Ok(fleet)
    }

    /// Passes samples to the fleet's learner and models back, until the vehicle leaves.
    async fn converse(
        &self,
        source: Source,
        spec: &Spec,
        fleet: &mut Fleet,
        mut uplink: Streaming<Uplink>,
        replies: &Replies,
    ) -> Result<(), Status> {
        fleet.model.mark_changed();
        loop {
            let reply = tokio::select! {
                Ok(()) = fleet.model.changed() => fleet.model.borrow_and_update().clone().map(downlink::Message::Model),
                message = uplink.message() => {
                    let Some(Uplink { message }) = message? else { return Ok(()) };
                    let Some(uplink::Message::Batch(batch)) = message else {
                        return Err(Status::invalid_argument("only batches may follow the hello"));
                    };
                    let samples = batch.checked_samples(spec).map_err(invalid)?;
                    self.vehicles.entry(source).and_modify(|vehicle| vehicle.samples += samples.len());
                    fleet.work.send(Work::Samples(source, samples)).await.map_err(|_| Status::internal("the learner has stopped"))?;
                    Some(downlink::Message::Ack(Ack {}))
                }
            };
            if reply.is_some() && replies.send(Ok(Downlink { message: reply })).await.is_err() {
                return Ok(());
            }
        }
    }
}

type Replies = mpsc::Sender<Result<Downlink, Status>>;

fn invalid(error: anyhow::Error) -> Status {
    Status::invalid_argument(format!("{error:#}"))
}

struct Service(Arc<State>);

#[tonic::async_trait]
impl Learning for Service {
    type FlyStream = ReceiverStream<Result<Downlink, Status>>;

    async fn fly(&self, request: Request<Streaming<Uplink>>) -> Result<Response<Self::FlyStream>, Status> {
        let mut uplink = request.into_inner();
        let first = tokio::time::timeout(HELLO_TIMEOUT, uplink.message()).await.unwrap_or(Ok(None))?;
        let Some(Uplink { message: Some(uplink::Message::Hello(hello)) }) = first else {
            return Err(Status::invalid_argument("the first message must be a hello"));
        };
        let spec = hello.checked_spec().map_err(invalid)?;
        let state = self.0.clone();
        let mut fleet = tokio::task::block_in_place(|| state.join(&hello, &spec))?;
        let source = state.connections.fetch_add(1, Ordering::Relaxed);
        tracing::info!(vehicle = hello.vehicle, fleet = hello.fleet, "joined");
        state.vehicles.insert(source, Vehicle { name: hello.vehicle, samples: 0 });

        let (replies, downlink) = mpsc::channel(4);
        tokio::spawn(async move {
            let ending = state.converse(source, &spec, &mut fleet, uplink, &replies).await;
            if let Some((_, Vehicle { name, samples })) = state.vehicles.remove(&source) {
                tracing::info!(vehicle = name, samples, "left");
            }
            // Either receiver may have gone already, and then there is nobody to tell.
            fleet.work.send(Work::End(source)).await.ok();
            if let Err(status) = ending {
                replies.send(Err(status)).await.ok();
            }
        });
        Ok(Response::new(ReceiverStream::new(downlink)))
    }
}
