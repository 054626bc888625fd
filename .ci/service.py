"""Looks at a service with clients that are not ours: Chromium, Prometheus's parser, and gRPC's own Python library."""

import http.client
import tempfile
import tomllib
from pathlib import Path

import grpc
from browser import rendered
from daemons import daemon, run, wait_until
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from prometheus_client.openmetrics.parser import text_string_to_metric_families

FLEET = "multirotor-predictive"
HOSTILE = "<img src=x onerror=document.body.remove()>.damaged"


def ask(dashboard: str, path: str, method: str = "GET", host: str = "localhost") -> tuple[int, str]:
    connection = http.client.HTTPConnection(dashboard.removeprefix("http://"))
    connection.request(method, path, headers={"Host": host})
    response = connection.getresponse()
    return response.status, response.read().decode()


def check_http(dashboard: str) -> None:
    page = rendered(dashboard, 900)
    for text in (
        "<td>quad-1</td>",
        "<td>mission</td>",
        " cm</td>",
        "<progress",
        "<polyline",
        "served",
        "&lt;img src=x",
    ):
        assert text in page, f"the dashboard lacks {text}"
    assert "<img" not in page
    families = text_string_to_metric_families(ask(dashboard, "/metrics")[1])
    metrics = {sample.name: sample for family in families for sample in family.samples}
    assert metrics["dmrac_model_version"].value > 0 and metrics["dmrac_samples_total"].value > 300
    assert metrics["dmrac_vehicle_tracking_error"].labels == {"fleet": FLEET, "vehicle": "quad-1"}
    assert ask(dashboard, "/", host="elsewhere.example")[0] == 403 and ask(dashboard, "/status.json", "POST")[0] == 405


def check_grpc(port: str, credentials: Path) -> None:
    own = tomllib.loads(credentials.read_text())
    tls = grpc.ssl_channel_credentials(*(own[key].encode() for key in ("authority", "key", "certificate")))
    options = [("grpc.ssl_target_name_override", "any.fleet.dmrac.internal"), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(f"127.0.0.1:{port}", tls, options) as channel:
        for service in ("", "dmrac.v1.Learning"):
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            assert health.status == health_pb2.HealthCheckResponse.SERVING
        # With nothing but reflection to go by, it calls the service.
        method = DescriptorPool(ProtoReflectionDescriptorDatabase(channel)).FindServiceByName("dmrac.v1.Operations")
        reply = GetMessageClass(method.methods_by_name["List"].output_type)
        fleets = reply.FromString(channel.unary_unary("/dmrac.v1.Operations/List")(b"")).fleets
        assert [fleet.fleet for fleet in fleets] == [FLEET]
    with grpc.secure_channel(
        f"127.0.0.1:{port}", grpc.ssl_channel_credentials(own["authority"].encode()), options
    ) as bare:
        refusal = health_pb2_grpc.HealthStub(bare).Check.future(health_pb2.HealthCheckRequest()).exception()
        assert refusal is not None and refusal.code() == grpc.StatusCode.UNAVAILABLE, "it needed no certificate"


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    run("fleet", "enrol", "--operator", "me", folder=folder)
    run("fleet", "enrol", "--vehicle", "quad-1", folder=folder)
    (folder / "dmrac-data" / "fleets" / FLEET / HOSTILE).touch()
    with daemon("offboard", "--listen", "127.0.0.1:0", "--http", "0", "--data", folder / "dmrac-data") as service:
        access = ("--offboard", service.url, "--credentials", folder / "quad-1.credentials.toml")
        with daemon("onboard", "hummingbird", "--link", "udp://127.0.0.1:0", *access) as vehicle:
            run("sim-bridge", "fan", "--seconds", "30", "--speed", "10", "--link", vehicle.url)
            dashboard = service.dashboard or ""
            wait_until("it had two models", lambda: '"version":2' in ask(dashboard, "/status.json")[1])
            check_http(dashboard)
            check_grpc(service.port, folder / "me.credentials.toml")
print("the dashboard, the metrics, health and reflection work")
