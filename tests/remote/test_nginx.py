"""An HTTP remote, on nginx with its DAV module."""

import signal
from base64 import b64encode

import pytest

from poolbuild.engine.cache.remote.web import WebStore
from tests.remote.servers import LOOPBACK, Server, free_ports, program
from tests.support.workspace import POOLBUILD, files_under, wait_for

pytestmark = pytest.mark.services

SECRET = "hunter2"
BASIC = b64encode(f"me:{SECRET}".encode()).decode()
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  log_format seen "$server_port $request_method $status $http_authorization";
  access_log access.log seen;
  dav_methods PUT; create_full_put_path on; client_max_body_size 0;
  server {
    listen 127.0.0.1:PORT; listen 127.0.0.1:OTHER;
    location /open/ { alias data/; }
    location /bearer/ { alias data/; if ($http_authorization != "Bearer SECRET") { return 401; } }
    location /basic/ { alias data/; if ($http_authorization != "Basic BASIC") { return 401; } }
    location /signed/ { alias data/; if ($arg_sig != "SECRET") { return 403; } }
    location /read-only/ { alias data/; limit_except GET { deny all; } }
    location /throttled/ { alias data/; limit_rate 200k; }
    location /trickle/ { alias data/; limit_rate 20; }
    location /403/ { return 403; }
    location /500/ { return 500; }
    location /login { return 200 "<html>Sign in</html>"; default_type text/html; }
    location /portal/ { return 302 /login; }
    location ~ ^/put-to-login-(\\d+)/ {
      if ($request_method = GET) { return 404; }
      if ($uri ~ -302/) { return 302 /login; }
      if ($uri ~ -303/) { return 303 /login; }
      return 307 /login;
    }
    location /put-400/ { if ($request_method = PUT) { return 400; } return 404; }
    location /put-405/ { alias data/; dav_methods off; }
    location /put-409/ { if ($request_method = PUT) { return 409; } return 404; }
    location /put-413/ { alias data/; client_max_body_size 10; }
    location /loop/ { return 307 $uri; }
    location ~ ^/moved/(.*) { return 307 /bearer/$1; }
    location ~ ^/elsewhere/(.*) { return 307 http://127.0.0.1:OTHER/open/$1; }
  }
}
"""


@pytest.fixture
def nginx(tmp_path):
    (port, other), folder = free_ports(2), tmp_path / "nginx"
    text = CONFIGURATION
    for name, value in {"PORT": port, "OTHER": other, "SECRET": SECRET, "BASIC": BASIC}.items():
        text = text.replace(name, str(value))
    (folder / "data").mkdir(parents=True)
    (folder / "nginx.conf").write_text(text)
    command = [program("nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    with Server(command, folder, port) as server:
        server.url, server.other, server.data = (
            f"http://{LOOPBACK}:{port}",
            str(other),
            folder / "data",
        )
        server.requests = lambda: [
            line.split(" ", 3) for line in (folder / "access.log").read_text().splitlines()
        ]
        yield server


@pytest.fixture
def filled(team, nginx):
    team.channels = 256
    team.use(f"{nginx.url}/open")
    team.build("built")
    return nginx


def test_a_second_checkout_converts_nothing(team, filled):
    team.build("restored")
    assert {method for _, method, *_ in filled.requests()} == {"GET", "PUT"}


def test_two_writers_at_once(team, nginx):
    team.use(f"{nginx.url}/open")
    team.build_twice_at_once()
    team.build("restored")


def test_a_truncated_blob_is_a_miss_and_is_mended(team, filled):
    for path in filled.data.glob("v1/files/*/*"):
        path.write_bytes(path.read_bytes()[:100])
    team.build("built")
    team.build("restored")


@pytest.mark.parametrize(
    ("path", "warning"),
    [
        ("403", "refused access (HTTP 403)"),
        ("bearer", "refused access (HTTP 401)"),
        ("500", "is failing (HTTP 500)"),
        ("loop", "redirects in a loop"),
        ("portal", "redirects to a page, such as a login"),
    ],
)
def test_a_bad_answer_costs_one_warning(team, nginx, path, warning):
    team.use(f"{nginx.url}/{path}")
    team.build("built", warning)
    assert "PUT" not in {method for _, method, *_ in nginx.requests()}


def test_a_dead_a_frozen_and_a_trickling_server_are_told_apart(team, filled):
    team.use(f"{filled.url}/trickle", timeout="0.5")
    team.build("built", "is too slow")
    filled.process.send_signal(signal.SIGSTOP)
    team.build("built", "is too slow")
    filled.kill()
    team.use(f"{filled.url}/open", timeout="60")
    team.build("built", "can't be reached (Connection refused)")


def test_stopped_mid_download(team, filled):
    team.use(f"{filled.url}/throttled")
    stops = team.stop_mid_transfer(WebStore, "read", filled.kill)
    team.build(None, "building without it")
    assert stops


def test_stopped_mid_upload(team, nginx):
    team.channels = 256
    team.use(f"{nginx.url}/open")
    stops = team.stop_mid_transfer(WebStore, "write", nginx.kill)
    team.build("built", "the remote cache")
    assert stops


def test_ctrl_c_does_not_wait_for_a_download(team, filled):
    team.use(f"{filled.url}/throttled", timeout="600")
    project = team.checkout()
    process = project.start(*POOLBUILD, "build")
    try:
        wait_for(lambda: any(path.is_file() for path in project.cache.glob("*/files/*/*")))
        filled.process.send_signal(signal.SIGSTOP)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 130
    finally:
        process.kill()


def test_a_refused_upload_leaves_reading_alone(team, nginx):
    team.use(f"{nginx.url}/read-only")
    team.build("built", "refused an upload (HTTP 403)")
    assert "uploaded" not in team.checkout().poolbuild("build").stdout
    team.use(f"{nginx.url}/open")
    team.checkout().build(models=("a",))
    team.use(f"{nginx.url}/read-only")
    assert [model.status for model in team.build(None, "refused an upload").models] == [
        "restored",
        "built",
    ]


@pytest.mark.parametrize(
    ("address", "variables"),
    [
        ("HOST/bearer", {"token": SECRET}),
        ("HOST/moved", {"token": SECRET}),
        ("HOST/basic", {"user": "me", "password": SECRET}),
        (f"me:{SECRET}@HOST/basic", {}),
        (f"HOST/signed?sig={SECRET}", {}),
    ],
)
def test_credentials_work_and_are_written_nowhere(team, nginx, address, variables):
    team.use("http://" + address.replace("HOST", nginx.url.removeprefix("http://")), **variables)
    team.build("built")
    team.build("restored")
    nginx.kill()
    assert SECRET not in str(team.build("built", "can't be reached"))
    written = [path.read_bytes() for path in team.folder.glob("checkout*/**/*") if path.is_file()]
    assert not any(
        SECRET.encode() in data for data in [*written, *files_under(nginx.data).values()]
    )


def test_credentials_do_not_follow_a_redirect_to_another_server(team, nginx):
    team.use(f"{nginx.url}/elsewhere", token=SECRET)
    team.build("built")
    team.build("restored")
    seen = {(port == nginx.other, authorization) for port, _, _, authorization in nginx.requests()}
    assert seen == {(False, f"Bearer {SECRET}"), (True, "-")}


@pytest.mark.parametrize("redirect", [302, 303, 307])
def test_an_upload_that_ends_at_a_login_page_is_not_counted(team, nginx, redirect):
    team.use(f"{nginx.url}/put-to-login-{redirect}")
    done = team.checkout().poolbuild("build")
    assert "uploaded" not in done.stdout
    assert "refused an upload" in done.stderr and "login" in done.stderr


@pytest.mark.parametrize(
    ("status", "remedy"),
    [
        (400, "the server's log"),
        (405, "let the server take PUT"),
        (409, "create missing folders"),
        (413, "limit on a request's size"),
    ],
)
def test_each_refusal_of_an_upload_has_its_own_remedy(team, nginx, status, remedy):
    team.use(f"{nginx.url}/put-{status}")
    [warning] = team.build("built", f"refused an upload (HTTP {status})").warnings
    assert remedy in warning and "credentials" not in warning
