"""XGBoost's import, with its one common failure put into words."""

from features.errors import Failure

try:
    import xgboost
except ValueError as error:  # XGBoostError, which cannot be imported when the library fails to load.
    if "omp" not in str(error).lower():
        raise
    raise Failure(
        "XGBoost cannot find the OpenMP library. On macOS run: brew install libomp. "
        "On Debian or Ubuntu run: apt-get install libgomp1."
    ) from None

__all__ = ["xgboost"]
