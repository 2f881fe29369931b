site_name: fastgda
site_dir: build/site
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - How to:
      - models.md
      - production.md
      - labels.md
      - assessing.md
      - scaling.md
      - deploying.md
      - new-method.md
      - pygda.md
  - Reference:
      - api.md
      - data.md
      - gpu.md
      - mixture.md
  - How it works:
      - judge.md
      - auto.md
      - graphcta.md
      - gmmda.md
      - architecture.md
  - Figures:
      - accuracy.md
      - performance.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels]
          options:
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            docstring_options: { warn_unknown_params: true, warn_missing_types: false }
