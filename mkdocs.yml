site_name: sbi_abm
site_description: Calibrate agent-based market models to real returns.
strict: true
use_directory_urls: false # so that site/index.html opens from disk
exclude_docs: |
  *.py
  __pycache__
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Tutorial: index.md
  - Installing: install.md
  - Fitting:
      - Reading data: data.md
      - Reading a result: results.md
      - Real data: real-data.md
      - Forecasts, hidden series, effects: forecasts.md
      - Many assets, rolling windows: many.md
      - Figures and reports: figures.md
      - The command line: commands.md
  - Models:
      - Built-in models: models.md
      - Your own models: own-models.md
      - Several series and inputs: several-series.md
      - Moments: moments.md
  - Methods:
      - Choosing a method: methods.md
      - Sharper posteriors: sharper.md
      - Ranking and checking: checks.md
      - Banks and clusters: banks.md
  - Reference:
      - reference/index.md
      - reference/data.md
      - reference/models.md
      - reference/simulating.md
      - reference/fitting.md
      - reference/results.md
      - reference/studies.md
      - reference/figures.md
  - About:
      - Benchmarks: benchmarks.md
      - File formats: formats.md
      - Architecture: architecture.md

theme:
  name: material
  font: false # no requests to other hosts
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/examples.py]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false }
            # Private names, and the methods that only the package itself calls.
            filters:
              - "!^_"
              - "!^(arrays|check_arguments|description|failure|forecaster|input_values|is_built_in|paths_job)$"
              - "!^(from_record|log_density|request|required_draws|simulator|to_record|ARGUMENTS)$"
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
