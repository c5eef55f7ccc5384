import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_root(tmp_path_factory):
    """``real_root("fair")`` is a writable copy of that folder of real graphs."""
    scratch = tmp_path_factory.mktemp("real")

    def copy(folder):
        home = os.environ.get("PYG_FAIRHET_DATA")
        if not home or not Path(home, folder).is_dir():
            stop = pytest.fail if home and os.environ.get("CI") else pytest.skip
            stop(f"set PYG_FAIRHET_DATA to a folder of real graphs that holds {folder}/")
        target = scratch / folder
        if not target.exists():
            shutil.copytree(Path(home, folder), target, copy_function=shutil.copyfile)
            for path in (target, *target.rglob("*/")):
                path.chmod(0o755)
        return target

    return copy


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def server():
    """A loopback server of ``server.files``. Paths in ``server.cut`` stop half way."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            if self.path not in httpd.files:
                self.send_error(404)
                return
            body = httpd.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if self.path in httpd.cut else body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.cut, httpd.requests = {}, set(), []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """Fail any test that looks up another host, as a dataset that lacks a raw file would."""
    lookup = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"the test tried to reach {host}")
        return lookup(host, *args, **kwargs)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A SQLite file to copy, since MLflow takes seconds to make one."""
    from pyg_fairhet.tracking import Store

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    Store("Default", path)
    return path


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def port():
    """A loopback port that nothing listens on."""
    return _free_port()


@pytest.fixture(scope="session")
def torchrun():
    """Runs two processes on loopback."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))

    def run(*arguments):
        options = f"--nproc-per-node=2 --master-addr=127.0.0.1 --master-port={_free_port()}"
        return subprocess.run(
            [sys.executable, "-m", "torch.distributed.run", *options.split(), *arguments],
            env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


@pytest.fixture(scope="module")
def _short_search():
    """``autofit`` tries one small network."""
    from pyg_fairhet.training.auto import search

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "CANDIDATES", (search.Candidate("deep", 1, 8, epochs=30),))
        yield
