"""Two analysts work through nginx, set up as the manual says, while the desk, Kafka and Redis fail."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from features.profile import load_profile
from stream.embedded.process import LOOPBACK, ServerProcess, free_ports
from stream.embedded.servers import RedisServer
from stream.settings import Settings
from stream.state.lists import Lists
from stream.state.namespace import Namespace
from tests.review.keyboard import go, judge, sign_in, visit
from tests.review.made_up import alert, store
from tests.review.visitor import address_of
from tests.servers.apache_kafka import KafkaServer
from tests.stream.in_process import send
from tests.stream.running import messages
from tests.waiting import wait_for

MANUAL = (Path(__file__).parents[2] / "docs/desk.md").read_text()


def nginx(folder, port, desk_port):
    if not (program := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("There is no nginx on PATH.")
    location = re.search(r"```nginx\n(.*?)```", MANUAL, re.S)[1].replace(":8080", f":{desk_port}")
    temporary = " ".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    server = f"server {{ listen {LOOPBACK}:{port}; {location} }}"
    (folder / "analysts.htpasswd").write_text("ana:{PLAIN}a\nben:{PLAIN}b\n")
    main = "daemon off; master_process off; pid pid; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {temporary} {server} }}")
    command = [program, "-p", str(folder), "-c", str(folder / "nginx.conf"), "-e", "stderr"]
    return ServerProcess("nginx", command, folder, port)


@pytest.mark.real_kafka
def test_nothing_typed_or_judged_is_lost_behind_nginx(spawn, new_page, tmp_path):
    port, desk_port = free_ports(2)
    for name in ("kafka", "redis", "nginx"):
        (tmp_path / name).mkdir()
    with (
        nginx(tmp_path / "nginx", port, desk_port),
        KafkaServer(tmp_path / "kafka", brief=True) as broker,
        RedisServer(tmp_path / "redis") as redis,
    ):
        settings = Settings(kafka=broker.address, redis=redis.url, partitions=1)
        Namespace(settings).claim(load_profile())
        send(settings, "alerts", [alert(n, amount=100 - n) for n in range(1, 5)])
        env = dict(re.findall(r"(FRAUDLINE_REVIEW_\w+)=(\S+) ", MANUAL))
        env |= {"FRAUDLINE_KAFKA": broker.address, "FRAUDLINE_REDIS": redis.url}
        address_of(spawn("review", "--port", desk_port, env=env, cwd=tmp_path))
        ana, ben = (new_page(http_credentials={"username": n, "password": n[0]}) for n in ("ana", "ben"))
        for page in (ana, ben):
            page.goto(f"http://{LOOPBACK}:{port}/")
            expect(page.locator("[data-row]")).to_have_count(4)
            go(page, "s")
        go(ben, "b")
        ben.get_by_label("Reason").fill("A long story")

        redis.kill()
        go(ben, "Enter")
        expect(ben.get_by_role("alert")).to_contain_text("needs Redis")
        judge(ana, "f")
        broker.kill()
        judge(ana, "n")
        expect(ana.locator("#troubles")).to_contain_text("need Redis")
        redis.start()
        broker.start()
        with ben.expect_navigation():
            ben.get_by_role("button", name="Go back").click()
        expect(ben.get_by_label("Reason")).to_have_value("A long story")
        go(ben, "Enter")
        go(ben, "Enter")
        assert [(own.author, own.reason) for own in Lists(Namespace(settings)).entries()] == [
            ("ben", "A long story")
        ]

        def labels():
            return {own.key(): json.loads(own.value())["isFraud"] for own in messages(settings, "labels")}

        wait_for(lambda: labels() == {b"1": 1, b"3": 0}, "both verdicts")
        send(settings, "alerts", [alert(5, amount=5000)])
        go(ana, "1")
        expect(ana.locator("[data-row]").first).to_contain_text("card1 5")
        expect(ana.locator("#troubles")).to_be_empty()


def test_a_note_and_its_verdict_outlast_a_restart_with_a_new_token(spawn, database, page):
    def start():
        return spawn("review", "--port", port, "--database", database.path)

    store(database, alert(1))
    (port,) = free_ports(1)
    sign_in(page, address_of(desk := start()))
    visit(page, "/cases/1")
    page.get_by_label("Note").fill("Rang the bank")
    desk.end()
    page.get_by_role("button", name="Fraud f", exact=True).click()
    expect(page.locator("#offline")).to_be_visible()
    address = address_of(start())
    expect(page.locator("#restarted")).to_be_visible()
    page.context.new_page().goto(address)
    page.bring_to_front()
    judge(page, "f")
    visit(page, "/audit")
    expect(page.locator(".trail")).to_contain_text("Ana marked 1 as fraud Rang the bank", use_inner_text=True)
