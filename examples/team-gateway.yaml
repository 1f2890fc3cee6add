# A team's gateway: its own vLLM replicas for most work, and providers for code and as a fallback.
#
#   export ADMIN_KEY=$(openssl rand -hex 24) ANTHROPIC_API_KEY=... OPENAI_API_KEY=...
#   modelyard keys new ana --model auto --rpm 60 --budget 50     # one for each person
#   modelyard keys new hr --model auto --private-only            # never reaches a provider
#   modelyard serve --config team-gateway.yaml
#
# Clients ask for the model `auto`. `modelyard usage` shows who spent what.
listeners:
  - name: main
    address: 0.0.0.0
    port: 8080
    # tls: {cert_file: gateway.crt, key_file: gateway.key}       # unless a proxy in front has TLS

auth:
  admin_keys: ["${ADMIN_KEY}"] # for the dashboard and /metrics

providers:
  defaults:
    model: ours
  models:
    - name: ours
      provider_model_id: Qwen/Qwen3-32B
      private: true
      backend_refs:
        - { provider: vllm, endpoint: "10.0.0.11:8000" }
        - { provider: vllm, endpoint: "10.0.0.12:8000" }
      reliability:
        lb_policy: prefix_affinity # a conversation stays by its prompt cache
        retry_count: 1
        retry_on: 5xx
        consecutive_5xx: 5
        health_check_path: /health

    - name: claude
      catalog: anthropic/claude-sonnet-5
      backend_refs:
        - { provider: anthropic, api_key_env: ANTHROPIC_API_KEY }

    - name: gpt
      catalog: openai/gpt-5.5
      api_format: responses
      backend_refs:
        - { provider: openai, api_key_env: OPENAI_API_KEY }

routing:
  modelCards:
    - name: ours
      context_window_size: 32768 # longer requests go to the next model
      capabilities: [text, tools, reasoning] # and so do images

  signals:
    domains:
      - name: code
        mmlu_categories: [computer science]

  decisions:
    - name: coding
      priority: 10
      rules: { type: domain, name: code }
      modelRefs:
        - { model: claude, use_reasoning: true }
        - { model: gpt, use_reasoning: true }
        - { model: ours }

    - name: everything_else
      modelRefs: [{ model: ours }, { model: gpt }]

global:
  router:
    fallback:
      enabled: true
      retryable_status_codes: [429, 502, 503, 504]
  services:
    ratelimit:
      providers:
        - type: local-limiter
          rules:
            - { name: each key, tokens_per_unit: 5000000, unit: day }

logging:
  format: json
