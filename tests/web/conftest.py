import html
import re
import secrets

import pytest
from flask.testing import FlaskClient

from queuety.web import actions, create_app
from tests.harness.shop import stock

COOKIE = "ab" * 16


def token():
    """That of a page which has just been loaded."""
    return f"{COOKIE}.{secrets.token_hex(4)}"


class Visitor(FlaskClient):
    """It has the CSRF cookie of one who has loaded a page."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.set_cookie("queuety_csrf", COOKIE)

    def read(self, url, status=200):
        response = self.get(url)
        assert response.status_code == status, words(response)
        return words(response)

    def send(self, url, **fields):
        """As from a page that shows how things are now."""
        with self.application.test_request_context(url, method="POST", data=fields) as context:
            read = getattr(self.application.view_functions[context.request.endpoint], "shown", None)
            shown = actions.digest(read and read(**context.request.view_args))
        return self.post(url, data={"csrf_token": token(), "shown": shown, **fields})

    def fields(self, url, action):
        """Load a page, and read its first form that leads to `action`."""
        return _form_of(self.get(url), re.escape(action))[1]

    def form(self, url, action):
        """Returns a function that sends that form, with what is typed into it."""
        fields = self.fields(url, action)
        return lambda **typed: self.post(action, data=fields | typed)

    def act(self, url, **fields):
        """Returns the words of the page that follows."""
        response = self.send(url, **fields)
        assert response.status_code == 303, words(response)
        return self.read(response.location)

    def submit(self, response):
        """The form that takes an action on many jobs further."""
        action, fields = _form_of(response, r"/jobs/\w+")
        return self.post(action, data=fields)


def _form_of(page, action):
    form = re.search(f'<form method="post" action="({action})"(.*?)</form>', page.text, re.S)
    fields = re.findall(r'name="(\w+)" value="(.*?)"', form[2])
    return form[1], {name: html.unescape(value) for name, value in fields}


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
