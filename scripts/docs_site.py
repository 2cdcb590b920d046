"""MkDocs hooks that let the manual link as it does in the repository.

The README becomes the home page, and the other `_OUTSIDE_PAGES` are rendered too. Any other file or folder
outside docs/ that a page links to becomes a listing under repository/. A link to something that does not
exist gets no page, and so fails the strict build.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")
_OUTSIDE_PAGES = {
    "index.md": ROOT / "README.md",
    "changelog.md": ROOT / "CHANGELOG.md",
    "internals/fetch.md": ROOT / "worker/queuety/worker/fetch/README.md",
    "internals/benchmarks.md": ROOT / "benchmarks/README.md",
    "internals/chaos.md": ROOT / "chaos/README.md",
    "repository/CONTRIBUTING.md": ROOT / "CONTRIBUTING.md",
}


def on_files(files: Files, config: MkDocsConfig) -> None:
    for uri, path in _OUTSIDE_PAGES.items():
        files.append(File.generated(config, uri, abs_src_path=str(path)))
    pages = [*DOCS.rglob("*.md"), *_OUTSIDE_PAGES.values()]
    linked = {(page.parent / link).resolve() for page in pages for link in _LINK.findall(page.read_text())}
    for path in sorted(linked):
        if path.exists() and _uri(path) not in files.src_uris:
            unlisted = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, _uri(path), content=_listing(path), inclusion=unlisted))


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    if page.file.abs_src_path is None:  # a listing
        return markdown
    folder, site_folder = Path(page.file.abs_src_path).parent, Path(page.file.src_uri).parent
    markdown = _LINK.sub(
        lambda link: os.path.relpath(_uri((folder / link[0]).resolve()), site_folder), markdown
    )
    # GitHub needs a pipe in a table's code escaped, and Python-Markdown would show the backslash.
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)


def _uri(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    for uri, page in _OUTSIDE_PAGES.items():
        if path == page:
            return uri
    # MkDocs and many hosts hide names that start with a dot.
    return "/".join(("repository", *(part.lstrip(".") for part in path.relative_to(ROOT).parts))) + ".md"


def _listing(path: Path) -> str:
    text = f"---\nsearch: {{exclude: true}}\n---\n# `{path.relative_to(ROOT)}`\n"
    for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
        if source := file.read_text():
            text += f"\n## `{file.relative_to(path)}`\n" if path.is_dir() else ""
            text += f"\n````{file.suffix.lstrip('.')}\n{source}\n````\n"
    return text
