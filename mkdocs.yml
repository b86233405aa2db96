site_name: grokstore
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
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
  - Start: [own-question.md, walkthrough.md, glossary.md]
  - Train: [training.md, own-loop.md, study-files.md, data.md, extending.md, engines.md]
  - Analyse: [cube.md, statistics.md, sweeps.md, reports.md, figures.md]
  - Keep: [store.md, durability.md, import-export.md]
  - Results: [study.md, replication.md, field.md]
  - Reference: [api/store.md, api/train.md, api/stats.md, api/figures.md, environment.md, layout.md]
