"""Models change while the stream runs."""

import csv
import json
import re
import shlex
import shutil
from functools import partial
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
from msgspec.structs import replace

from features.errors import BadInput, Failure
from scoring.bundle import MODEL, load_bundle, seal
from stream.state.keys import RedisKeys
from stream.state.models import KEPT, PROMOTIONS, Models
from stream.state.namespace import Namespace
from tests.stream import running
from tests.stream.in_process import run, send
from tests.stream.running import latest, published, start_workers
from tests.waiting import wait_for

pytestmark = pytest.mark.real_kafka

DOCS = Path(__file__).parents[3] / "docs/models.md"


@pytest.fixture
def narrow(made_up, tmp_path_factory):
    """With few V columns, as the manual's steps read every row a dozen times."""
    folder = tmp_path_factory.mktemp("narrow")
    frame = pd.read_csv(made_up / "train_transaction.csv", dtype=str)
    frame.iloc[:, :60].to_csv(folder / "train_transaction.csv", index=False)
    shutil.copy(made_up / "train_identity.csv", folder)
    return folder


@pytest.fixture(scope="module")
def small_bundle(made_up, tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "bundle"
    run({}, "train", made_up, "--out", path, "--trees", "8", "--most-features", "20")
    return path


def variant(bundle, model=None, **changes):
    manifest = replace(bundle.manifest, **changes)
    return seal(manifest, model or bundle.files[MODEL], bundle.tables, manifest.libraries["xgboost"])


def test_ten_promotions_and_rollbacks_under_load_lose_nothing(
    settings, spawn, command, made_up, bundle_path, small_bundle, tmp_path
):
    old = command("model", "push", bundle_path, "--promote").split()[-1]
    new = command("model", "push", small_bundle).split()[-1]
    delay = ("--label-delay", "7d")
    expected = {
        id_: running.backtest(command, tmp_path / "scores.csv", made_up, "--bundle", path, *delay)
        for id_, path in ((old, bundle_path), (new, small_bundle))
    }
    space, workers = Namespace(settings), start_workers(spawn, settings, count=2)
    models = Models(space)

    def await_log(text, count=1):
        wait_for(
            lambda: all(w.err.read_text().count(text) == count for w in workers), f"{count} of {text}", 60
        )

    replay = spawn("replay", made_up, *delay, "--rate", "500")
    wait_for(lambda: space.checkpoint().count("scored"), "the first score", 120)
    for turn in range(1, 11):
        command("model", "promote", new[:5])
        await_log(f"Serving model {new}", turn)
        command("model", "rollback")
        await_log(f"Serving model {old}", turn + 1)
    assert replay.wait(120) == 0
    wait_for(lambda: len(latest(published(settings, "scores"))) == 6000, "every score", 60)
    first = latest(published(settings, "scores"))
    assert min(sum(score["model"] == id_ for score in first.values()) for id_ in (old, new)) > 100
    running.assert_stream_equals(settings, {id_: expected[s["model"]][id_] for id_, s in first.items()})

    # What `promote` refuses, the workers refuse too.
    profile = load_bundle(small_bundle).manifest.profile
    other_keys = variant(load_bundle(small_bundle), profile=replace(profile, horizon="30d"))
    for unfit, cause in (other_keys, "other keys"), (variant(load_bundle(small_bundle), b"{}"), "be loaded"):
        models.push(unfit)
        with pytest.raises(BadInput, match=cause):
            command("model", "promote", unfit.manifest.id)
        assert models.promotions() == [old]
        space.redis.rpush(RedisKeys(settings.namespace).named("promotions"), unfit.manifest.id)
        await_log(f"Refused model {unfit.manifest.id}, and still serving {old}")
        command("model", "rollback")

    command("model", "promote", new)
    await_log(f"Serving model {new}", 11)
    command("replay", made_up, *delay)
    wait_for(lambda: len(published(settings, "scores")) >= 12000, "the repeats", 60)
    assert all(score == first[str(score["id"])] for score in published(settings, "scores"))
    assert space.checkpoint().count("scored") == 6000

    # Either model's decisions are explained by that model, from what it was served.
    with (made_up / "train_transaction.csv").open() as file:
        amounts = {row["TransactionID"]: float(row["TransactionAmt"]) for row in csv.DictReader(file)}
    alerts = latest(published(settings, "alerts"))
    for id_, score in {(s["model"], s["flagged"]): (i, s) for i, s in first.items()}.values():
        told = json.loads(command("explain", f"{id_}.0", "--json"))
        assert told.items() >= (score | alerts.get(id_, {})).items()
        assert told["amount"] == amounts[id_]
        assert all(reason["weight"] < 0 for reason in told["against"])
        for reason in told["reasons"] + told["against"]:
            assert told["inputs"][reason["feature"]] == reason["value"]
        words = command("explain", id_)
        assert ("was flagged" if score["flagged"] else "was not flagged") in words
        assert all(reason["text"] in words for reason in told["against"])
    with pytest.raises(BadInput, match="has no transaction 7"):
        command("explain", 7)


def test_explain_says_when_the_inputs_are_gone(settings, command, made_up, small_bundle, tmp_path):
    scores = running.backtest(command, tmp_path / "scores.csv", made_up, "--bundle", small_bundle)
    command("backfill", made_up, "--bundle", small_bundle)
    ids = {flagged: id_ for id_, (_, flagged) in scores.items()}
    assert "This is its stored alert" in command("explain", ids[True])
    with pytest.raises(Failure, match=f"scored {scores[ids[False]][0]:.4f} .* late-identity window"):
        command("explain", ids[False])


def test_pushes_and_promotions_are_bounded_and_every_rollback_has_its_bundle(settings, command, small_bundle):
    space, bundle = Namespace(settings), load_bundle(small_bundle)
    models, bundles = Models(space), [variant(bundle, metrics={"n": n}) for n in range(KEPT + 15)]
    ids = [each.manifest.id for each in bundles]
    for at, each in enumerate(bundles):
        models.push(each)
        if at < PROMOTIONS + 2:
            assert models.promote(ids[at])
            assert not models.promote(ids[at])
    assert list(models.pushed()) == ids[2 : PROMOTIONS + 2] + ids[-KEPT:]
    assert re.search(
        f"{ids[PROMOTIONS]} .* previous\n{ids[PROMOTIONS + 1]} .* promoted", command("model", "list")
    )
    assert [models.rollback()[1] for _ in range(PROMOTIONS - 1)] == ids[PROMOTIONS:1:-1]
    with pytest.raises(BadInput, match="No earlier promotion"):
        command("model", "rollback")
    with pytest.raises(BadInput, match="There is no model"):
        command("model", "promote", ids[0])
    starts = [id_[0] for id_ in models.pushed()]
    with pytest.raises(BadInput, match="Give more of the id"):
        command("model", "promote", max(starts, key=starts.count))
    space.redis.hset(RedisKeys(settings.namespace).named(f"model:{ids[-1]}"), MODEL, b"cut")
    with pytest.raises(BadInput, match="checksum"):
        command("model", "promote", ids[-1])
    assert re.search(f"{ids[-1]} .* damaged", command("model", "list"))


def follow(section, block, settings, env, spawn):
    """Runs one of the docs' blocks in a shell of its own, in which `fraud` is the test's namespace."""
    text = DOCS.read_text().split(f"\n## {section}\n")[1]
    env, printed = dict(env), ""
    for line in re.findall("```sh\n(.*?)```", text, re.S)[block].splitlines():
        program, *words = shlex.split(re.sub(r"\bfraud(?=[.2])|(?=challenger)", settings.namespace, line))
        if program == "export":
            env.update(word.split("=") for word in words)
        elif words[0] == "serve":
            spawn(*words, env=env, cwd=Path.cwd())
        else:
            printed += run(env, *words, *["--trees", "8"] * (words[0] == "train"))
    return printed


def test_the_docs_retrain_challenger_and_change_of_keys(
    settings, namespace_env, spawn, command, narrow, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    do = partial(follow, settings=settings, env=namespace_env, spawn=spawn)
    command("train", narrow, "--out", "bundle", "--trees", "8")
    do("Promote and roll back", 0)
    wait_for(Namespace(settings).workers, "the worker", 120)
    command("replay", narrow)

    run(namespace_env | {"FRAUDLINE_ARCHIVE": "archive"}, "archive", "--once")
    retrained = do("A monthly retrain", 0).split()[-1]
    do("A challenger", 0)
    expected = running.backtest(command, tmp_path / "file.csv", narrow, "--bundle", "march-bundle")
    command("export", "--out", "march")
    labels = ("--labels", "march/labels.jsonl")
    assert (
        running.backtest(command, tmp_path / "out.csv", "march", *labels, "--bundle", "march-bundle")
        == expected
    )
    command("train", "march", "--final", "--trees", "8", "--out", "plain")
    assert load_bundle(Path("plain")).files[MODEL] == load_bundle(Path("march-bundle")).files[MODEL]

    profile = files("features").joinpath("ieee_cis.toml").read_text()
    Path("keys.toml").write_text(
        profile.replace('client = ["card1", "addr1",', 'client = ["card1", "card2",')
    )
    rekeyed = do("A change of keys", 0).split()[-1]
    with pytest.raises(BadInput, match="Backfill a new namespace"):
        command("model", "push", "keys-bundle", "--promote")

    challenger, second = (
        settings.model_copy(update={"namespace": settings.namespace + end}) for end in ("challenger", "2")
    )
    wait_for(lambda: Namespace(challenger).checkpoint().count("scored") == 6000, "the challenger", 120)
    wait_for(lambda: len(latest(published(challenger, "scores"))) == 6000, "its scores", 60)
    wait_for(
        lambda: Namespace(challenger).redis.exists(
            RedisKeys(challenger.namespace).named(f"drift:{retrained}")
        ),
        "its counts",
        30,
    )
    with (narrow / "train_transaction.csv").open() as file:
        rows = list(csv.DictReader(file))
    frauds = {row["TransactionID"] for row in rows if row["isFraud"] == "1"}
    ours, theirs = (
        {id_ for id_, score in latest(published(side, "scores")).items() if score["flagged"]}
        for side in (settings, challenger)
    )
    assert "No drift" in command("model", "drift", "--namespace", challenger.namespace)
    table = do("A challenger", 1)
    assert f"Both scored 6,000 transactions, of which {len(frauds)} are labelled fraud" in table
    assert re.search(f"alerts +{len(ours)} +{len(theirs)}\n", table)
    assert re.search(f"frauds caught +{len(ours & frauds)} +{len(theirs & frauds)}\n", table)

    # A new transaction of a known client reaches both namespaces, each with its whole history.
    last = {name: value for name, value in rows[-1].items() if name != "isFraud"}
    rows.append(last | {"TransactionID": "1", "isFraud": "0"})
    with Path("longer.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    wait_for(Namespace(second).workers, "the new namespace's worker", 120)
    send(settings, "transactions", [last | {"TransactionID": 1}], key=last["card1"])
    longer = "longer.csv", "--identity", narrow / "train_identity.csv"
    for side, bundle, model in (settings, "march-bundle", retrained), (second, "keys-bundle", rekeyed):
        score = running.backtest(command, tmp_path / "longer-out.csv", *longer, "--bundle", bundle)["1"][0]
        wait_for(lambda side=side: "1" in latest(published(side, "scores")), "the new score", 120)
        output = latest(published(side, "scores"))["1"]
        assert (output["model"], output["score"]) == (model, pytest.approx(score, abs=1e-6))
        assert Namespace(side).checkpoint().count("scored") == 6001
