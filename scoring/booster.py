"""XGBoost's import, with its one common failure put into words."""

import os

from features.errors import Failure

# By default OpenMP's threads spin for long at each barrier, which on a busy machine slows a fit tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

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
