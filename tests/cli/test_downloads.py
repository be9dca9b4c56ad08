"""What a command says while it fetches a model."""

import os
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import click
import pytest

from support.models import BASE
from support.processes import thinkrelay
from thinkrelay.cli import main, models


def test_a_model_that_is_already_here_draws_no_progress_bars():
    models.locate(BASE)
    result = thinkrelay("explain", "--model", BASE, "Hello", env=os.environ | {"TQDM_POSITION": "-1"})
    assert (result.returncode, result.stderr) == (0, "")


def test_a_download_that_takes_a_while_shows_its_progress(monkeypatch):
    # In a process of its own: loading a model turns the Hub's bars off for good.
    download = """
        import time
        from thinkrelay.cli import progress
        progress._QUIET_SECONDS = 0.05
        with progress.LateProgress(total=2, mininterval=0) as bar:
            time.sleep(0.1)
            bar.update()
    """
    monkeypatch.delenv("HF_HUB_DISABLE_PROGRESS_BARS", raising=False)
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(download)], capture_output=True, text=True)
    assert "1/2" in result.stderr


@pytest.mark.parametrize("status", [401, 403, 404])
def test_the_hubs_refusal_gets_one_line_with_the_remedy(status, tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        result = thinkrelay("check", "someone/gated", env=os.environ | variables)
        hub.shutdown()
    assert result.returncode == 1 and result.stderr.count("\n") == 1, result.stderr
    assert f"it answered {status}." in result.stderr and "HF_TOKEN" in result.stderr


def test_a_revision_is_what_the_hub_is_asked_for_and_a_folder_has_none(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **given: asked.append(given) or tmp_path
    )
    assert models.locate("someone/model", "v2") == tmp_path and asked[0]["revision"] == "v2"
    with pytest.raises(click.UsageError, match="is a folder"):
        models.locate(str(tmp_path), "v2")
    for name in ("router", "prefill", "decode", "worker", "serve", "demo", "check", "explain"):
        assert [flag.name for flag in main.thinkrelay.get_command(None, name).params].count("revision") == 1
