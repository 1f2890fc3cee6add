# Coding agents work on a local model. Claude takes what is too long for it, and steps in if it fails.
#
#   modelyard pull OWNER/REPO --name coder       # one that calls tools, with a context of 64K or more
#   ANTHROPIC_API_KEY=... modelyard serve --config coding-agents.yaml
#
#   ANTHROPIC_BASE_URL=http://127.0.0.1:8080 ANTHROPIC_AUTH_TOKEN=any claude
#
# Codex asks for the model `agent`; docs/clients.md has its settings.
models:
  config_dir: ./kcpps
  startup_model: coder

providers:
  models:
    - name: sonnet
      catalog: anthropic/claude-sonnet-5
      backend_refs:
        - provider: anthropic
          api_key_env: ANTHROPIC_API_KEY
      reliability:
        retry_count: 2
        retry_on: connect-failure,retriable-status-codes
        retriable_status_codes: [429, 529]
        retry_after_max: 10s

entrypoints:
  - model_names: [agent, "claude-*"] # whichever names Claude Code picks
    recipe: coding

recipes:
  - name: coding
    routing:
      decisions:
        - name: local_first
          modelRefs: # a model whose context is too small is passed over
            - model: coder
            - model: sonnet
          fallback:
            enabled: true
