use dmrac_proto::v1::learning_client::LearningClient;
use dmrac_proto::v1::{Batch, Hello, Uplink, uplink};
use tokio_stream::StreamExt;

use super::Lab;
use crate::support::talker::{FLIGHT, Talker, hello};
use crate::wait_until;

/// Why the service ended a call with these messages.
fn refusal(lab: &Lab, hello: Hello, batches: impl Iterator<Item = Batch> + Send + 'static) -> String {
    let messages = std::iter::once(uplink::Message::Hello(hello)).chain(batches.map(uplink::Message::Batch));
    let messages = tokio_stream::iter(messages.map(|message| Uplink { message: Some(message) }));
    let call = async {
        let mut client = LearningClient::connect(lab.service.url.clone()).await.unwrap();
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
fn what_is_past_a_limit_is_refused_with_the_reason() {
    let lab = Lab::new();
    let mut misshapen = batch(1);
    misshapen.samples[0].label.pop();
    for (batch, reason) in [(batch(257), "at most 256 samples"), (batch(5000), "too large"), (misshapen, "6 labels")] {
        let message = refusal(&lab, hello("quad"), std::iter::once(batch));
        assert!(message.contains(reason), "{message}");
    }
    let message = refusal(&lab, hello("quad"), std::iter::repeat_n(batch(256), 20_000));
    assert!(message.contains("samples a second"), "{message}");
    assert!(refusal(&lab, hello("<b>quad</b>"), std::iter::empty()).contains("letters, digits"));
    assert!(refusal(&lab, Hello { fleet: "../up".into(), ..hello("quad") }, std::iter::empty()).contains("letters"));

    let mut namesakes: Vec<Talker> = (0..16).map(|_| Talker::start(&lab.service.url, "twin")).collect();
    wait_until("they had all joined", || namesakes.iter_mut().all(|twin| twin.version() > 0 || twin.offer.is_some()));
    assert!(refusal(&lab, hello("twin"), std::iter::empty()).contains("its own --name"));
}
