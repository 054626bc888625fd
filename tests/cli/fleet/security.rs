//! Mutual TLS: who may connect, as whom, and what revoking does.

use dmrac_proto::client::{Credentials, endpoint};
use dmrac_proto::v1::learning_client::LearningClient;
use dmrac_proto::v1::{Hello, Uplink, uplink};
use tempfile::tempdir;
use tokio_stream::StreamExt;
use tonic::Code;

use super::Site;
use crate::daemons::ONBOARD;
use crate::support::talker::{FLEET, hello};
use crate::{Daemon, output, refusal, wait_until};

const OPERATOR: &str = "--credentials me.credentials.toml";

fn enrolled() -> Site {
    Site::prepared(|folder| {
        for who in ["--operator me", "--vehicle quad", "--vehicle other", "--vehicle stranger --data elsewhere"] {
            output(folder, &format!("fleet enrol {who}"));
        }
    })
}

/// Sends `hello` with the credentials of `member`, and runs `then` if the service accepts it. Returns the status code
/// with which the call ends.
fn call(site: &Site, member: &str, hello: Hello, then: impl FnOnce()) -> Result<Code, tonic::transport::Error> {
    let credentials = Credentials::read(&site.path().join(format!("{member}.credentials.toml"))).unwrap();
    let endpoint = endpoint(&site.service.url, Some(&credentials), FLEET).unwrap();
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
fn beyond_loopback_both_ends_require_tls() {
    let folder = tempdir().unwrap();
    assert!(refusal(folder.path(), "offboard --listen 0.0.0.0:0").contains("dmrac fleet enrol"));
    assert!(refusal(folder.path(), "offboard --listen 0.0.0.0:0 --set tls=false").contains("cannot be off"));
    let remote = "base = 'hummingbird'\nonboard.offboard = 'http://ground.invalid:14500'";
    std::fs::write(folder.path().join("remote.toml"), remote).unwrap();
    assert!(refusal(folder.path(), "check remote.toml").contains("demands TLS"));
}

#[test]
fn a_vehicle_can_use_only_its_own_name_and_fleet() {
    let site = enrolled();
    let refused = |member, hello| call(&site, member, hello, || panic!("{member} got in"));
    assert_eq!(refused("other", hello("quad")).unwrap(), Code::PermissionDenied);
    assert_eq!(refused("me", hello("me")).unwrap(), Code::PermissionDenied);
    assert_eq!(refused("quad", Hello { fleet: "another".into(), ..hello("quad") }).unwrap(), Code::PermissionDenied);
    assert!(refused("stranger", hello("stranger")).is_err());

    let _vehicle = Daemon::start(
        site.path(),
        &format!("{ONBOARD} --offboard {} --credentials quad.credentials.toml", site.service.url),
    );
    wait_until("it joined under its own name", || {
        site.fleet(&format!("status {OPERATOR}"))["vehicles"][0]["name"] == "quad"
    });
}

#[test]
fn only_an_operator_can_manage_a_fleet() {
    let site = enrolled();
    assert_eq!(site.fleet(&format!("import {FLEET} fan.safetensors {OPERATOR}"))["model_version"], 1);
    let url = &site.service.url;
    let actions = ["status", "pin F", "unpin F", "roll-back F", "export F --out x", "import F fan.safetensors"];
    for action in actions.map(|action| action.replace('F', FLEET)) {
        let message =
            refusal(site.path(), &format!("fleet {action} --offboard {url} --credentials quad.credentials.toml"));
        assert!(message.contains("not an operator's"), "{message}");
    }
    assert!(
        refusal(site.path(), &format!("fleet status --offboard {}", url.replace("https", "http"))).contains("https://")
    );
    output(site.path(), "fleet revoke --operator me");
    assert!(refusal(site.path(), &format!("fleet status --offboard {url} {OPERATOR}")).contains("revoked"));
}

#[test]
fn revoking_ends_a_call_and_enrolling_again_does_not_revive_the_old_credentials() {
    let site = enrolled();
    assert!(refusal(site.path(), "fleet enrol --vehicle quad --out new.credentials.toml").contains("enrolled already"));
    let mut got_in = false;
    let revoke = || got_in = output(site.path(), "fleet revoke --vehicle quad").contains("revoked");
    assert!(call(&site, "quad", hello("quad"), revoke).unwrap() == Code::PermissionDenied && got_in);
    output(site.path(), "fleet enrol --vehicle quad --out new.credentials.toml");
    assert_eq!(call(&site, "quad", hello("quad"), || panic!("it got in")).unwrap(), Code::PermissionDenied);

    let mode = |file: &str| std::os::unix::fs::MetadataExt::mode(&site.path().join(file).metadata().unwrap());
    assert_eq!([mode("new.credentials.toml") & 0o77, mode("dmrac-data/authority.toml") & 0o77], [0, 0]);
}
