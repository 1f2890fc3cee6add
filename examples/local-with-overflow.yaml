# Your own model answers two requests at a time. The rest, and any that it fails, go to a provider.
#
#   export OPENAI_API_KEY=...
#   modelyard pull OWNER/REPO --name small
#   modelyard serve --config local-with-overflow.yaml
#
# Clients ask for the model `chat`, or for any of OpenAI's as `openai/NAME`.
providers:
  models:
    - name: own
      provider_model_id: small
      backend_refs: [{provider: local}]
      limits: {concurrency: 2}
    - name: openai/*
      provider_model_id: "*"
      backend_refs: [{provider: openai, api_key_env: OPENAI_API_KEY}]
      limits: {requests_per_minute: 500}

model_groups:
  chat: {models: [own], fallbacks: [openai/gpt-5-mini]}
