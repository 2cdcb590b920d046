"""A visitor of the chart's dashboard, who reaches its pods and its Service through the API server."""

import re
from contextlib import closing
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from typing import NamedTuple
from urllib.parse import urlencode


class Answer(NamedTuple):
    status: int
    location: str | None
    text: str


class Visitor:
    """It keeps its cookies from one place to the next, and follows no redirect."""

    def __init__(self, namespace):
        self._namespace = namespace
        self._cookies = SimpleCookie()

    def sign_in(self, place, password):
        token = re.search('name="csrf_token" value="(.*?)"', self.get(place, "/login").text)
        form = {"password": password, "csrf_token": token[1]}
        return self._request("POST", place, "/login", urlencode(form))

    def get(self, place, path):
        """`place` is `pods/NAME:PORT` or `services/NAME:PORT`."""
        return self._request("GET", place, path)

    def _request(self, method, place, path, form=None):
        url = f"/api/v1/namespaces/{self._namespace.name}/{place}/proxy{path}"
        headers = {"Cookie": "; ".join(f"{name}={each.value}" for name, each in self._cookies.items())}
        if form:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        with closing(HTTPConnection(self._namespace.api.address, timeout=30)) as connection:
            connection.request(method, url, form, headers)
            response = connection.getresponse()
            for cookie in response.headers.get_all("Set-Cookie", ()):
                self._cookies.load(cookie)
            return Answer(response.status, response.headers["Location"], response.read().decode())
