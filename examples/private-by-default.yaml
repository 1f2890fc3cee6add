# A local model by default, a provider for hard questions, and never the provider for personal data.
#
#   modelyard pull OWNER/REPO --name local
#   ANTHROPIC_API_KEY=... modelyard serve --config private-by-default.yaml
#
# Clients ask for the model `auto`.
version: v0.3

models:
  config_dir: ./kcpps

providers:
  defaults:
    model: local
  models:
    - name: hosted
      catalog: anthropic/claude-sonnet-5
      backend_refs:
        - provider: anthropic
          api_key_env: ANTHROPIC_API_KEY

routing:
  signals:
    pii:
      # Reads the whole conversation, tool results included, on this machine.
      # Pictures, sound and PDFs, which it cannot read, count as personal.
      - name: personal_data
        pii_types_allowed: [ORGANIZATION, GPE] # companies and places
    keywords:
      - name: hard_question
        keywords: [prove, derive, architecture, race condition, think hard]

  decisions:
    - name: personal
      priority: 100
      rules: { type: pii, name: personal_data }
      private_only: true # if the local model fails, so does the request
      modelRefs:
        - model: local

    - name: hard
      priority: 50
      rules: { type: keyword, name: hard_question }
      modelRefs:
        - model: hosted
          use_reasoning: true
        - model: local
      fallback:
        enabled: true
