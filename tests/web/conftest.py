import html
import re

import pytest
from flask.testing import FlaskClient

from queuety.web import create_app
from tests.harness.shop import stock

TOKEN = "ab" * 16


class Visitor(FlaskClient):
    """It has the CSRF cookie of one who has loaded a page."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.set_cookie("queuety_csrf", TOKEN)

    def read(self, url, status=200):
        response = self.get(url)
        assert response.status_code == status, words(response)
        return words(response)

    def send(self, url, **fields):
        return self.post(url, data={"csrf_token": TOKEN, **fields})

    def act(self, url, **fields):
        """Returns the words of the page that follows."""
        response = self.send(url, **fields)
        assert response.status_code == 303, words(response)
        return self.read(response.location)

    def submit(self, response):
        """The form that takes an action on many jobs further."""
        form = re.search(r'<form method="post" action="(/jobs/\w+)"(.*?)</form>', response.text, re.S)
        fields = re.findall(r'name="(\w+)" value="(.*?)"', form[2])
        return self.post(form[1], data={name: html.unescape(value) for name, value in fields})


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def visitor(flask):
    flask.test_client_class = Visitor
    return flask.test_client()


@pytest.fixture
def shop(app):
    return stock(app)


@pytest.fixture
def admin(app):
    return visitor(create_app(app, authorize=lambda request: "admin"))
