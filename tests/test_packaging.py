import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_a_wheel_and_a_git_url_both_run_the_demo_outside_the_checkout(tmp_path):
    """One new environment serves both, since installing the dependencies is most of the time."""
    source, programs = tmp_path / "source", tmp_path / "venv" / "bin"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip(*arguments):
        run(sys.executable, "-m", "pip", "--python", programs / "python", "--disable-pip-version-check", *arguments)

    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".venv*", ".git", ".*_cache", ".hypothesis", "__pycache__")
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run("git", "-C", source, *identity, *words)
    venv.create(programs.parent, symlinks=True)
    pip("wheel", "--no-deps", source)

    for package in (next(tmp_path.glob("convlog-*.whl")), f"git+{source.as_uri()}"):
        pip("install", "--no-compile", "-c", ROOT / "constraints.txt", package)
        assert "the event was changed" in run(programs / "convlog", "demo")
        assert list(programs.parent.rglob("convlog/stores/postgres/migrations/*.sql"))
        pip("uninstall", "-y", "convlog")
