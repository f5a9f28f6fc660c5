"""An MkDocs hook that shows files from outside docs/ on the site.

The pages link to source files by relative paths, so that they work as plain Markdown. This hook
gives each linked file a page under repository/, and points the links there. README.md becomes the
front page. A link to a missing file is left as it is, so MkDocs reports it.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
# Code is matched first, so that text such as `table[key](argument)` is not taken for a link.
CODE_OR_LINK = re.compile(r"(`{3,}).*?\1|`[^`\n]*`|\]\((?P<path>[^)#:\s]+)(?=[)#])", re.DOTALL)
NOT_SEARCHED = "---\nsearch:\n  exclude: true\n---\n"

_sources: dict[str, Path] = {}  # The file or folder behind each page, by the page's address.


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds a page for the README, and for every file that the pages lead to."""
    _sources.clear()
    waiting = [README, *(DOCS / file.src_uri for file in files.documentation_pages())]
    while waiting:
        source = waiting.pop()
        address = _address_of(source)
        if address in _sources:
            continue
        _sources[address] = source
        markdown = _markdown_of(source)
        if not source.is_relative_to(DOCS):
            files.append(File.generated(config, address, content=markdown))
        for match in CODE_OR_LINK.finditer(markdown):
            target = _target_of(match, source)
            if target is not None and not target.is_relative_to(DOCS):
                waiting.append(target)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Points a page's relative links at the pages that show their targets."""
    address = Path(page.file.src_uri)

    def redirect(match: re.Match[str]) -> str:
        target = _target_of(match, _sources[page.file.src_uri])
        if target is None:
            return match[0]
        return f"]({os.path.relpath(_address_of(target), address.parent)}"

    return CODE_OR_LINK.sub(redirect, markdown)


def _target_of(match: re.Match[str], source: Path) -> Path | None:
    """Returns the file or folder that a link names, or None for code and for a broken link."""
    if match["path"] is None:
        return None
    target = (source.parent / match["path"]).resolve()
    if target.exists() and target.is_relative_to(ROOT):
        return target
    return None


def _address_of(source: Path) -> str:
    if source in (README, DOCS):
        return "index.md"
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    return f"repository/{source.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def _markdown_of(source: Path) -> str:
    if source.suffix == ".md":
        return source.read_text(encoding="utf-8")
    start = f"{NOT_SEARCHED}# `{source.relative_to(ROOT)}`\n\n"
    if source.is_dir():
        names = sorted(path.name for path in source.iterdir() if path.is_file())
        return start + "".join(f"- [`{name}`]({source.name}/{name})\n" for name in names)
    language = source.suffix.removeprefix(".") or "text"
    return f"{start}``````{language}\n{source.read_text(encoding='utf-8')}``````\n"
