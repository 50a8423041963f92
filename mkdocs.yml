site_name: webhookd
site_dir: build/docs
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/installing.md
      - guides/writing-policies.md
      - guides/policy-files.md
      - guides/cel.md
      - guides/signatures.md
      - guides/extensions.md
      - guides/migrating.md
      - guides/checking.md
      - guides/audit.md
      - guides/policy-sets.md
      - guides/gates.md
      - guides/mutations.md
      - guides/operations.md
      - guides/certificates.md
      - guides/off-cluster.md
  - Reference:
      - Commands: reference/commands.md
      - Chart values: reference/values.md
      - Metrics and alerts: reference/metrics.md
      - Library: reference/library.md
      - CEL functions: reference/cel.md
      - reference/policies.md
      - reference/gates.md
      - reference/formats.md
      - reference/security.md
      - reference/lifecycle.md
      - reference/performance.md
  - architecture.md
