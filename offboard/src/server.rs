//! Opens the service's folder and ports, and serves gRPC and the dashboard on them.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dmrac_proto::v1::learning_server::LearningServer;
use dmrac_proto::v1::operations_server::OperationsServer;
use dmrac_proto::{KEEPALIVE, v1};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tonic::transport::ServerTlsConfig;
use tonic::transport::server::TcpIncoming;

use crate::authority::Authority;
use crate::service::{MAX_UPLINK_BYTES, Service};
use crate::{Settings, http, store};

/// The HTTP/2 flow-control window of a connection, in bytes. A backlog of small messages must fit in it, or the HTTP/2
/// library treats them as a flood and closes the connection.
const CONNECTION_WINDOW: u32 = 4 << 20;
/// How long the service waits for the answer to a ping. It is longer than a vehicle waits, because on a slow link the
/// service's ping may be queued behind a model.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// A vehicle needs one call. The rest leave room for an operator's tools, and the limit bounds a client's memory.
const MAX_CALLS_PER_CONNECTION: u32 = 16;
/// How many connections may wait to be accepted. After a restart, every vehicle connects at about the same time.
const BACKLOG: i32 = 4096;
/// How often the service asks whether it should stop. That is too short for a user to notice, and costs nothing.
const STOP_POLL: Duration = Duration::from_millis(50);

/// A service that has locked its folder and bound its ports, but does not serve until [`Server::run`].
pub struct Server {
    grpc: TcpListener,
    http: Option<TcpListener>,
    tls: Option<ServerTlsConfig>,
    service: Arc<Service>,
    _lock: std::fs::File,
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    rustix::net::listen(&listener, BACKLOG)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

impl Server {
    pub fn bind(settings: Settings) -> Result<Self> {
        let (grpc, http) = settings.check()?;
        let authority = Authority::of(&settings.data);
        let secure = settings.tls.unwrap_or(!grpc.ip().is_loopback() || authority.exists());
        ensure!(
            !secure || authority.exists(),
            "on {grpc} the service demands mutual TLS, but nobody is enrolled yet. For each vehicle, run \
             `dmrac fleet enrol --data {data} --vehicle NAME`, and for yourself `dmrac fleet enrol --data {data} \
             --operator NAME`",
            data = settings.data.display()
        );
        let tls = secure.then(|| authority.server_tls()).transpose()?;
        let _lock = store::lock(&settings.data)?;
        // Each vehicle takes a file descriptor, so the usual soft limit of 1,024 would be too low.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
        let (grpc, http) = (listen(grpc)?, http.map(listen).transpose()?);
        Ok(Self { grpc, http, tls, service: Arc::new(Service::open(settings, secure.then_some(authority))?), _lock })
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!("http{}://{}", if self.tls.is_some() { "s" } else { "" }, self.grpc.local_addr()?))
    }

    pub fn dashboard(&self) -> Result<Option<String>> {
        self.http.as_ref().map(|http| Ok(format!("http://{}", http.local_addr()?))).transpose()
    }

    /// Serves until `stop` returns true, and then stores each fleet's buffer and optimiser.
    pub fn run(self, stop: impl Fn() -> bool) -> Result<()> {
        let Self { grpc, http, tls, service, _lock } = self;
        let stopped = async {
            while !stop() {
                tokio::time::sleep(STOP_POLL).await;
            }
        };
        let dashboard = async {
            let Some(listener) = http else { return std::future::pending().await };
            http::serve(tokio::net::TcpListener::from_std(listener)?, service.clone()).await
        };
        tokio::runtime::Runtime::new()?.block_on(async {
            let served = tokio::select! {
                result = serve_grpc(grpc, tls, &service) => result,
                result = dashboard => result,
                () = stopped => Ok(()),
            };
            served.and(service.store_all().await)
        })
    }
}

async fn serve_grpc(listener: TcpListener, tls: Option<ServerTlsConfig>, service: &Arc<Service>) -> Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<LearningServer<Service>>().await;
    reporter.set_serving::<OperationsServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(v1::SERVICE_SCHEMAS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION);
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
    let serving = (tls.into_iter().try_fold(server, tonic::transport::Server::tls_config)?)
        .add_service(LearningServer::from_arc(service.clone()).max_decoding_message_size(MAX_UPLINK_BYTES))
        .add_service(OperationsServer::from_arc(service.clone()))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming(incoming);
    Ok(serving.await?)
}
