# Coding agents work on a local model. Claude takes over when it is stuck, fails or runs out of context.
#
#   modelyard pull OWNER/REPO --name coder       # one that calls tools, with a context of 64K or more
#   ANTHROPIC_API_KEY=... modelyard serve --config coding-agents.yaml
#
#   ANTHROPIC_BASE_URL=http://127.0.0.1:8080 ANTHROPIC_AUTH_TOKEN=any claude
#
# Codex and Gemini CLI ask for the model `agent`; docs/clients/agents.md has their settings.
models: {config_dir: ./kcpps, startup_model: coder}
providers:
  models:
    - {name: sonnet, catalog: anthropic/claude-sonnet-5, backend_refs: [{provider: anthropic, api_key_env: ANTHROPIC_API_KEY}]}
entrypoints: [{model_names: [agent, "claude-*"], recipe: default}] # whichever names Claude Code picks
routing:
  fallback: {enabled: true}
  signals: {stuck: [{name: stuck}]} # three failed or identical tool calls in a row
  decisions:
    - {name: escalate, rules: {type: stuck, name: stuck}, modelRefs: [{model: sonnet}, {model: coder}]}
    - {name: local_first, modelRefs: [{model: coder}, {model: sonnet}]}
