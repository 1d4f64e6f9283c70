"""Promise: a payment's format changes no decision, and a registry that is down loses nothing."""

import json
import re
import subprocess
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import jsonschema
import pandas as pd
import pytest

from features.errors import BadInput
from stream.clients.registry import open_registry
from stream.errors import RegistryUnavailable, Unavailable
from stream.schemas import SCHEMAS
from stream.settings import Settings
from tests.ingest.writers import as_avro, as_connect, as_json, as_protobuf
from tests.servers.registry import RegistryServer
from tests.stream.archive.reading import table
from tests.stream.in_process import run, send
from tests.stream.running import assert_stream_equals, backtest, page, published
from tests.waiting import wait_for

PUBLISHED = Path(__file__).parents[3] / "docs" / "schemas"


@pytest.mark.real_kafka
def test_every_format_gets_the_files_decisions_through_an_outage(
    settings, namespace_env, spawn, command, shop, tmp_path
):
    frame = pd.read_csv(shop / "shop_transactions.csv").iloc[-2000:]
    frame.to_csv(path := tmp_path / "orders.csv", index=False)
    options = "--bundle", shop / "bundle"
    expected = backtest(command, tmp_path / "s.csv", path, *options, "--no-history", "--label-delay", "none")
    rows = [
        {name: value for name, value in row.items() if value == value}
        | {"total": Decimal(f"{row['total']:.2f}"), "placed_at": datetime.fromisoformat(row["placed_at"])}
        for row in frame.to_dict("records")
    ]
    with RegistryServer() as server:
        forms = (
            as_json(rows),
            as_avro(rows, server.client()),
            as_protobuf(rows, server.client()),
            as_connect(rows),
        )
        send(settings, "transactions", [forms[at % 4][at] for at in range(len(rows))], key="one")
        send(settings, "transactions", [{"before": None, "after": {"order_id": 1}, "op": "u"}], key="one")
        server.is_down = True
        worker = spawn("serve", *options, env={"FRAUDLINE_REGISTRY": server.url})
        wait_for(lambda: "Schema Registry failed" in page(worker, "/readyz")[1], "the outage")
        server.is_down = False
        assert_stream_equals(settings, expected)
        counted = r'^fraudline_passed_over_total\{change="update",.*\} 1'
        wait_for(lambda: re.search(counted, page(worker, "/metrics")[1], re.M), "the update")
        assert published(settings, "dead-letters") == []

        archiving = namespace_env | {"FRAUDLINE_ARCHIVE": str(tmp_path / "kept")}
        with pytest.raises(Unavailable, match="Set FRAUDLINE_REGISTRY here too"):
            run(archiving, "export", "--out", tmp_path / "export")
        run(archiving | {"FRAUDLINE_REGISTRY": server.url}, "archive", "--once")
    kept = table(tmp_path / "kept", "transactions")
    assert dict(zip(kept.order_id, kept.total, strict=True)) == dict(
        zip(frame.order_id, frame.total, strict=True)
    )

    for topic, schema in SCHEMAS.items():
        assert json.loads((PUBLISHED / f"{topic}.json").read_text()) == schema, "Run python -m stream.schemas"
        validator, outputs = jsonschema.Draft202012Validator(schema), published(settings, topic)
        assert outputs and all(map(validator.is_valid, outputs))
        assert not validator.is_valid(outputs[0] | {"action": None})


def test_the_registrys_login_and_certificate_come_from_a_file(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    made = "req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *made.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    config = {"basic.auth.user.info": "ana:open sesame", "ssl.ca.location": str(certificate)}

    def registry(name, properties):
        (path := tmp_path / name).write_text(
            "".join(f"{name}={value}\n" for name, value in properties.items())
        )
        return open_registry(Settings(registry=server.url, registry_config=path))

    with RegistryServer(config["basic.auth.user.info"], (certificate, key)) as server:
        as_avro([{"id": 1}], server.client(config))
        assert registry("right", config | {"timeout": 9})(1).kind == "AVRO"
        for name, cause in zip(config, ("Unauthorized", "CERTIFICATE_VERIFY_FAILED"), strict=True):
            with pytest.raises(RegistryUnavailable, match=cause):
                registry(name, {own: value for own, value in config.items() if own != name})(1)
        with pytest.raises(BadInput, match=r"Unrecognized properties: basic\.auth$"):
            registry("misspelt", {"basic.auth": "ana:open sesame"})
