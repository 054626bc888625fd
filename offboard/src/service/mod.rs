//! Holds a service's fleets and its limits, and decides which fleet a vehicle joins.

mod learning;
mod operations;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use dashmap::DashMap;
use dmrac_control::Spec;
use dmrac_control::adaptation::origin::Origin;
use dmrac_proto::convert::check_name;
use dmrac_proto::v1;
use rustls_pki_types::CertificateDer;
use tokio::sync::Semaphore;
use tonic::{Request, Status};

use crate::authority::Authority;
use crate::fleet::{Admission, Fleet, Worker};
use crate::{Settings, store};

/// Each fleet has a thread and a buffer of its own, so their number is limited.
const MAX_FLEETS: usize = 64;
/// A vehicle that is unlike those of the fleet that it names gets a separate fleet. Each fleet may have this many such
/// fleets beside it, so that one member cannot use up [`MAX_FLEETS`].
const MAX_UNLIKE: usize = 8;
/// The most connected vehicles, in all fleets together. At about 0.1 MB each, they take some 400 MB.
const MAX_VEHICLES: usize = 4096;
/// The largest message from a vehicle. It is more than twice the largest valid batch.
pub(crate) const MAX_UPLINK_BYTES: usize = 256 << 10;

pub(crate) struct Service {
    settings: Settings,
    /// `None` without TLS, when every client is trusted.
    authority: Option<Authority>,
    fleets: DashMap<String, Arc<Fleet>>,
    /// Held while a fleet starts. Starting reads the disk, so it must not block the map's readers.
    starting: Mutex<()>,
    /// Has a permit for each vehicle that may still connect.
    permits: Arc<Semaphore>,
    /// The number of the next connection.
    next_connection: AtomicU64,
}

fn invalid(error: anyhow::Error) -> Status {
    Status::invalid_argument(format!("{error:#}"))
}

/// The client's certificate, which is empty without TLS.
fn certificate<T>(request: &Request<T>) -> CertificateDer<'static> {
    request.peer_certs().and_then(|chain| chain.first().cloned()).unwrap_or(Vec::new().into())
}

impl Service {
    pub fn open(settings: Settings, authority: Option<Authority>) -> Result<Self> {
        let fleets = DashMap::new();
        for name in store::fleets(&settings.data)? {
            let fleet = Fleet::start(&name, None, &settings).with_context(|| format!("the fleet {name}"))?;
            fleet.into_iter().for_each(|fleet| drop(fleets.insert(name.clone(), Arc::new(fleet))));
        }
        let permits = Semaphore::new(MAX_VEHICLES).into();
        Ok(Self { settings, authority, fleets, starting: Mutex::new(()), permits, next_connection: 0.into() })
    }

    fn find(&self, name: &str) -> Option<Arc<Fleet>> {
        self.fleets.get(name).map(|fleet| fleet.clone())
    }

    /// Returns the fleet of this name, and creates it with `spec` if there is none. `name` must have passed
    /// `check_name`.
    fn find_or_start(&self, name: &str, spec: &Spec) -> Result<Arc<Fleet>, Status> {
        let start = || {
            let _starting = self.starting.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(fleet) = self.find(name) {
                return Ok(fleet);
            }
            if self.fleets.len() >= MAX_FLEETS {
                return Err(Status::resource_exhausted(format!("the service holds at most {MAX_FLEETS} fleets")));
            }
            let fleet = Fleet::start(name, Some(spec), &self.settings).and_then(|fleet| fleet.context("no fleet"));
            let fleet = Arc::new(fleet.map_err(|error| Status::internal(format!("{error:#}")))?);
            self.fleets.insert(name.into(), fleet.clone());
            Ok(fleet)
        };
        self.find(name).map_or_else(|| tokio::task::block_in_place(start), Ok)
    }

    /// Chooses the fleet for a vehicle that asks for the fleet `name`. Also returns a warning for its user, if there is
    /// one.
    fn assign_fleet(
        &self,
        name: &str,
        spec: &Spec,
        origin: Option<&Origin>,
    ) -> Result<(Arc<Fleet>, Option<String>), Status> {
        let mismatch = |cause: String| {
            Status::failed_precondition(format!(
                "this vehicle does not fit the fleet {name}: {cause}. Name another fleet in onboard.fleet"
            ))
        };
        let fleet = self.find_or_start(name, spec)?;
        spec.check_joins(&fleet.spec).map_err(|error| mismatch(error.to_string()))?;
        let Some(origin) = origin else { return Ok((fleet, None)) };
        let difference = match fleet.admit(origin) {
            Admission::Alike => return Ok((fleet, None)),
            Admission::Presumed => {
                let warning = format!(
                    "the model of the fleet {name} does not say what it was learned on; the fleet is now for {origin}"
                );
                return Ok((fleet, Some(warning)));
            }
            Admission::Unlike(theirs) => format!("the fleet is for {theirs}, and this is {origin}"),
        };
        let names = (1..=MAX_UNLIKE).map(|number| format!("{name}.unlike-{number}"));
        for separate in names.filter(|separate| check_name("", separate).is_ok()) {
            let fleet = self.find_or_start(&separate, spec)?;
            if spec.check_joins(&fleet.spec).is_ok() && !matches!(fleet.admit(origin), Admission::Unlike(_)) {
                let warning = format!(
                    "learning in the fleet {separate}, and not in {name}: {difference}. Name its own fleet in onboard.fleet, or \
                     share the models with onboard.accept_unlike = true"
                );
                return Ok((fleet, Some(warning)));
            }
        }
        Err(mismatch(difference))
    }

    fn all(&self) -> Vec<Arc<Fleet>> {
        self.fleets.iter().map(|fleet| fleet.clone()).collect()
    }

    /// The status of every fleet, sorted by name.
    pub fn status(&self) -> Vec<v1::Fleet> {
        let mut fleets: Vec<v1::Fleet> = self.all().iter().map(|fleet| fleet.status()).collect();
        fleets.sort_by(|a, b| a.fleet.cmp(&b.fleet));
        fleets
    }

    /// Stores every fleet, even after one has failed, and returns the first failure.
    pub async fn store_all(&self) -> Result<()> {
        let mut stored = Ok(());
        for fleet in self.all() {
            stored = stored.and(fleet.operate(Worker::store).await);
        }
        stored
    }
}
