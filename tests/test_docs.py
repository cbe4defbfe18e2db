"""Runs each page's examples in an empty folder, and checks that every link and every mention of a page leads somewhere.

A page's `python` blocks are one program, and its `sh` blocks another. A plain client of any SDK, such as
`openai.OpenAI()`, reaches a model on loopback, which answers "You said: ...".
"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from lib import reference

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
RUN_EACH = """
import os, runpy, sys
for program in sys.argv[1:]:
    os.chdir(os.path.dirname(program))
    runpy.run_path(program, run_name="__main__")
"""


@pytest.fixture
def run(tmp_path):
    from lib.providers import Providers

    def run(*command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | model.environment | {"PATH": path}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    with Providers() as model:
        yield run


def name(page):
    return page.relative_to(ROOT).as_posix()


def program(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL))


def pages_by_library():
    """Pages that import the same libraries share a process, since importing takes longer than the examples do."""
    groups = defaultdict(list)
    for page in PAGES:
        if text := program(page, "python"):
            imported = set(re.findall(r"^(?:from|import) (\w+)", text, re.MULTILINE))
            libraries = imported - sys.stdlib_module_names - {"convlog", "convlog_projections", "msgspec", "openai"}
            groups["+".join(sorted(libraries)) or "convlog"].append(page)
    return [pytest.param(pages, id=libraries) for libraries, pages in groups.items()]


@pytest.mark.parametrize("pages", pages_by_library())
def test_the_python_examples_run(pages, run, tmp_path):
    files = [tmp_path / name(page) / "example.py" for page in pages]
    for page, file in zip(pages, files, strict=True):
        file.parent.mkdir(parents=True)
        file.write_text(program(page, "python"), "utf-8")
    run(sys.executable, "-W", "error::UserWarning", "-c", RUN_EACH, *files)


def on_loopback(script):
    """Send to the test's model, and start a server on a free port, wait until it is ready, and stop it at the end."""
    script = script.replace("https://api.openai.com/v1", "$OPENAI_BASE_URL")
    start = r'exec 3< <(exec \1 --port 0); trap "kill $!" EXIT; read -r address <&3'
    script = re.sub(r"^(convlog (?:serve|proxy).*?) &.*", start, script, flags=re.MULTILINE)
    script = re.sub(r"http://127\.0\.0\.1:870[01]", "$address", script)
    assert not re.search("https?://", script), "this example would reach beyond the test's own servers"
    return script


@pytest.mark.parametrize("page", [page for page in PAGES if program(page, "sh")], ids=name)
def test_the_shell_examples_run(page, run, tmp_path):
    (tmp_path / "example").write_text(on_loopback(program(page, "sh")), "utf-8")
    run("bash", "-euo", "pipefail", "example")


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    broken = [
        f"{name(page)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_every_page_that_the_code_names_exists():
    folders = ("convlog", "docs", "examples", "projections", "scripts", "tests")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    named = {path for file in files for path in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named and [path for path in named if not (ROOT / path).exists()] == []


def test_the_index_lists_every_page():
    listed = {target for target, _ in links(DOCS / "README.md")}
    assert [name(page) for page in DOCS.rglob("*.md") if page.resolve() not in listed] == ["docs/README.md"]


def test_the_reference_is_what_the_code_says_and_describes_everything():
    written = reference.PAGE.read_text("utf-8")
    assert written == reference.page(), "run scripts/lib/reference.py"
    assert re.findall(r"^\| `(.*)` \|  \|$", written, re.MULTILINE) == []
