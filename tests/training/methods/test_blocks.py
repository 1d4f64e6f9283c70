import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from features.catalog import Catalog
from features.observed import Values
from features.profile import Profile
from training.methods.blocks import find_blocks, reduce_blocks, spans

COLUMNS = ["x1", "x2", "x3", "x4", "x10", "other"]
PROFILE = Profile(
    id="id", time="t", amount="sum", label="bad", partition_key="card", client=("card",), blocks=r"x\d+"
)
CATALOG = Catalog(PROFILE, PROFILE.schema(COLUMNS))


def place(*names):
    return [CATALOG.numbers[name] for name in names]


@pytest.fixture
def numbers():
    """x1, x3 and x10 go missing together, as do x2 and x4, as often but on other rows. x1 is x3 rounded."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(2000, len(CATALOG.numbers))).astype(np.float32)
    numbers[:, place("x1")] = 5 - numbers[:, place("x3")].round() * 100
    numbers[:500, place("x1", "x3", "x10", "other")] = np.nan
    numbers[500:1000, place("x2", "x4")] = np.nan
    return numbers


def reduce(method, numbers):
    return reduce_blocks(method, CATALOG, numbers, lambda *_: None)


def test_blocks_are_the_columns_missing_on_the_same_rows(numbers):
    numbers[1999, place("x10")] = np.nan
    blocks = find_blocks(PROFILE.blocks, list(CATALOG.numbers), numbers)
    assert [block.columns for block in blocks] == [("x1", "x3", "x10"), ("x2", "x4")]
    assert [block.missing for block in blocks] == [501 / 2000, 0.25]


def test_the_stored_component_equals_scikit_learns(numbers):
    fitted = reduce("pca", numbers)
    served = CATALOG.encoder(fitted.features, fitted.tables).encode(
        Values(numbers, np.zeros((2000, len(CATALOG.categories)), np.int64))
    )
    block = numbers[500:, place("x1", "x3", "x10")].astype(np.float64)
    expected = PCA(1, svd_solver="full").fit_transform(StandardScaler().fit_transform(block))[:, 0]
    np.testing.assert_allclose(served[500:, 0], expected, atol=1e-5)
    assert np.isnan(served[:500, 0]).all()
    assert set(fitted.dropped) == {"x1", "x2", "x3", "x4", "x10"}


@pytest.mark.parametrize(("method", "added"), [("subset", []), ("both", ["pca:x1-x10", "pca:x2-x4"])])
def test_of_two_correlated_columns_the_finer_one_stays(numbers, method, added):
    fitted = reduce(method, numbers)
    correlation = np.corrcoef(numbers[500:, place("x1", "x3")].T)[0, 1]
    assert fitted.dropped == {"x1": f"correlated {correlation:.2f} with x3"}
    assert [feature.name for feature in fitted.features] == added


@pytest.mark.parametrize("value", [np.nan, 0.1])
def test_a_block_that_never_varies_has_no_component(numbers, value):
    numbers[:, place("x2", "x4")] = value
    assert [feature.name for feature in reduce("both", numbers).features] == ["pca:x1-x10"]


def test_only_runs_of_one_name_are_shortened():
    assert spans(["x1", "x2", "x3", "x7", "y8", "card", "sum"]) == "x1-x3, x7, y8, card, sum"
