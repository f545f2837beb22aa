site_name: Outlast
site_dir: build/manual
strict: true

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            # Docstrings name the options that a function takes as **keywords, which its signature does not.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            extensions: [unpack_typeddict]
            inherited_members: true
            filters: ["!^_", "!^(model_config|model_post_init|from_stored|parse)$"]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - How-to guides:
      - how-to/run-from-python.md
      - how-to/write-tools.md
      - how-to/require-approval.md
      - how-to/check-the-work.md
      - how-to/add-hooks.md
      - how-to/explain-a-run.md
      - how-to/evaluate-a-change.md
      - how-to/stream-a-chat-to-a-browser.md
      - how-to/serve-many-tenants.md
      - how-to/use-other-frameworks.md
      - how-to/review-and-undo.md
      - how-to/set-budgets.md
      - how-to/continue-a-conversation.md
      - how-to/use-sub-agents.md
      - how-to/use-mcp-servers.md
      - how-to/configure-models.md
      - how-to/test-an-agent.md
      - how-to/get-notified.md
      - how-to/export-telemetry.md
      - how-to/use-your-own-temporal.md
      - how-to/deploy.md
  - Concepts:
      - concepts/runs-and-turns.md
      - concepts/durability.md
      - concepts/policy-and-taint.md
      - concepts/context.md
      - concepts/the-record.md
  - Reference:
      - reference/api.md
      - reference/cli.md
      - reference/agent-files.md
      - reference/temporal.md
      - reference/console.md
      - reference/models.md
      - reference/policy-rules.md
      - reference/built-in-tools.md
      - reference/shell.md
      - reference/workspace-protection.md
      - reference/guards.md
      - reference/settings.md
      - reference/store.md
      - reference/telemetry.md
      - reference/limits.md
      - reference/performance.md
  - glossary.md
