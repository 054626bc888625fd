//! The service refuses what is beyond its limits, and says why.

use dmrac_proto::v1::learning_client::LearningClient;
use dmrac_proto::v1::{Batch, Hello, Uplink, uplink};
use tokio_stream::StreamExt;

use super::Site;
use crate::support::talker::{FLIGHT, Talker, hello};
use crate::wait_until;

/// Sends these messages, and returns the reason that the service gives for ending the call.
fn refusal(site: &Site, hello: Hello, batches: impl Iterator<Item = Batch> + Send + 'static) -> String {
    let messages = std::iter::once(uplink::Message::Hello(hello)).chain(batches.map(uplink::Message::Batch));
    let messages = tokio_stream::iter(messages.map(|message| Uplink { message: Some(message) }));
    let call = async {
        let mut client = LearningClient::connect(site.service.url.clone()).await.unwrap();
        let mut downlink = client.fly(messages.chain(tokio_stream::pending())).await?.into_inner();
        while downlink.message().await?.is_some() {}
        Ok::<(), tonic::Status>(())
    };
    tokio::runtime::Runtime::new().unwrap().block_on(call).unwrap_err().message().into()
}

fn batch(samples: usize) -> Batch {
    FLIGHT.1.iter().cycle().take(samples).cloned().collect()
}

#[test]
fn a_message_beyond_a_limit_is_refused_with_the_reason() {
    let site = Site::new();
    let mut malformed = batch(1);
    malformed.samples[0].label.pop();
    for (batch, reason) in [(batch(257), "at most 256 samples"), (batch(5000), "too large"), (malformed, "6 labels")] {
        let message = refusal(&site, hello("quad"), std::iter::once(batch));
        assert!(message.contains(reason), "{message}");
    }
    let message = refusal(&site, hello("quad"), std::iter::repeat_n(batch(256), 20_000));
    assert!(message.contains("samples a second"), "{message}");
    assert!(refusal(&site, hello("<b>quad</b>"), std::iter::empty()).contains("letters, digits"));
    assert!(refusal(&site, Hello { fleet: "../up".into(), ..hello("quad") }, std::iter::empty()).contains("letters"));

    let mut same_name: Vec<Talker> = (0..16).map(|_| Talker::start(&site.service.url, "twin")).collect();
    wait_until("they had all joined", || same_name.iter_mut().all(|twin| twin.version() > 0 || twin.offer.is_some()));
    assert!(refusal(&site, hello("twin"), std::iter::empty()).contains("its own --name"));
}
