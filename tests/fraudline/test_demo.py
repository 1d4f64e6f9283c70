import re
import signal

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


def test_ctrl_c_leaves_no_process_behind(spawn):
    demo = spawn("demo")
    wait_for(lambda: "client, and why" in demo.out.read_text(), "the first alert", 180)
    assert "/?token=" in demo.out.read_text()
    children = psutil.Process(demo.pid).children(recursive=True)
    assert len(children) >= 3
    demo.send_signal(signal.SIGINT)
    demo.wait(60)
    assert psutil.wait_procs(children, 30)[1] == []
    assert "Traceback" not in demo.err.read_text()
