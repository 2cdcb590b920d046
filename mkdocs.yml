# `make docs` builds this into build/docs/. To read and search it, run `.venv/bin/mkdocs serve`.
site_name: Queuety
site_dir: build/docs
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # or each page would fetch fonts from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

hooks: [scripts/docs_site.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [worker]
          options:
            allow_inspection: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_options: {warn_missing_types: false}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: index.md
  - quickstart.md
  - how-to/django.md
  - how-to/from-celery.md
  - Writing jobs:
      - how-to/jobs.md
      - how-to/transactions.md
      - how-to/results.md
      - how-to/ordering.md
      - how-to/batches.md
      - how-to/long-jobs.md
      - how-to/durable-jobs.md
      - how-to/middleware.md
      - how-to/workflows.md
      - how-to/schedules.md
      - how-to/limits.md
      - how-to/encryption.md
      - how-to/webhooks.md
      - how-to/testing.md
      - how-to/frameworks.md
      - how-to/porting-tasks.md
  - Running workers:
      - how-to/queues.md
      - how-to/concurrency.md
      - how-to/dashboard.md
      - how-to/kubernetes.md
      - how-to/releases.md
      - how-to/deployment.md
      - how-to/database-administration.md
      - how-to/wordpress.md
      - how-to/troubleshooting.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/health.md
      - reference/settings.md
      - reference/payloads.md
      - reference/workers.md
      - reference/admission.md
      - reference/guarantees.md
      - reference/database.md
      - reference/servers.md
      - performance.md
      - reference/chaos.md
  - Kubernetes reference:
      - reference/pool.md
      - reference/scaling.md
      - reference/monitoring.md
      - reference/failure-modes.md
      - reference/security.md
  - changelog.md
  - Internals:
      - architecture.md
      - internals/fetch.md
      - internals/benchmarks.md
      - internals/chaos.md
      - repository/CONTRIBUTING.md
