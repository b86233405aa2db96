"""For MkDocs: the README is the front page, and a link to a file of the repository becomes its path."""

import re
from pathlib import Path

from mkdocs.structure.files import File

README = Path(__file__).parents[1] / "README.md"


def on_files(files, config):
    text = re.sub(r"\]\((?!https?:|#)", "](../", README.read_text("utf-8")).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=text))


def on_page_markdown(markdown, page, **_):
    def path(link):
        label, target = link.groups()
        return f"`{target}`" if target.endswith(label.strip("`")) else f"{label} (`{target}`)"

    up = "../" * (1 + page.file.src_uri.count("/"))
    return re.sub(rf"\[([^][]+)\]\({re.escape(up)}([^)]+)\)", path, markdown)
