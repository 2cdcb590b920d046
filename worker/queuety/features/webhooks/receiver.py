"""A receiver's URL, and one POST to it. Paths and logins are often secrets, so errors show neither."""

import base64
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from urllib.parse import SplitResult, quote, unquote, urlsplit

from queuety.errors import UsageError
from queuety.lazy import hashlib

MAX_URL_LENGTH = 2048

_KEPT_AS_TYPED = "%/:=&?~+!$,;'@()*[]"


def parse(url: str) -> SplitResult:
    if len(url) > MAX_URL_LENGTH:
        raise UsageError(f"a webhook's URL has at most {MAX_URL_LENGTH} characters; shorten it")
    with suppress(ValueError):
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        if (
            parts.scheme in ("http", "https")
            and host
            and b" " not in host
            and parts.port != 0
            and url.isprintable()
        ):
            return parts
    raise UsageError("a webhook's URL must be http or https; write it like https://example.com/hook")


def shown(url: str) -> str:
    """With its login masked, and its query's values, and any part of its path that is as long as a token."""
    scheme, slashes, rest = url.partition("//")
    authority, slash, path = rest.partition("/")
    _, at, host = authority.rpartition("@")
    tail = re.sub(r"(?<==)[^&]+", "***", host + slash + re.sub(r"[^/?&=]{20,}", "***", path))
    return f"{scheme}{slashes}{'***@' if at else ''}{tail}"


def group_of(url: str) -> str:
    """The same for all URLs of one host and port. PHP may have stored any text, so nothing is checked."""
    host = url.partition("//")[2].partition("/")[0].partition("?")[0].rpartition("@")[2]
    return hashlib.sha256(host.lower().encode()).hexdigest()[:16]


def post(url: SplitResult, body: bytes, headers: Mapping[str, str], timeout: float) -> int:
    """Returns the status. A redirect is not followed, and the answer's body is not read."""
    import http.client  # a process that only dispatches never loads it

    if url.username is not None:
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        headers = {**headers, "Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    with closing(kind(url.hostname or "", url.port or kind.default_port, timeout=timeout)) as connection:
        connection.request("POST", quote(target, safe=_KEPT_AS_TYPED), body, dict(headers))
        return connection.getresponse().status
