"""Promise: whatever is killed, a payment that was answered 200 is counted once, and keeps its decision."""

import http.client
import itertools
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests import commands
from tests.faults.traffic import DAY
from tests.stream.checkout import TOKEN, Api

CALLERS, DEADLINE = 8, 0.25


class Shop:
    """Callers that pay without a pause, each payment with one of 20 cards."""

    def __init__(self, rig):
        self._rig, self._numbers, self.stopping = rig, itertools.count(), threading.Event()
        self.payments, self.answers, self.tally, self.slowest = {}, defaultdict(list), Counter(), 0.0
        self.start_api()

    def start_api(self):
        (folder := self._rig.folder / f"api-{next(self._numbers)}").mkdir()
        env = self._rig.env | {"FRAUDLINE_API_TOKEN": TOKEN}
        self.api = Api(commands.Spawned(("api", "--port", 0, "--deadline", f"{DEADLINE}s"), env, folder))

    def pay(self):
        while not self.stopping.wait(0.02):
            id_ = next(self._numbers)
            payment = {
                "TransactionID": id_,
                "TransactionDT": DAY + id_,
                "TransactionAmt": 5,
                "card1": id_ % 20,
            }
            self.payments[id_] = payment | {"addr1": None, "D1": None}
            self.ask(id_)

    def ask(self, id_):
        began = time.monotonic()
        try:
            status, answer = self.api.decide(self.payments[id_])
        except OSError, http.client.HTTPException:
            status, answer = None, {"cause": "no API"}
        self.slowest = max(self.slowest, time.monotonic() - began)
        kind = answer["cause"] if status != 200 else "fallback" if "fallback" in answer else "decision"
        self.answers[id_].append((kind, answer))
        self.tally[kind] += 1
        return kind

    def sees(self, kind):
        before = self.tally[kind]
        self._rig.wait(lambda: self.tally[kind] >= before + 2 * CALLERS, f"answers of the kind {kind}")


def test_every_answer_holds_while_each_process_is_killed_under_load(rig):
    rig.add_worker()
    rig.settle()
    shop = Shop(rig)

    def kill_redis():
        latest = [id_ for id_, own in list(shop.answers.items()) if own and own[0][0] == "decision"][-1]
        rig.server.kill()
        assert shop.ask(latest) == "decision"

    try:
        with ThreadPoolExecutor(CALLERS) as pool:
            callers = [pool.submit(shop.pay) for _ in range(CALLERS)]
            try:
                for kill, meanwhile, start in [
                    (lambda: rig.take_worker().end(), "fallback", rig.add_worker),
                    (lambda: shop.api.process.end(), "no API", shop.start_api),
                    (kill_redis, "fallback", rig.server.start),
                    (rig.broker.kill, "kafka-unavailable", rig.broker.start),
                ]:
                    shop.sees("decision")
                    kill()
                    try:
                        shop.sees(meanwhile)
                    finally:
                        start()
                shop.sees("decision")
            finally:
                shop.stopping.set()
            assert [caller.result() for caller in callers] == [None] * CALLERS
        rig.settle()
        answered = {id_ for id_, own in shop.answers.items() if own[0][0] in ("decision", "fallback")}
        assert set(map(str, answered)) <= rig.ledger.outputs["scores"].keys()
        with ThreadPoolExecutor(4 * CALLERS) as pool:
            list(
                pool.map(lambda id_: rig.wait(lambda: shop.ask(id_) == "decision", "a retry"), shop.payments)
            )
    finally:
        shop.api.process.end()
    print(f"\n{dict(shop.tally)}. The slowest answer took {1000 * shop.slowest:.0f} ms.")
    assert shop.tally.keys() - {"not-ready"} == {"decision", "fallback", "kafka-unavailable", "no API"}
    for own in shop.answers.values():
        assert all(answer == own[-1][1] for kind, answer in own if kind == "decision")
    rig.ledger.note(list(shop.payments.values()))
    rig.settle()
    rig.ledger.assert_none_missing()
    rig.ledger.assert_counted_once()
