# `make docs` builds the manual into build/site.
site_name: gradclip
site_description: Gradient clipping for PyTorch that is exact under any sharding
site_dir: build/site
use_directory_urls: false  # The pages then also open from a folder. Only search needs a server.
strict: true
exclude_docs: |
  _site/*.py
  __pycache__/
  !/repository/.*
watch: [README.md, python/gradclip]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The default fonts would come from the network.
  icon:
    logo: material/content-cut
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      toggle: {icon: material/weather-sunny, name: Switch to light mode}
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
    - toc.follow
extra_css: [_site/style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      # These anchors equal GitHub's, so one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks:
  - docs/_site/repository_pages.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false  # The source is parsed, and never imported.
            extensions: [docs/_site/docstrings.py]
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Overview: index.md
  - Getting started:
      - Installing: install.md
      - Tutorial: tutorial.md
  - How-to guides:
      - Use my trainer:
          - Attach to a trainer: frameworks.md
          - Transformers: frameworks/transformers.md
          - Lightning and Fabric: frameworks/lightning.md
          - Accelerate: frameworks/accelerate.md
          - DeepSpeed: frameworks/deepspeed.md
          - torchtitan: frameworks/torchtitan.md
          - Megatron-Core: frameworks/megatron.md
          - verl: frameworks/verl.md
          - Any optimizer: frameworks/optimizers.md
          - Recipes for other tools: frameworks/recipes.md
      - Use my own loop: training-loop.md
      - Use my parallel layout: parallel.md
      - My loss spiked: spikes.md
      - My loss is NaN: nan.md
      - Choose a rule and a limit: choosing-a-rule.md
      - Did my port change the gradients?: compare.md
      - Clip during the backward pass: in-backward.md
      - Troubleshooting: troubleshooting.md
      - Extend gradclip:
          - Write a rule or a layout: extending.md
          - Write an adapter: frameworks/adapters.md
  - Reference:
      - Python API:
          - All names: api/index.md
          - Functions: api/functions.md
          - Clipper: api/clipper.md
          - Reports and diagnosis: api/reports.md
          - Rules: api/rules.md
          - attach and callbacks: api/frameworks.md
          - Extension points: api/extending.md
      - The four functions: functions.md
      - The Clipper: clipper.md
      - Sequences of calls: sequences.md
      - Attached frameworks: attach.md
      - Rules: rules.md
      - Layouts: layouts.md
      - Tracing: tracing.md
      - report and compare: report.md
      - C++: cpp.md
      - Glossary: glossary.md
  - Explanation:
      - Exactness: exactness.md
      - Benchmarks: benchmarks.md
      - Sketches: sketches.md
      - CUDA: cuda.md
      - Other devices: portable.md
  - Project:
      - Architecture: repository/ARCHITECTURE.md
      - Contributing: repository/CONTRIBUTING.md
      - Changelog: repository/CHANGELOG.md
not_in_nav: |
  repository/
