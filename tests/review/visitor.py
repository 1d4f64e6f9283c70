"""A plain HTTP client that keeps cookies and fills in the desk's forms."""

import csv
import html
import io
import re
import urllib.request
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin

from tests.waiting import wait_for


@dataclass
class Page:
    status: int
    url: str
    source: str
    headers: object

    @property
    def text(self):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self.source)).split())

    @property
    def cases(self):
        return [int(case) for case in re.findall(r'id="case-(\d+)"', self.source)]

    def value(self, name):
        return html.unescape(re.search(f'name="{name}" value="([^"]*)"', self.source)[1])


class Visitor:
    def __init__(self, address, name=None, cookies=True):
        self.address = address
        handlers = [urllib.request.HTTPCookieProcessor()] if cookies else []
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), *handlers)
        if name:
            self.csrf = self.get(address).value("csrf")
            self.post("/name", name=name)

    def get(self, path, headers=None, data=None):
        request = urllib.request.Request(urljoin(self.address, path), data, headers or {})
        try:
            response = self.opener.open(request, timeout=60)
        except HTTPError as refusal:
            response = refusal
        with response:
            return Page(response.status, response.url, response.read().decode("utf-8-sig"), response.headers)

    def post(self, path, headers=None, **form):
        return self.get(path, headers, urlencode({"csrf": self.csrf} | form, doseq=True).encode())

    def judge(self, case, verdict, *ids, seen=None, **form):
        seen = self.get(f"/cases/{case}").value("seen") if seen is None else seen
        return self.post(f"/cases/{case}", verdict=verdict, id=ids, seen=seen, **form)

    def wait_for(self, path, text):
        return wait_for(lambda: text in (page := self.get(path)).text and page, f'"{text}" on {path}')


def exported(visitor, path="/alerts.csv"):
    return list(csv.DictReader(io.StringIO(visitor.get(path).source)))


def address_of(process):
    """What a spawned desk printed."""
    return wait_for(lambda: re.search(r"http://\S+(?=\n)", process.out.read_text()), "the desk's address")[0]
