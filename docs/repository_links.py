"""A Markdown extension for the manual's site.

The README is its front page, and a link to a file of the repository becomes that file's path.
"""

import re
from pathlib import Path

from markdown import Extension
from markdown.preprocessors import Preprocessor

ROOT = Path(__file__).parents[1]
FRONT_PAGE = "The site shows the README here."  # all that index.md says
OUTWARD_LINK = re.compile(r"\[([^][]+)\]\((?:\.\./)+([^)]+)\)")


def readme():
    """The README, with its links as they would be in docs/."""
    text = (ROOT / "README.md").read_text("utf-8")
    return re.sub(r"\]\((?!https?:|#)", "](../", text).replace("](../docs/", "](")


def as_path(link):
    label, target = link.groups()
    if not (ROOT / target.partition("#")[0]).exists():
        return link[0]
    return f"`{target}`" if target.endswith(label.strip("`")) else f"{label} (`{target}`)"


class Rewrite(Preprocessor):
    def run(self, lines):
        text = "\n".join(lines)
        if text.strip() == FRONT_PAGE:
            text = readme()
        return OUTWARD_LINK.sub(as_path, text).split("\n")


class RepositoryLinks(Extension):
    def extendMarkdown(self, md):
        md.preprocessors.register(Rewrite(md), "repository_links", 100)


def makeExtension(**options):
    return RepositoryLinks(**options)
