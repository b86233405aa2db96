import pytest
import typer
from typer.testing import CliRunner

from grokstore.cli import exchange


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder and gives its output. Errors are raised."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command("import")(exchange.import_logs)
    app.command()(exchange.export)

    def run(line, *more):
        result = CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def save(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write
