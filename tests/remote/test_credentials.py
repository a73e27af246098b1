"""Credentials go only to a server that the environment names."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from poolbuild import UsageError
from poolbuild.engine.cache.remote.credentials import authorization
from poolbuild.project.remote_address import chosen_remote
from tests.remote.servers import LOOPBACK

SECRET = "hunter2"
BEARER = f"Bearer {SECRET}"


class Handler(BaseHTTPRequestHandler):
    """Keeps nothing, and notes what each request says of its sender."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = self.headers.get("Authorization")
        self.server.seen.add(given)
        if self.server.redirect:
            self.send_response(307)
            self.send_header("Location", self.server.redirect + self.path)
        elif self.server.requires not in (None, given):
            self.send_response(401)
        else:
            self.send_response(404 if self.command == "GET" else 201)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_PUT = answer

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__((LOOPBACK, 0), Handler)
        self.seen, self.redirect, self.requires = set(), None, None
        self.host = f"{LOOPBACK}:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.fixture
def ours():
    with Server() as server:
        yield server


@pytest.fixture
def theirs():
    with Server() as server:
        yield server


@pytest.fixture
def build(team, monkeypatch):
    def build(address, **variables):
        """With that address in the settings. Returns the warnings."""
        for name, value in variables.items():
            monkeypatch.setenv(f"POOLBUILD_REMOTE_{name.upper()}", value)
        result = team.checkout(f'remote-cache = "{address}/models"\n').build(models=("a",))
        assert result.ok and SECRET not in str(result)
        return result.warnings

    return build


@pytest.mark.parametrize("credentials", [{"token": SECRET}, {"user": "me", "password": SECRET}])
def test_a_server_that_only_the_settings_name_gets_none(build, theirs, credentials):
    warnings = build(theirs.url, **credentials)
    assert theirs.seen == {None}
    [warning] = warnings
    assert "sent no credentials" in warning and f"POOLBUILD_REMOTE_HOST={theirs.host}" in warning


def test_a_refusal_says_why_they_were_not_sent_and_its_remedy_works(build, ours):
    ours.requires = BEARER
    [warning] = build(ours.url, token=SECRET)
    assert "refused access (HTTP 401), and was sent no credentials" in warning
    ours.seen.clear()
    assert build(ours.url, host=warning.rpartition("=")[2]) == () and ours.seen == {BEARER}


def test_the_address_in_the_environment_wins_and_gets_them(build, ours, theirs):
    assert build(theirs.url, token=SECRET, cache=ours.url) == ()
    assert (ours.seen, theirs.seen) == ({BEARER}, set())


def test_without_credentials_there_is_no_warning(build, theirs):
    assert build(theirs.url) == () and theirs.seen == {None}


@pytest.mark.parametrize("starts_at_ours", [True, False])
def test_no_redirect_takes_them_along_or_picks_them_up(build, ours, theirs, starts_at_ours):
    first, second = (ours, theirs) if starts_at_ours else (theirs, ours)
    first.redirect = second.url
    build(first.url, token=SECRET, host=ours.host)
    assert (first.seen, second.seen) == ({BEARER if starts_at_ours else None}, {None})


@pytest.mark.parametrize(
    ("host", "address", "is_sent"),
    [
        ("cache.test", "https://cache.test/models", True),
        ("Cache.Test", "HTTPS://CACHE.test:8443", True),
        ("a.test, cache.test:443", "https://cache.test", True),
        ("http://cache.test/", "http://cache.test:80/models", True),
        ("localhost:8080", "http://localhost:8080", True),
        ("[::1]", "http://[::1]:8080", True),
        ("cache.test", "http://cache.test", False),
        ("cache.test:443", "http://cache.test:443", False),
        ("https://cache.test", "http://cache.test", False),
        ("https://cache.test", "https://cache.test:8443", False),
        ("cache.test:8443", "https://cache.test", False),
        ("cache.test", "https://sub.cache.test", False),
        ("cache.test", "https://cache.test.other.test", False),
        ("cache.test", "https://other.test/cache.test", False),
        ("cache.test", "https://other.test\\.cache.test", False),
        ("cache.test", "https://cache.test@other.test", False),
        ("", "https://cache.test", False),
    ],
)
def test_which_servers_a_host_covers(monkeypatch, host, address, is_sent):
    """No connection is made."""
    monkeypatch.setenv("POOLBUILD_REMOTE_TOKEN", SECRET)
    monkeypatch.setenv("POOLBUILD_REMOTE_HOST", host)
    # This is also how a worker of a cluster comes by its address.
    header = authorization(chosen_remote({"remote-cache": address}, "/"))
    assert (header == BEARER) == is_sent


@pytest.mark.parametrize("host", [f"me:{SECRET}@cache.test", "cache.test/a", "s3://b", "a:port"])
def test_a_host_that_is_none_is_refused_and_not_shown(build, theirs, host):
    with pytest.raises(UsageError, match="POOLBUILD_REMOTE_HOST must hold only hosts") as raised:
        build(theirs.url, token=SECRET, host=host)
    assert SECRET not in str(raised.value) and not theirs.seen
