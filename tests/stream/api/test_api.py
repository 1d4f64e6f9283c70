"""The API as a checkout uses it."""

import csv
import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from stream.api.checkout import MAX_WAITING
from stream.clients.topics import ensure_topics
from stream.state.namespace import Namespace
from tests.scoring.rules.test_trial import CARD_TESTING, TESTED
from tests.stream.checkout import TOKEN, start_api
from tests.stream.in_process import run
from tests.stream.running import latest, messages, published
from tests.waiting import wait_for

pytestmark = pytest.mark.real_kafka

ON_SCORE = '[[rule]]\nname = "near certain"\nwhen = "score >= 0.9"\naction = "decline"\n'


def payment(id_, **fields):
    return {"order_id": id_, "placed_at": "2024-05-01T12:00:00Z", "total": 40, "customer_id": "c"} | fields


def test_score_the_stream_and_the_api_decide_alike(settings, namespace_env, spawn, shop, tmp_path):
    (rules := tmp_path / "rules.toml").write_text(CARD_TESTING + TESTED + ON_SCORE)
    model = "--bundle", shop / "bundle", "--label-delay", "none"
    run(namespace_env, "rules", "push", rules, *model[:2])
    spawn("serve", *model[:2])
    run({}, "score", shop, *model, "--rules", rules, "--out", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as out, (shop / "shop_transactions.csv").open() as file:
        expected, rows = list(csv.DictReader(out)), list(csv.DictReader(file))
    # The API takes over a little before the last run of card testing.
    cut = max(at for at, row in enumerate(expected) if "card testing" in row["rules"]) - 150
    with (tmp_path / "earlier.csv").open("w") as file:
        (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
        writer.writerows(rows[:cut])
    wait_for(Namespace(settings).workers, "the worker", 120)
    run(namespace_env, "replay", tmp_path / "earlier.csv", *model)
    api = start_api(spawn, "--deadline", "60s")
    answers = [api.decide(row)[1] for row in rows[cut : cut + 200]]

    streamed = latest(published(settings, "scores"))
    assert len(streamed) == cut + 200
    for row in expected[: cut + 200]:
        found, names = streamed[row["order_id"]], row["rules"].removeprefix("'")
        assert (found["action"], ";".join(found["rules"])) == (row["action"], names)
        assert found["score"] == pytest.approx(float(row["score"]), abs=1e-6)
    alerts = latest(published(settings, "alerts"))
    for answer in answers:
        reasons = {"reasons": alerts[answer["id"]]["reasons"]} if answer["action"] != "approve" else {}
        assert answer == streamed[answer["id"]] | reasons
    assert {answer["action"] for answer in answers} == {"approve", "review", "decline"}
    declined = next(answer for answer in answers if "card testing" in answer["rules"])
    assert declined["reasons"][0]["text"].startswith('rule "card testing": ')
    again = next(row for row in rows if row["order_id"] == declined["id"])
    assert api.decide(again) == api.call(f"/v1/decisions/{declined['id']}") == (200, declined)
    keys = {json.loads(own.value())["order_id"]: own.key() for own in messages(settings, "transactions")}
    assert all(
        keys[row["order_id"]].decode() == (row["customer_id"] or row["order_id"]) for row in rows[: cut + 200]
    )

    assert api.decide(again | {"total": 9999})[1]["cause"] == "id-reused"
    status, problem = api.decide(payment("far", placed_at="2026-03-01T00:00:00Z"))
    assert (status, problem["cause"]) == (422, "bad-time") and "far from the stream" in problem["reason"]

    address = f"http://127.0.0.1:{api.port}/openapi.json"
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = "--checks", checks, "--max-examples", "15", "--seed", "1", "--phases", "coverage,fuzzing"
    command = sys.executable, "-m", "schemathesis.cli", "run", address, "-H", f"Authorization: Bearer {TOKEN}"
    fuzzed = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert fuzzed.returncode == 0 and "Tested: 3" in fuzzed.stdout, fuzzed.stdout + fuzzed.stderr
    assert "Traceback" not in api.process.err.read_text()


def test_with_no_worker_a_payment_gets_the_fallback_and_is_scored_once_later(
    settings, namespace_env, spawn, shop
):
    api = start_api(spawn, "--deadline", "2s", "--fallback", "review")
    status, problem = api.decide(payment("early"))
    assert status == 503 and "no model or profile" in problem["reason"]
    run(namespace_env, "model", "push", "--profile", shop / "shop.toml", "--promote")
    wait_for(lambda: api.decide({})[0] == 422, "the API to read the profile")
    fallback = {"id": "a", "flagged": True, "action": "review", "score": None, "rules": [], "fallback": True}
    assert api.decide(payment("a")) == (200, fallback)
    assert "No worker" in api.call("/readyz")[1]["problems"][0] and api.call("/healthz")[0] == 200
    assert api.call("/v1/decisions/a")[0] == 404

    refusals = {
        (401, "unauthorized"): [api.decide(payment("b"), token=token) for token in (None, "wrong", "é")],
        (400, "not-json"): [api.decide(body) for body in (b"", b"{", b"[]", b"\xff")],
        (422, "missing-field"): [
            api.decide(payment("b", total=None)),
            api.call("/v1/labels", {"order_id": "a"}),
        ],
        (422, "bad-value"): [api.decide(payment("b", signed_up_at="soon"))],
        (422, "bad-time"): [
            api.call("/v1/labels", {"order_id": "a", "is_fraud": 1, "reported_at": "2090-01-01"})
        ],
        (413, "too-large"): [api.decide(iter([b" " * 300_000]), encode_chunked=False)],
        (404, "no-route"): [api.call("/v1/decision")],
    }
    for expected, answers in refusals.items():
        assert {(status, problem["cause"]) for status, problem in answers} == {expected}
    head = f"POST /v1/decisions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: "
    with socket.create_connection(("127.0.0.1", api.port)) as caller:
        caller.sendall(f"{head}9999999999\r\n\r\n".encode())
        assert b" 413 " in caller.recv(100)
    assert api.call("/v1/labels", {"order_id": "a", "is_fraud": 1}) == (202, {"id": "a"})
    assert len(messages(settings, "transactions")) == len(messages(settings, "labels")) == 1

    worker = spawn("serve")
    decision = wait_for(
        lambda: (answer := api.call("/v1/decisions/a"))[0] == 200 and answer[1], "the decision", 120
    )
    assert (decision["action"], decision["score"]) == ("approve", None) and "fallback" not in decision
    worker.end()
    wait_for(
        lambda: api.decide(payment("old", placed_at="1970-01-20"))[1].get("cause") == "bad-time", "a refusal"
    )
    assert api.decide(payment("a")) == (200, decision)
    assert Namespace(settings).checkpoint().count("scored") == 1
    assert 'fraudline_api_answers_total{outcome="fallback"} 1.0' in api.call("/metrics")[1]
    api.process.terminate()
    assert api.process.wait(60) == 0


def test_past_the_limit_of_waiting_requests_one_is_refused_and_not_sent(settings, namespace_env, spawn, shop):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2 * MAX_WAITING), limits[1]))
    ensure_topics(settings)
    run(namespace_env, "model", "push", shop / "bundle")
    api = start_api(spawn, "--deadline", "60s")
    wait_for(lambda: api.decide({})[0] == 422, "the API to read the profile")
    with ExitStack() as callers:
        for id_ in range(MAX_WAITING):
            body = json.dumps(payment(id_))
            head = f"Host: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
            caller = callers.enter_context(socket.create_connection(("127.0.0.1", api.port)))
            caller.sendall(f"POST /v1/decisions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        wait_for(lambda: f"api_waiting {MAX_WAITING}.0" in api.call("/metrics")[1], "all to wait")
        status, problem = api.decide(payment("one more"))
    assert (status, problem["cause"]) == (429, "overloaded")
    assert b"one more" not in b"".join(message.value() for message in messages(settings, "transactions"))
