//! The fleets of one service, its limits, and who may call it.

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

const MAX_FLEETS: usize = 64;
/// The most fleets that unlike vehicles may start beside the one that they name, so that no member can use them all up.
const MAX_UNLIKE: usize = 8;
const MAX_VEHICLES: usize = 4096;
/// More than twice the largest batch.
pub(crate) const MAX_UPLINK_BYTES: usize = 256 << 10;

pub(crate) struct Service {
    settings: Settings,
    /// Only under TLS.
    authority: Option<Authority>,
    fleets: DashMap<String, Arc<Fleet>>,
    /// Held while a fleet starts, which reads the disk and so must not hold the map.
    founding: Mutex<()>,
    places: Arc<Semaphore>,
    connections: AtomicU64,
}

fn invalid(error: anyhow::Error) -> Status {
    Status::invalid_argument(format!("{error:#}"))
}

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
        let places = Semaphore::new(MAX_VEHICLES).into();
        Ok(Self { settings, authority, fleets, founding: Mutex::new(()), places, connections: 0.into() })
    }

    fn find(&self, name: &str) -> Option<Arc<Fleet>> {
        self.fleets.get(name).map(|fleet| fleet.clone())
    }

    /// The fleet of this checked name, which is made with `spec` if there is none.
    fn find_or_start(&self, name: &str, spec: &Spec) -> Result<Arc<Fleet>, Status> {
        let start = || {
            let _founding = self.founding.lock().unwrap_or_else(PoisonError::into_inner);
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

    /// The fleet in which a vehicle that names `name` learns, and what its user should know about that.
    fn place(&self, name: &str, spec: &Spec, origin: Option<&Origin>) -> Result<(Arc<Fleet>, Option<String>), Status> {
        let misfit = |cause: String| {
            Status::failed_precondition(format!(
                "this vehicle does not fit the fleet {name}: {cause}. Name another in onboard.fleet"
            ))
        };
        let fleet = self.find_or_start(name, spec)?;
        spec.check_joins(&fleet.spec).map_err(|error| misfit(error.to_string()))?;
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
        for apart in names.filter(|apart| check_name("", apart).is_ok()) {
            let fleet = self.find_or_start(&apart, spec)?;
            if spec.check_joins(&fleet.spec).is_ok() && !matches!(fleet.admit(origin), Admission::Unlike(_)) {
                let warning = format!(
                    "learning in the fleet {apart}, and not in {name}: {difference}. Name its own fleet in onboard.fleet, or \
                     share the models with onboard.accept_unlike = true"
                );
                return Ok((fleet, Some(warning)));
            }
        }
        Err(misfit(difference))
    }

    fn all(&self) -> Vec<Arc<Fleet>> {
        self.fleets.iter().map(|fleet| fleet.clone()).collect()
    }

    /// In order of name.
    pub fn status(&self) -> Vec<v1::Fleet> {
        let mut fleets: Vec<v1::Fleet> = self.all().iter().map(|fleet| fleet.status()).collect();
        fleets.sort_by(|a, b| a.fleet.cmp(&b.fleet));
        fleets
    }

    /// Tries every fleet, and returns the first failure.
    pub async fn store_all(&self) -> Result<()> {
        let mut stored = Ok(());
        for fleet in self.all() {
            stored = stored.and(fleet.operate(Worker::store).await);
        }
        stored
    }
}
