use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use dmrac_offboard::authority::{Authority, Member};
use dmrac_proto::client::{self, Credentials};
use dmrac_proto::model_file;
use dmrac_proto::v1::operations_client::OperationsClient;
use dmrac_proto::v1::{Choice, Fleet, ModelFile};
use dmrac_settings::files::{check_new, write_new};
use serde_json::json;
use tonic::transport::Channel;

use crate::output::Output;

/// How long to wait for the service. A command runs between two rounds of training, and this is enough for a round with
/// the largest network.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmrac fleet status --offboard http://127.0.0.1:14500
  dmrac fleet enrol --vehicle quad-1 --fleet lab
  dmrac fleet pin lab 12 --offboard https://ground:14500 --credentials me.credentials.toml")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each fleet's model, buffer and vehicles
    Status(Listing),
    /// List the stored models, with the vehicles' verdicts on each
    History(Listing),
    /// Keep serving one version, by default the present one, until `unpin`
    Pin(Versioned),
    /// Serve the newest model again
    Unpin {
        /// The fleet's name
        fleet: String,
        #[command(flatten)]
        service: Service,
    },
    /// Withdraw the present model, or every model after VERSION, and continue training from the one before
    #[command(alias = "rollback")]
    RollBack(Versioned),
    /// Write a model, by default the present one, to a new file
    Export {
        #[command(flatten)]
        model: Versioned,
        /// The file to create
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Publish a model from a file as the fleet's next version
    Import {
        /// The fleet's name; a fleet that does not exist is created
        fleet: String,
        /// The model file
        model: PathBuf,
        /// Publish it even if it was learned on another airframe, or in a simulator while the fleet is real
        #[arg(long)]
        accept_unlike: bool,
        #[command(flatten)]
        service: Service,
    },
    /// Create credentials for a vehicle or an operator; run this on the computer that has the service's folder
    #[command(alias = "enroll")]
    Enrol {
        #[command(flatten)]
        who: MemberChoice,
        /// The credentials file to create [default: NAME.credentials.toml]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Revoke a member's credentials; a running service applies this within a second
    Revoke(MemberChoice),
}

#[derive(clap::Args)]
struct Service {
    /// The service's address
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:14500")]
    offboard: String,
    /// An operator's credentials file, which an https:// address needs
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Listing {
    /// The fleet's name [default: all fleets]
    fleet: Option<String>,
    #[command(flatten)]
    service: Service,
}

#[derive(clap::Args)]
struct Versioned {
    /// The fleet's name
    fleet: String,
    /// A model's version, as `dmrac fleet history` lists it
    version: Option<u64>,
    #[command(flatten)]
    service: Service,
}

#[derive(clap::Args)]
struct MemberChoice {
    /// A vehicle's name; a vehicle may join only its own fleet
    #[arg(long, value_name = "NAME", required_unless_present = "operator")]
    vehicle: Option<String>,
    /// The vehicle's fleet
    #[arg(long, value_name = "NAME", default_value = "multirotor-predictive")]
    fleet: String,
    /// An operator's name; an operator may manage every fleet
    #[arg(long, value_name = "NAME", conflicts_with_all = ["vehicle", "fleet"])]
    operator: Option<String>,
    /// The service's folder
    #[arg(long, value_name = "DIR", default_value = "dmrac-data")]
    data: PathBuf,
}

impl MemberChoice {
    fn member(&self) -> Member<'_> {
        let name = self.vehicle.as_deref().or(self.operator.as_deref()).unwrap_or_default();
        Member { name, fleet: self.vehicle.as_ref().map(|_| &*self.fleet) }
    }
}

type Client = OperationsClient<Channel>;
type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

impl Service {
    fn call<T>(&self, fleet: &str, call: impl AsyncFnOnce(&mut Client) -> Reply<T>) -> Result<T> {
        let credentials = self.credentials.as_deref().map(Credentials::read).transpose()?;
        let endpoint = client::endpoint(&self.offboard, credentials.as_ref(), fleet)?.timeout(TIMEOUT);
        let talk = async { anyhow::Ok(call(&mut Client::new(endpoint.connect().await?)).await?.into_inner()) };
        let reply = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(talk);
        reply.map_err(|error| anyhow!("{}: {}", self.offboard, client::explain(&error, &endpoint)))
    }
}

impl Versioned {
    fn call<T>(&self, call: impl AsyncFnOnce(&mut Client, Choice) -> Reply<T>) -> Result<T> {
        let choice = Choice { fleet: self.fleet.clone(), version: self.version };
        self.service.call(&self.fleet, async |client| call(client, choice).await)
    }
}

impl Listing {
    fn show(self, output: Output, details: fn(&Fleet) -> Vec<String>) -> Result<()> {
        let all = Versioned { fleet: self.fleet.unwrap_or_default(), version: None, service: self.service };
        let fleets = all.call(async |client, choice| client.list(choice).await)?.fleets;
        if fleets.is_empty() {
            output.text("The service has no fleet yet.")?;
        }
        fleets.iter().try_for_each(|fleet| {
            summarise(fleet, output)?;
            details(fleet).iter().try_for_each(|line| output.text(format!("  {}", line.trim_end())))
        })
    }
}

fn summarise(fleet: &Fleet, output: Output) -> Result<()> {
    let model = match fleet.model_version {
        0 => "no model yet".into(),
        version => format!("model {version}{}", if fleet.pinned { " (pinned)" } else { "" }),
    };
    let connected = fleet.vehicles.iter().filter(|vehicle| vehicle.connected).count();
    let Fleet { fleet: name, buffered, capacity, .. } = fleet;
    output.text(format!("{name}: {model}, {connected} vehicle(s) connected, {buffered} of {capacity} samples"))?;
    fleet.origin.iter().try_for_each(|origin| output.text(format!("  for vehicles like {origin}")))?;
    let damaged = fleet.damaged.iter().map(|file| format!("a damaged file was renamed to {file}"));
    fleet.trouble.clone().into_iter().chain(damaged).try_for_each(|text| output.text(format!("  ! {text}")))?;
    output.object(fleet)
}

fn vehicles(fleet: &Fleet) -> Vec<String> {
    let row = |one: &dmrac_proto::v1::Vehicle| {
        format!(
            "{:20} {:12} {:12} {:>8.4} {:3} {:>7.1} s {:>6} {:>6.2}  {}",
            one.name,
            if one.connected { &one.phase } else { "disconnected" },
            one.rung,
            one.tracking_error,
            one.unit,
            one.link_age,
            one.model_version.map_or("-".into(), |version| version.to_string()),
            one.weight,
            one.suspicion(),
        )
    };
    let heading = format!(
        "{:20} {:12} {:12} {:>12} {:>9} {:>6} weight",
        "vehicle", "phase", "adaptation", "error", "link age", "model"
    );
    fleet.vehicles.first().map(|_| heading).into_iter().chain(fleet.vehicles.iter().map(row)).collect()
}

fn history(fleet: &Fleet) -> Vec<String> {
    let row = |one: &dmrac_proto::v1::Release| {
        let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(one.published));
        let served = if one.version == fleet.model_version { "served" } else { "" };
        format!(
            "{:>7}  {:20} {:>9} {:>6} {:>8} {:>8} {:>6}  {}",
            one.version,
            if one.published == 0 { "-".into() } else { time.to_string() },
            one.loss.map_or("-".into(), |loss| format!("{loss:.2e}")),
            one.taken,
            one.declined,
            one.rejected,
            one.harmed,
            one.withdrawn.as_ref().map_or(served.into(), |why| format!("withdrawn: {why}")),
        )
    };
    let heading = format!("version  {:20} {:>9}  taken declined rejected harmed", "published", "loss");
    std::iter::once(heading).chain(fleet.history.iter().map(row)).collect()
}

