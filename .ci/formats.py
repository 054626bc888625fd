"""Reads a log with the MCAP project's own library, and a model with examples/read_model.py."""

import csv
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from daemons import ROOT, run
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory

with tempfile.TemporaryDirectory() as folder:
    flight = run(
        "sim", "fan", "--seconds", "15", "--log", "fan.mcap", "--save-model", "fan.safetensors", folder=folder
    )[0]
    run("export", "fan.mcap", "--out", "fan.csv", folder=folder)
    with Path(folder, "fan.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        messages = [(channel.topic, message) for _, channel, _, message in reader.iter_decoded_messages()]
        summary = reader.get_summary()
    topics, ticks = (
        Counter(topic for topic, _ in messages),
        [message for topic, message in messages if topic == "/tick"],
    )
    print(dict(topics))
    assert summary and summary.chunk_indexes, "the log has no index"
    assert topics["/setup"] == 1 and topics["/event"] >= 1 and topics["/model"] >= flight["models_installed"] > 0
    rows = list(csv.DictReader(Path(folder, "fan.csv").read_text().splitlines()))
    assert len(rows) == len(ticks) == 1500
    for row, tick in zip(rows, ticks, strict=True):
        assert (float(row["py"]), float(row["thrust"])) == (tick.multirotor.position.y, tick.command[0])
    subprocess.run([sys.executable, ROOT / "examples" / "read_model.py", Path(folder, "fan.safetensors")], check=True)
