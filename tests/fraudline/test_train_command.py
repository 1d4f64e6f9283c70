import orjson
import pytest
from typer.testing import CliRunner

from features.errors import BadInput
from features.families.client import ClientKey
from features.families.known_fraud import KnownFraud
from fraudline.cli import app
from scoring.booster import xgboost
from scoring.bundle import MODEL, load_bundle
from tests.training.payments import payments


def train(*args):
    return CliRunner().invoke(app, ["train", *map(str, args)], catch_exceptions=False).stdout


@pytest.fixture
def own(tmp_path):
    payments(1500).to_csv(tmp_path / "payments.csv", index=False)
    roles = 'id="id"\ntime="time"\namount="amount"\nlabel="fraud"\npartition_key="card"\nclient=["card"]'
    (tmp_path / "profile.toml").write_text(roles)
    return tmp_path / "payments.csv", "--profile", tmp_path / "profile.toml", "--trees", 5


def test_it_prints_the_figures_and_replaces_a_bundle_only_on_success(own, tmp_path):
    out = tmp_path / "bundle"
    printed = train(*own, "--out", out, "--train-until", 40)
    first = load_bundle(out).manifest
    assert "Tested on days 48 to 60" in printed and "after a gap of 7 days" in printed
    for name in ("all", "no_feed"):
        assert f"{first.metrics['figures'][name]['auc']['value']:.3f} (" in printed
    assert first.id in (tmp_path / "bundle.report.html").read_text(encoding="utf-8")
    with pytest.raises(BadInput):
        train(*own, "--out", out, "--train-until", 0)
    assert load_bundle(out).manifest.id == first.id
    train(*own, "--out", out, "--final", "--review-cost", 5)
    assert load_bundle(out).manifest.policy.review_cost == 5


def test_it_leaves_any_other_folder_or_file_alone(own, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "manifest.json").write_text('{"name": "not a bundle"}')
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for out in (tmp_path, tmp_path / "payments.csv", tmp_path / "app"):
        with pytest.raises(BadInput, match="is not a bundle"):
            train(*own, "--out", out)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--param", "eta"], "expected KEY=VALUE"),
        (["--review-cost", 5, "--alerts-per-day", 9], "only one of"),
        (["--label-delay", "week"], "not a duration"),
        (["--train-until", ""], "not a day"),
        (["--legitimate-weight", "nan"], "--legitimate-weight"),
    ],
)
def test_bad_flags_are_named(own, tmp_path, flags, message):
    with pytest.raises(BadInput, match=message):
        train(*own, "--out", tmp_path / "bundle", *flags)


def test_the_paper_preset_yields_to_flags(made_up, tmp_path):
    flags = "--preset", "paper", "--trees", 8, "--param", "max_depth=2", "--selection", "none"
    printed = train(made_up, "--out", tmp_path / "bundle", *flags)
    bundle = load_bundle(tmp_path / "bundle")
    assert "(4,800 rows" in printed and "with no gap" in printed
    assert {"projection", "one-hot", "label", "frequency"} < {f.kind for f in bundle.manifest.features}
    assert bundle.manifest.uses(ClientKey) and not bundle.manifest.uses(KnownFraud)
    model = orjson.loads(xgboost.Booster(model_file=bytearray(bundle.files[MODEL])).save_raw("json"))
    trees = model["learner"]["gradient_booster"]["model"]["trees"]
    assert len(trees) <= 8 and max(len(tree["parents"]) for tree in trees) == 7


def test_a_real_file_of_under_one_day_trains(real_data, tmp_path):
    assert "with no gap" in train(real_data / "head", "--out", tmp_path / "bundle")
    assert load_bundle(tmp_path / "bundle").manifest.label_delay is None
