"""The profile's expressions on observed rows, where they can read history and signals."""

from features.expressions.evaluator import Evaluator
from features.observed import Observed
from features.profile import Profile
from features.rows import Floats


class Expressions:
    def __init__(self, profile: Profile) -> None:
        self._derived = profile.definitions.derived
        readable = {"history": profile.history_sources, "signals": tuple(profile.signals)}
        self._places = {name: (family, at) for family, own in readable.items() for at, name in enumerate(own)}

    def on(self, observed: Observed) -> Evaluator:
        def source(name: str) -> Floats:
            family, at = self._places[name]
            return observed.recalled[family][:, at]

        return Evaluator(observed.rows, self._derived, source)
