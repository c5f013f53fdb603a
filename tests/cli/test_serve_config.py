"""The server's settings from flags, environment variables and a file."""

from unittest.mock import Mock

import pytest

from kithrec.server import server

TOKEN = "a token of enough characters"


@pytest.fixture
def serve(run_cli, tmp_path, monkeypatch):
    """Runs `serve` with a config file, and returns its `Settings` or its error message."""
    monkeypatch.setattr(server, "serve", start := Mock())
    monkeypatch.setenv("KITHREC_TOKEN", TOKEN)
    monkeypatch.setenv("KITHREC_SERVE_CONFIG", str(path := tmp_path / "serve.toml"))

    def run_serve(content, *flags):
        path.write_text(content, encoding="utf-8-sig")
        status, _, messages = run_cli("serve", "model.kith", *flags)
        return messages if status else start.call_args.args[0]

    return run_serve


def test_flag_overrides_variable_which_overrides_file(serve, monkeypatch):
    content = 'port = 1\nfold-every = 2.5\nallow-host = "a.example"\npeople-search = false'
    settings = serve(content)
    assert (settings.port, settings.fold_every, settings.people_search) == (1, 2.5, False)
    assert (settings.allowed_hosts, settings.token) == (("a.example",), TOKEN)
    monkeypatch.setenv("KITHREC_SERVE_PORT", "2")
    monkeypatch.setenv("KITHREC_SERVE_ALLOW_HOST", "b.example c.example")
    settings = serve(content)
    assert (settings.port, settings.allowed_hosts) == (2, ("b.example", "c.example"))
    assert serve(content, "--port", 3).port == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("fold_every = 1", "Did you mean 'fold-every'"),
        ("port = true", "--port"),
        ("port = [1, 2]", "single value"),
        ("[store]\npath = 'a'", "single value"),
        ("port 1", "not valid TOML"),
        ("model = 'module:Class'", "unknown key"),
    ],
)
def test_invalid_file_is_rejected(serve, content, message):
    assert message in serve(content)


def test_help_does_not_show_a_configured_password(run_cli, tmp_path):
    (tmp_path / "serve.toml").write_text("store = 'host=db password=secret'")
    status, output, _ = run_cli("serve", "--config", tmp_path / "serve.toml", "--help")
    assert (status, "--config" in output, "secret" in output) == (0, True, False)
