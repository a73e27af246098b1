"""An S3 remote, on SeaweedFS."""

import json
import os
import subprocess
from contextlib import suppress

import pytest

from poolbuild.engine.cache.remote.objects import ObjectStore
from tests.remote.servers import LOOPBACK, Server, free_ports, program, refusing_port
from tests.support.workspace import wait_for

pytestmark = pytest.mark.services

SECRET = "hunter2"
RIGHTS = {"writer": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweed")
    identities = [
        {
            "name": name,
            "credentials": [{"accessKey": name, "secretKey": SECRET}],
            "actions": actions,
        }
        for name, actions in RIGHTS.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    services = [
        f"{name}.port{grpc}"
        for name in ("s3", "master", "volume", "filer")
        for grpc in ("", ".grpc")
    ]
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    command = [
        program("weed"),
        "server",
        "-dir=.",
        f"-ip={LOOPBACK}",
        f"-ip.bind={LOOPBACK}",
        "-master.telemetry=false",
    ]
    command += [
        "-master.peers=none",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        "-volume.minFreeSpace=0",
    ]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    command += [f"-{service}={port}" for service, port in ports.items()]
    # Given more than one volume to make, a new server stalls writes for a quarter of a minute.
    env = {**os.environ, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (
        pytest.MonkeyPatch.context() as patch,
        Server(command, folder, ports["s3.port"], env=env) as server,
    ):
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "writer",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
        }.items():
            patch.setenv(name, value)
        from s3fs import S3FileSystem

        server.files = S3FileSystem(skip_instance_cache=True, use_listings_cache=False)

        def takes_files():
            with suppress(OSError):
                server.files.makedirs("models", exist_ok=True)
                server.files.pipe_file("models/probe", os.urandom(10_000))
                return True

        wait_for(takes_files)
        yield server


@pytest.fixture
def prefix(team, seaweed, tmp_path):
    team.use(f"s3://models/{tmp_path.name}")
    return f"models/{tmp_path.name}"


def test_a_second_checkout_converts_nothing(team, prefix):
    team.channels = 400
    team.build("built")
    team.build("restored")


def test_two_writers_at_once(team, prefix):
    team.build_twice_at_once()
    team.build("restored")


@pytest.mark.parametrize("length", [0, 100])
def test_a_truncated_blob_is_a_miss_and_is_mended(team, seaweed, prefix, length):
    team.build("built")
    for path in seaweed.files.find(f"{prefix}/v1/files"):
        seaweed.files.pipe_file(path, seaweed.files.cat_file(path)[:length])
    team.build("built")
    team.build("restored")


def test_each_refusal_costs_one_warning(team, prefix, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    team.build("built", "refused an upload (HTTP 403)")
    team.use("s3://absent")
    team.build("built", "no such bucket")
    team.use(f"s3://{prefix}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"not-{SECRET}")
    assert SECRET not in str(team.build("built", "refused access (HTTP 403)"))
    with refusing_port() as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{port}")
        team.build("built", "can't be reached")


TLS_PROXY = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp; access_log off;
  server {
    listen 127.0.0.1:%d ssl; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
    location / { proxy_pass %s; proxy_set_header Host $http_host; }
  }
}
"""


def test_ssl_cert_file_names_the_certificates_to_trust(team, prefix, tmp_path, monkeypatch):
    [port], folder = free_ports(1), tmp_path / "nginx"
    folder.mkdir()
    (folder / "nginx.conf").write_text(TLS_PROXY % (port, os.environ["AWS_ENDPOINT_URL"]))
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=s3"
    command = [program("openssl"), *request.split(), "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{LOOPBACK}:{port}")
    with Server([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder, port):
        untrusted = team.build("built", "the remote cache").warnings
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / "certificate.pem"))
        team.build("built")
        team.build("restored")
    assert "its certificate isn't trusted; see SSL_CERT_FILE" in untrusted[0]


def test_stopped_mid_download(team, seaweed, prefix):
    """Last, as it ends the server."""
    team.channels = 256
    team.build("built")
    stops = team.stop_mid_transfer(ObjectStore, "read", seaweed.kill)
    team.build(None, "building without it")
    assert stops
