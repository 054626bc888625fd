use dmrac_proto::client::{Credentials, endpoint};
use dmrac_proto::v1::learning_client::LearningClient;
use dmrac_proto::v1::{Hello, Uplink, uplink};
use tempfile::tempdir;
use tokio_stream::StreamExt;
use tonic::Code;

use super::Lab;
use crate::daemons::ONBOARD;
use crate::support::talker::{FLEET, hello};
use crate::{Daemon, output, refusal, wait_until};

const OPERATOR: &str = "--credentials me.credentials.toml";

fn enrolled() -> Lab {
    Lab::after(|folder| {
        for who in ["--operator me", "--vehicle quad", "--vehicle other", "--vehicle stranger --data elsewhere"] {
            output(folder, &format!("fleet enrol {who}"));
        }
    })
}

/// Says hello with the credentials of `member`. `then` runs once the service has accepted that, and the result is how
/// the call ends.
fn call(lab: &Lab, member: &str, hello: Hello, then: impl FnOnce()) -> Result<Code, tonic::transport::Error> {
    let credentials = Credentials::read(&lab.path().join(format!("{member}.credentials.toml"))).unwrap();
    let endpoint = endpoint(&lab.service.url, Some(&credentials), FLEET).unwrap();
    let messages =
        tokio_stream::once(Uplink { message: Some(uplink::Message::Hello(hello)) }).chain(tokio_stream::pending());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut downlink = match LearningClient::new(endpoint.connect().await?).fly(messages).await {
            Ok(downlink) => downlink.into_inner(),
            Err(status) => return Ok(status.code()),
        };
        then();
        loop {
            if let Err(status) = downlink.next().await.unwrap() {
                return Ok(status.code());
            }
        }
    })
}

#[test]
fn beyond_loopback_neither_end_goes_without_tls() {
    let folder = tempdir().unwrap();
    assert!(refusal(folder.path(), "offboard --listen 0.0.0.0:0").contains("dmrac fleet enrol"));
    assert!(refusal(folder.path(), "offboard --listen 0.0.0.0:0 --set tls=false").contains("cannot be off"));
    let remote = "base = 'hummingbird'\nonboard.offboard = 'http://ground.invalid:14500'";
    std::fs::write(folder.path().join("remote.toml"), remote).unwrap();
    assert!(refusal(folder.path(), "check remote.toml").contains("demands TLS"));
}

#[test]
fn a_vehicle_speaks_only_as_itself_and_to_its_own_fleet() {
    let lab = enrolled();
    let refused = |member, hello| call(&lab, member, hello, || panic!("{member} got in"));
    assert_eq!(refused("other", hello("quad")).unwrap(), Code::PermissionDenied);
    assert_eq!(refused("me", hello("me")).unwrap(), Code::PermissionDenied);
    assert_eq!(refused("quad", Hello { fleet: "another".into(), ..hello("quad") }).unwrap(), Code::PermissionDenied);
    assert!(refused("stranger", hello("stranger")).is_err());

    let _vehicle = Daemon::start(
        lab.path(),
        &format!("{ONBOARD} --offboard {} --credentials quad.credentials.toml", lab.service.url),
    );
    wait_until("it joined under its own name", || {
        lab.fleet(&format!("status {OPERATOR}"))["vehicles"][0]["name"] == "quad"
    });
}

#[test]
fn only_an_operator_operates() {
    let lab = enrolled();
    assert_eq!(lab.fleet(&format!("import {FLEET} fan.safetensors {OPERATOR}"))["model_version"], 1);
    let url = &lab.service.url;
    let actions = ["status", "pin F", "unpin F", "roll-back F", "export F --out x", "import F fan.safetensors"];
    for action in actions.map(|action| action.replace('F', FLEET)) {
        let message =
            refusal(lab.path(), &format!("fleet {action} --offboard {url} --credentials quad.credentials.toml"));
        assert!(message.contains("not an operator's"), "{message}");
    }
    assert!(
        refusal(lab.path(), &format!("fleet status --offboard {}", url.replace("https", "http"))).contains("https://")
    );
    output(lab.path(), "fleet revoke --operator me");
    assert!(refusal(lab.path(), &format!("fleet status --offboard {url} {OPERATOR}")).contains("revoked"));
}

#[test]
fn revoking_ends_a_call_and_enrolling_again_does_not_revive_the_old_credentials() {
    let lab = enrolled();
    assert!(refusal(lab.path(), "fleet enrol --vehicle quad --out new.credentials.toml").contains("enrolled already"));
    let mut got_in = false;
    let revoke = || got_in = output(lab.path(), "fleet revoke --vehicle quad").contains("revoked");
    assert!(call(&lab, "quad", hello("quad"), revoke).unwrap() == Code::PermissionDenied && got_in);
    output(lab.path(), "fleet enrol --vehicle quad --out new.credentials.toml");
    assert_eq!(call(&lab, "quad", hello("quad"), || panic!("it got in")).unwrap(), Code::PermissionDenied);

    let mode = |file: &str| std::os::unix::fs::MetadataExt::mode(&lab.path().join(file).metadata().unwrap());
    assert_eq!([mode("new.credentials.toml") & 0o77, mode("dmrac-data/authority.toml") & 0o77], [0, 0]);
}
