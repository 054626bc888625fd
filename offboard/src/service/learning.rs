//! The vehicles' call: samples and verdicts on models come in, and new models go out.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use dmrac_proto::v1::learning_server::Learning;
use dmrac_proto::v1::{Ack, Downlink, Hello, Uplink, downlink, uplink};
use rustls_pki_types::CertificateDer;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{MAX_VEHICLES, Service, certificate, invalid};
use crate::authority::{Authority, Member};
use crate::fleet::{Fleet, Vehicle};
use dmrac_learn::features::Source;

/// A client that has not introduced itself in this time is dropped.
const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
/// The most connections under one name. A vehicle that reconnects has several until the old ones time out, and the
/// limit keeps one set of credentials from filling the service.
const MAX_PER_NAME: usize = 16;
/// The samples and the batches that one connection may send per second, on average over [`BURST`]. A simulator that
/// runs at 300 times real time stays within both.
const MAX_SAMPLES: f64 = 10_000.0;
const MAX_BATCHES: f64 = 200.0;
const BURST: Duration = Duration::from_secs(5);
/// How often a vehicle's enrolment is checked again, and so how long a revocation can take to act.
const RECHECK: Duration = Duration::from_secs(1);
/// A vehicle that accepts no reply for this long is disconnected. A default model takes about a second on the slowest
/// usable link.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

type Replies = mpsc::Sender<Result<Downlink, Status>>;

/// The name and the fleet that a vehicle claims, and the certificate that must prove them.
struct Claim {
    hello: Hello,
    certificate: CertificateDer<'static>,
    authority: Option<Authority>,
}

impl Claim {
    fn check(&self) -> Result<(), Status> {
        let member = Member { name: &self.hello.vehicle, fleet: Some(&self.hello.fleet) };
        let known = self.authority.as_ref().is_none_or(|authority| authority.is_enrolled(member, &self.certificate));
        let refusal = || format!("these credentials are not those of {member}, or have been revoked");
        known.then_some(()).ok_or_else(|| Status::permission_denied(refusal()))
    }
}

/// Writes a warning to the service's log, and sends it to the vehicle.
async fn warn(claim: &Claim, replies: &Replies, warning: String) {
    tracing::warn!(vehicle = claim.hello.vehicle, "{warning}");
    replies.send_timeout(Ok(Downlink { message: Some(downlink::Message::Warning(warning)) }), SEND_TIMEOUT).await.ok();
}

/// Receives the vehicle's batches and sends it models, until it disconnects or breaks a limit.
async fn serve_vehicle(
    claim: &Claim,
    fleet: &Fleet,
    vehicle: &Arc<Vehicle>,
    mut uplink: Streaming<Uplink>,
    replies: &Replies,
) -> Result<(), Status> {
    let mut offers = fleet.offers();
    offers.mark_changed();
    let mut recheck = tokio::time::interval(RECHECK);
    // The rate limit is a leaky bucket. This is the time at which it will be empty if nothing more arrives.
    let mut drained_at = Instant::now();
    let mut shares_name = false;
    loop {
        let reply = tokio::select! {
            _ = recheck.tick(), if claim.authority.is_some() => {
                claim.check()?;
                continue;
            }
            Ok(()) = offers.changed() => downlink::Message::Offer(offers.borrow_and_update().clone()),
            message = uplink.message() => {
                let Some(Uplink { message }) = message? else { return Ok(()) };
                let Some(uplink::Message::Batch(batch)) = message else {
                    return Err(Status::invalid_argument("only batches may follow the hello"));
                };
                let cost = (batch.samples.len() as f64 / MAX_SAMPLES).max(1.0 / MAX_BATCHES);
                fleet.receive(vehicle, batch).map_err(invalid)?;
                drained_at = drained_at.max(Instant::now()) + Duration::from_secs_f64(cost);
                if drained_at > Instant::now() + BURST {
                    return Err(Status::resource_exhausted(format!(
                        "a vehicle may send at most {MAX_SAMPLES} samples a second, in at most {MAX_BATCHES} batches"
                    )));
                }
                if !std::mem::replace(&mut shares_name, fleet.shares_name(vehicle)) && shares_name {
                    let name = &claim.hello.vehicle;
                    let warning = format!("another vehicle of this fleet is also called {name}; give each its own --name or credentials");
                    warn(claim, replies, warning).await;
                }
                downlink::Message::Ack(Ack {})
            }
        };
        if replies.send_timeout(Ok(Downlink { message: Some(reply) }), SEND_TIMEOUT).await.is_err() {
            return Ok(());
        }
    }
}

#[tonic::async_trait]
impl Learning for Service {
    type FlyStream = ReceiverStream<Result<Downlink, Status>>;

    async fn fly(&self, request: Request<Streaming<Uplink>>) -> Result<Response<Self::FlyStream>, Status> {
        let certificate = certificate(&request);
        let mut uplink = request.into_inner();
        let first = tokio::time::timeout(HELLO_TIMEOUT, uplink.message()).await.unwrap_or(Ok(None))?;
        let Some(Uplink { message: Some(uplink::Message::Hello(hello)) }) = first else {
            return Err(Status::invalid_argument("the first message must be a hello"));
        };
        let spec = hello.checked_spec().map_err(invalid)?;
        let origin = hello.checked_origin().map_err(invalid)?;
        let claim = Claim { hello, certificate, authority: self.authority.clone() };
        claim.check()?;

        let Hello { vehicle: name, fleet: fleet_name, .. } = &claim.hello;
        let full = |_| Status::resource_exhausted(format!("the service holds at most {MAX_VEHICLES} vehicles"));
        let permit = self.permits.clone().try_acquire_owned().map_err(full)?;
        let (fleet, warning) = self.assign_fleet(fleet_name, &spec, origin.as_ref())?;
        let source =
            Source { vehicle: name.as_str().into(), connection: self.next_connection.fetch_add(1, Ordering::Relaxed) };
        let vehicle = fleet.join(source, MAX_PER_NAME).ok_or_else(|| {
            Status::resource_exhausted(format!("{MAX_PER_NAME} vehicles are called {name}; give each its own --name"))
        })?;
        tracing::info!(vehicle = name, fleet = fleet.name, "joined");

        let (replies, downlink) = mpsc::channel(2);
        tokio::spawn(async move {
            if let Some(warning) = warning {
                warn(&claim, &replies, warning).await;
            }
            let ending = serve_vehicle(&claim, &fleet, &vehicle, uplink, &replies).await;
            tracing::info!(vehicle = claim.hello.vehicle, why = ending.as_ref().err().map(Status::message), "left");
            fleet.leave(vehicle);
            drop(permit);
            if let Err(status) = ending {
                replies.send_timeout(Err(status), SEND_TIMEOUT).await.ok();
            }
        });
        Ok(Response::new(ReceiverStream::new(downlink)))
    }
}
