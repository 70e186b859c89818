"""Credentials reach the server, and nothing else."""

import base64
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.reading import read_table
from prefect_hpo.study.sources import SqlSource, describe, has_inline_secret

PASSWORD = "hunter2/@?"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        allowed = self.headers["Authorization"] == login or self.path.endswith("?token=hunter2")
        # Like some real servers, this one quotes the request in its refusal.
        self.send_response(200 if allowed else 403, f"For {self.path}")
        if "short" in self.path:
            self.send_header("Content-Length", "99")
        self.end_headers()
        self.wfile.write(b"x;y\n1,5;a\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def refusal(source, **keywords):
    with pytest.raises(InputError) as caught:
        read_table(source, **keywords)
    assert caught.value.__cause__ is None
    assert caught.value.__context__ is None
    assert "hunter" not in repr(caught.value)
    return str(caught.value)


def test_placeholders_come_from_the_environment_or_the_caller(host, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("PASSWORD", PASSWORD)
    monkeypatch.setenv("ADDRESS", f"http://{host}/t?token=hunter2")
    secrets = {"shop-password": PASSWORD, "token": "hunter2"}
    for source in [
        f"http://ann:${{PASSWORD}}@{host}/t",
        f"http://ann:${{secret:shop-password}}@{host}/t",
        f"http://{host}/t?token=${{secret:token}}",
        "${ADDRESS}",
    ]:
        assert read_table(source, secret=secrets.__getitem__)["x"].tolist() == [1.5]
    assert "hunter" not in caplog.text


@pytest.mark.parametrize(
    "template", ["ann:hunter3@HOST/t", "HOST/t?token=hunter3", "HOST/${KEY}/t", "HOST/t?hunter3"]
)
def test_a_refused_download_gives_the_status_only(host, monkeypatch, template):
    monkeypatch.setenv("KEY", "hunter3")
    assert "403" in refusal("http://" + template.replace("HOST", host))


def test_a_download_that_is_cut_short_is_refused(host):
    assert "89 bytes early" in refusal(f"http://{host}/short?token=hunter2")


def test_other_failures_hide_credentials(monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "hunter2")
    assert "nosuch" in refusal("nosuch://ann:hunter2@bucket/t.csv")
    assert "${KEY}" in refusal("${KEY}/t.csv", folder=str(tmp_path))
    for connection in ["nosuch://ann:hunter2@db/shop", "sqlite:///${KEY}.db", "Pwd=hunter2"]:
        source = SqlSource(query="select 1", connection=connection)
        assert "failed" in refusal(source, folder=str(tmp_path))
        assert "hunter" not in f"{source} {source!r}"


def test_a_missing_value_is_named(monkeypatch):
    def broken(_):
        raise ValueError("hunter2")

    monkeypatch.delenv("GONE", raising=False)
    assert "environment variable GONE" in refusal("${GONE}")
    assert "not available" in refusal("${secret:shop}")
    assert "secret 'shop'" in refusal("${secret:shop}", secret=broken)


@pytest.mark.parametrize(
    ("source", "description", "is_inline"),
    [
        ("data/part-?.csv", "data/part-?.csv", False),
        ("https://h/t.csv?raw=true", "https://h/t.csv", False),
        ("https://h/t.csv?sig=hunter2", "https://h/t.csv", True),
        ("https://h/t.csv?sig=${SIG}", "https://h/t.csv", False),
        ("https://h:8/t?to=a@b&sig=hunter2", "https://...", True),
        ("https://hunter2@h/t.csv", "https://h/t.csv", True),
        ("https://ann:hun/t@er2@h/t.csv", "https://h/t.csv", True),
        ("https://ann:${secret:p}@h/t.csv", "https://h/t.csv", False),
        ("https://h:8080/@ann/t.csv", "https://h:8080/@ann/t.csv", False),
        ("s3://bucket/day=1/*.parquet", "s3://bucket/day=1/*.parquet", False),
        ("${secret:url}", "${secret:url}", False),
    ],
)
def test_describing_an_address(source, description, is_inline):
    assert (describe(source), has_inline_secret(source)) == (description, is_inline)


@pytest.mark.parametrize(
    ("connection", "is_inline"),
    [
        ("postgresql://ann@db/shop?sslmode=require", False),
        ("postgresql://ann:${PASSWORD}@db/shop", False),
        ("postgresql://ann:hunter2@db/shop", True),
        ("postgresql://ann:12/hunter2@db/shop", True),
        ("postgresql://db/shop?password=hunter2", True),
    ],
)
def test_describing_a_query(connection, is_inline):
    source = SqlSource(query="select 1", connection=connection)
    assert describe(source) == "SQL query on postgresql://db/shop"
    assert has_inline_secret(source) == is_inline
