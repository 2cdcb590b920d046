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


def test_what_is_no_secret_stays():
    text = "order 12 of ada@example.com failed at /app/testing.py, on page=2"
    assert (
        masker({"to": "ada@example.com", "pin": 12, "password": "test", "url": "/?key=abcd&page=2"})(text)
        == text
    )
