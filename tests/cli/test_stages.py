import subprocess
import sys


def test_help_imports_nothing_heavy():
    code = "import sys, wmaudit.cli.main; print(*sys.modules)"
    modules = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "typer" in modules
    assert not modules & {"torch", "numpy", "pandas", "pydantic", "gradio"}


def test_a_mistake_is_one_line_and_status_2(cli, tmp_path):
    result = cli("run", "quik", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "wmaudit: unknown recipe 'quik'; did you mean 'quick'?\n"


def test_doctor_names_what_is_missing_and_shows_no_secret(cli, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setenv("PATH", "")
    result = cli("doctor")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "missing Java ScienceWorld needs java on the PATH" in lines
    assert any(line.startswith("ok Hub token") for line in lines)
    assert "hf_secret" not in result.stdout + result.stderr
