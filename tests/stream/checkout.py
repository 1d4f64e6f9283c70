"""A running API, and a caller of it."""

import http.client
import json
import re

from tests.waiting import wait_for

TOKEN = "a-token-for-tests"


class Api:
    def __init__(self, process):
        self.process = process
        said = wait_for(
            lambda: re.search(r"API is at http://\S+:(\d+)/", process.err.read_text()), "the API", 120
        )
        self.port = int(said[1])

    def call(self, path, body=None, token=TOKEN, **options):
        """The status, and the answer as JSON or else as text."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            body = json.dumps(body) if isinstance(body, dict) else body
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            connection.request("GET" if body is None else "POST", path, body, headers, **options)
            answer = connection.getresponse()
            read = json.loads if "json" in answer.getheader("Content-Type") else bytes.decode
            return answer.status, read(answer.read())
        finally:
            connection.close()

    def decide(self, payment, **options):
        return self.call("/v1/decisions", payment, **options)

    def await_ready(self):
        wait_for(lambda: self.call("/readyz")[0] == 200, "the API to be ready", 120)


def start_api(spawn, *options):
    return Api(spawn("api", "--port", 0, *options, env={"FRAUDLINE_API_TOKEN": TOKEN}))
