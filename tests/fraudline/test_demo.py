import json
import re
import shlex
import signal
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

from tests.waiting import wait_for


def test_the_demo_runs_once_and_ignores_settings_for_other_servers(cli, made_up):
    shown = cli("demo", made_up, "--once", env={"FRAUDLINE_NAMESPACE": "not a name"}).stdout
    alerts, caught, false = (
        int(re.search(pattern, shown)[1])
        for pattern in (r"(\d+) alerts", r"(\d+) of \d+ frauds", r"(\d+) false")
    )
    assert len(re.findall(r"^ +\d{8}  [01]\.\d{3} ", shown, re.M)) == alerts == caught + false
    assert caught > 0


def test_the_readmes_curl_gets_a_decision_and_ctrl_c_leaves_no_process_behind(spawn, made_up):
    demo = spawn("demo", made_up, env={"FRAUDLINE_API_TOKEN": "demo"})
    wait_for(lambda: "client, and why" in demo.out.read_text(), "the first alert", 180)
    assert "/?token=" in demo.out.read_text()
    port = re.search(r"curl http://127.0.0.1:(\d+)", demo.out.read_text())[1]
    curl = re.search(r"^curl .*?[^\\]$", (Path(__file__).parents[2] / "README.md").read_text(), re.S | re.M)[
        0
    ]
    _, address, _, header, _, body = shlex.split(curl.replace("\\\n", "").replace(":8000", f":{port}"))
    with urlopen(Request(address, body.encode(), dict([header.split(": ")])), timeout=60) as answer:
        assert json.load(answer).keys() >= {"action", "model"}
    children = psutil.Process(demo.pid).children(recursive=True)
    assert len(children) >= 3
    demo.send_signal(signal.SIGINT)
    demo.wait(60)
    assert psutil.wait_procs(children, 30)[1] == []
    assert "Traceback" not in demo.err.read_text()


def test_the_shop_demo_declines_a_run_of_card_testing(cli):
    shown = cli("demo", "--shop", "--once").stdout
    alerts = re.split(r"^order-", shown, flags=re.M)
    assert sum("declined)" in alert and 'rule "card testing": ' in alert for alert in alerts) >= 20
