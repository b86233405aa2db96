site_name: grokstore
theme:
  font: false
  features: [navigation.sections, content.code.copy]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
markdown_extensions: [repository_links, tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            separate_signature: true
            show_source: false
nav:
  - Home: index.md
  - Start: [own-question.md, when-decay.md, walkthrough.md, glossary.md]
  - Train: [training.md, own-loop.md, study-files.md, branches.md, data.md, extending.md, engines.md]
  - Analyse: [cube.md, statistics.md, sweeps.md, inside.md, measure.md, reports.md, figures.md]
  - Keep: [store.md, durability.md, import-export.md]
  - Results: [study.md, replication.md, field.md]
  - Reference: [api/store.md, api/train.md, api/stats.md, api/figures.md, environment.md, layout.md]