pub fn run(Arguments { action }: Arguments, output: Output) -> Result<()> {
    let changed = match action {
        Action::Status(listing) => return listing.show(output, vehicles),
        Action::History(listing) => return listing.show(output, history),
        Action::Pin(model) => model.call(async |client, choice| client.pin(choice).await)?,
        Action::Unpin { fleet, service } => {
            Versioned { fleet, version: None, service }.call(async |client, choice| client.unpin(choice).await)?
        }
        Action::RollBack(model) => model.call(async |client, choice| client.roll_back(choice).await)?,
        Action::Export { model, out } => {
            check_new(&out)?;
            let file = model.call(async |client, choice| client.export(choice).await)?.file;
            let version = model_file::decode(&file).context("the service's model")?.version;
            write_new(&out, &file)?;
            output.text(format!("wrote version {version} to {}", out.display()))?;
            return output.object(&json!({"fleet": model.fleet, "model_version": version, "file": out}));
        }
        Action::Import { fleet, model: path, accept_unlike, service } => {
            let mut model = model_file::read(&path)?;
            if model.origin.is_none() {
                tracing::warn!(
                    "{} does not say what it was learned on, so the fleet cannot check that",
                    path.display()
                );
            }
            model.origin.take_if(|_| accept_unlike);
            let request = ModelFile { fleet: fleet.clone(), file: model_file::encode(&model)?.into() };
            service.call(&fleet, async |client| client.import(request).await)?
        }
        Action::Enrol { who, out } => {
            let (member, authority) = (who.member(), Authority::of(&who.data));
            let (out, first) = (out.unwrap_or(format!("{}.credentials.toml", member.name).into()), !authority.exists());
            authority.enrol(member, &out)?;
            output.text(format!("enrolled {member}; it must connect with --credentials {}", out.display()))?;
            if first {
                tracing::info!("from its next start, a service on {} demands TLS", who.data.display());
            }
            let server_name = member.fleet.map(client::server_name);
            return output.object(
                &json!({"name": member.name, "fleet": member.fleet, "credentials": out, "server_name": server_name}),
            );
        }
        Action::Revoke(who) => {
            Authority::of(&who.data).revoke(who.member())?;
            output.text(format!("revoked {}", who.member()))?;
            return output.object(&json!({"revoked": who.member().name, "fleet": who.member().fleet}));
        }
    };
    summarise(&changed, output)
}
