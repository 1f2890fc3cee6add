# A LiteLLM file whose backends are all one mock. Each deployment has its own key, by which the mock knows it.
model_list:
  - model_name: chat
    litellm_params: {model: openai/east-model, api_base: "MOCK/v1", api_key: os.environ/EAST_KEY, weight: 3}
  - model_name: chat
    litellm_params: {model: azure/west-model, api_base: "MOCK/", api_key: west, api_version: "2024-10-21", weight: 1}
  - model_name: claude
    litellm_params: {model: anthropic/claude-sonnet-4-5, api_base: "MOCK", api_key: claude}
  - model_name: spare
    litellm_params: {model: hosted_vllm/org/spare-model, api_base: "MOCK/v1", api_key: spare}
  - model_name: last
    litellm_params: {model: openai/last-model, api_base: "MOCK", api_key: last}
  - model_name: ordered
    litellm_params: {model: openai/second-model, api_base: "MOCK/v1", api_key: second, order: 2}
  - model_name: ordered
    litellm_params: {model: openai/first-model, api_base: "MOCK/v1", api_key: first, order: 1}
  - model_name: any/*
    litellm_params: {model: openai/*, api_base: "MOCK/wild/v1", api_key: wild}
  - model_name: embed
    litellm_params: {model: openai/embed-model, api_base: "MOCK/v1", api_key: embed}
  - model_name: embed-spare
    litellm_params: {model: openai/embed-model, api_base: "MOCK/other/v1", api_key: embed-spare}
router_settings:
  num_retries: 0
  disable_cooldowns: true
  model_group_alias: {sonnet: claude}
  fallbacks:
    - claude: [spare, any/rescue]
    - spare: [last]
    - any/frail: [spare]
    - embed: [embed-spare]
general_settings:
  master_key: os.environ/MASTER_KEY
