import json
from urllib.parse import urlencode

import pytest

from queuety.jobs.payloads.masking import MASK
from queuety.jobs.payloads.secrets_in_text import masker

SECRET = "k3yk3yk3y"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (
            {"url": f"https://api.example/v1?token={SECRET}&page=2"},
            f"Max retries with url: /v1?token={SECRET}",
        ),
        ({"url": f"mysql://shop:{SECRET}@db/shop"}, f"denied for shop:{SECRET}@db"),
        (
            {"url": f"https://u:{SECRET}@api.example/?to=ada@example.com"},
            f"denied for u:{SECRET}@api.example",
        ),
        ({"credentials": {"user": "shop", "password": SECRET}}, f"refused {SECRET}"),
        ({"authorization": f"Bearer {SECRET}"}, f"invalid token {SECRET}"),
        ({"token": f"{SECRET}+/="}, urlencode({"token": f"{SECRET}+/="})),
        ({"password": f'é"{SECRET}'}, json.dumps(f'é"{SECRET}')),
        ({"password": SECRET}, f"Command ['mysql', '-p{SECRET}'] returned 1"),
        ({"body": json.dumps({"password": SECRET})}, f"refused {SECRET}"),
        ({"private_key": f"-----BEGIN KEY-----\n{SECRET}\n-----END KEY-----"}, f"bad line {SECRET}"),
    ],
)
def test_a_secret_is_masked_in_part_and_in_any_spelling(arguments, text):
    shown = masker(arguments)(text)
    assert (SECRET in shown, MASK in shown) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"signature": "Regards from Customer Service"}, "Customer 12 has no attachment"),
        (
            {"url": "/feed?token_type=refresh&auth=none"},
            "cannot refresh the feed: none of the mirrors answers",
        ),
        ({"max_tokens": 128_000}, "max_tokens is too large: 128000"),
        ({"credentials": {"host": "database", "user": "shop"}}, "connection to database failed for shop"),
        ({"tokens": ["call", "last"]}, "Traceback (most recent call last)"),
    ],
)
def test_ordinary_words_in_a_masked_value_stay(arguments, text):
    assert masker(arguments)(text) == text


@pytest.mark.parametrize(
    ("url", "text"),
    [
        ("mysql://shop:horse@db/shop", "denied for shop:horse@db"),
        ("mysql://shop:horse@db/shop", "cannot reach mysql://shop:horse@db"),
        ("host=db password=horse", "bad option password=horse"),
        (None, "cannot reach https://shop:horse@api.example/v1"),
        (None, "Max retries with url: /v1?page=2&api_key=horse (timed out)"),
        (None, "'https://x.test/back#access_token=horse', status 401"),
        (None, "/in?user[password]=horse&amp;token=horse&next=%2Fr%3Ftoken%3Dhorse"),
    ],
)
def test_a_password_that_is_a_short_word_is_masked_where_it_stands_as_one(url, text):
    assert masker({"url": url})(f"horse 7: {text}") == f"horse 7: {text.replace('horse', MASK)}"


def test_code_in_a_traceback_stays():
    text = "    client.login(user=user, token=token)"
    assert masker({})(text) == text


def test_what_is_no_secret_stays():
    text = "order 12 of ada@example.com failed at /app/testing.py, on page=2"
    assert (
        masker({"to": "ada@example.com", "pin": 12, "password": "test", "url": "/?key=abcd&page=2"})(text)
        == text
    )
