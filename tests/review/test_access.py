import pytest

from tests.review.made_up import alert, store
from tests.review.visitor import Visitor


@pytest.mark.parametrize("path", ["/", "/?token=", "/?token=wr%C3%B6ng", "/alerts.csv", "/cases/1", "/audit"])
def test_nothing_is_shown_without_the_token(address, path):
    assert Visitor(address).get(path).status == 401


def test_the_printed_address_works_without_cookies(database, open_desk):
    store(database, alert(1))
    visitor = Visitor(open_desk(token="fixed"), cookies=False)
    page = visitor.get(visitor.address)
    assert page.cases == [1]
    assert "fixed" not in page.source + str(page.headers)
    assert visitor.get("/", {"Authorization": "Bearer fixed"}).cases == [1]


def test_only_known_hosts_are_answered(open_desk):
    visitor = Visitor(open_desk(hosts="Desk.example, b.example"))
    hosts = {"localhost:9": 200, "[::1]:9": 200, "desk.example": 200, "other.example": 403, "[": 403}
    assert {host: visitor.get(visitor.address, {"Host": host}).status for host in hosts} == hosts


def test_a_form_from_another_site_changes_nothing(database, ana):
    store(database, alert(1))
    for origin in ("http://other.example", "http://127.0.0.1:1", "null"):
        assert ana.judge(1, "fraud", 1, headers={"Origin": origin}).status == 403
    assert ana.judge(1, "fraud", 1, csrf="").status == 403
    assert ana.get("/").cases == [1]


def test_a_verdict_needs_a_name(database, ana):
    store(database, alert(1))
    assert ana.post("/name", name="", back="//127.0.0.1:1/").url == ana.get("/").url
    assert "Give your name first" in ana.judge(1, "fraud", 1).text
    ana.post("/name", name="Zoë; O'Neil")
    assert "Zoë; O'Neil marked 1 as fraud" in ana.judge(1, "fraud", 1).text


def test_only_a_configured_proxy_names_the_analyst(database, ana, open_desk):
    store(database, alert(1), alert(2))
    proxy = {"X-User": "Cy"}
    assert "Ana marked 1" in ana.judge(1, "fraud", 1, headers=proxy).text
    visitor = Visitor(open_desk(user_header="X-User"))
    assert visitor.get(visitor.address).status == 403
    assert visitor.get("/", proxy).status == 401
    visitor.csrf = visitor.get(f"/cases/2?{visitor.address.split('?')[1]}", proxy).value("csrf")
    visitor.post("/name", proxy, name="Mallory")
    assert "Cy marked 2" in visitor.judge(2, "fraud", 2, seen=0, headers=proxy).text
