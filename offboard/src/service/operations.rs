//! The operators' calls: listing fleets, and pinning, rolling back, exporting and importing models.

use std::sync::Arc;

use anyhow::{Context, Result};
use dmrac_proto::convert::check_name;
use dmrac_proto::model_file;
use dmrac_proto::v1::operations_server::Operations;
use dmrac_proto::v1::{self, Choice, Fleets, ModelFile};
use tonic::{Request, Response, Status};

use super::{Service, certificate, invalid};
use crate::fleet::{Fleet, Worker};

type Reply<T> = Result<Response<T>, Status>;

fn refused(error: anyhow::Error) -> Status {
    Status::failed_precondition(format!("{error:#}"))
}

/// Runs `change` on the fleet's thread, and replies with the fleet's new status.
async fn change(fleet: &Fleet, change: impl FnOnce(&mut Worker) -> Result<()> + Send + 'static) -> Reply<v1::Fleet> {
    fleet.operate(change).await.map_err(refused)?;
    let status = fleet.status();
    tracing::info!(
        fleet = status.fleet,
        version = status.model_version,
        pinned = status.pinned,
        "an operator changed the fleet's models"
    );
    Ok(status.into())
}

impl Service {
    /// Returns the request's message if an operator sent it.
    fn authorise<T>(&self, request: Request<T>) -> Result<T, Status> {
        let known = self.authority.as_ref().is_none_or(|authority| authority.is_operator(&certificate(&request)));
        let refusal = || Status::permission_denied("these credentials are not an operator's, or have been revoked");
        known.then(|| request.into_inner()).ok_or_else(refusal)
    }

    fn existing_fleet(&self, name: &str) -> Result<Arc<Fleet>, Status> {
        self.find(name).ok_or_else(|| {
            let names: Vec<String> = self.status().into_iter().map(|fleet| fleet.fleet).collect();
            Status::not_found(format!("there is no fleet {name:.80?}; the service has {names:?}"))
        })
    }

    fn fleet_and_version(&self, request: Request<Choice>) -> Result<(Arc<Fleet>, Option<u64>), Status> {
        let Choice { fleet, version } = self.authorise(request)?;
        Ok((self.existing_fleet(&fleet)?, version))
    }
}

#[tonic::async_trait]
impl Operations for Service {
    async fn list(&self, request: Request<Choice>) -> Reply<Fleets> {
        let name = self.authorise(request)?.fleet;
        Ok(Fleets { fleets: if name.is_empty() { self.status() } else { vec![self.existing_fleet(&name)?.status()] } }
            .into())
    }

    async fn pin(&self, request: Request<Choice>) -> Reply<v1::Fleet> {
        let (fleet, version) = self.fleet_and_version(request)?;
        change(&fleet, move |worker| worker.catalogue.pin(version)).await
    }

    async fn unpin(&self, request: Request<Choice>) -> Reply<v1::Fleet> {
        change(&self.fleet_and_version(request)?.0, |worker| worker.catalogue.unpin()).await
    }

    async fn roll_back(&self, request: Request<Choice>) -> Reply<v1::Fleet> {
        let (fleet, version) = self.fleet_and_version(request)?;
        change(&fleet, move |worker| worker.catalogue.roll_back(version)).await
    }

    async fn export(&self, request: Request<Choice>) -> Reply<ModelFile> {
        let name = request.get_ref().fleet.clone();
        let (fleet, version) = self.fleet_and_version(request)?;
        let (_, file) = fleet.operate(move |worker| worker.catalogue.file(version)).await.map_err(refused)?;
        Ok(ModelFile { fleet: name, file: file.into() }.into())
    }

    async fn import(&self, request: Request<ModelFile>) -> Reply<v1::Fleet> {
        let ModelFile { fleet, file } = self.authorise(request)?;
        check_name("fleet", &fleet).map_err(invalid)?;
        let model = model_file::decode(&file).context("the model").map_err(invalid)?;
        change(&*self.find_or_start(&fleet, &model.spec)?, move |worker| worker.import(&model)).await
    }
}
