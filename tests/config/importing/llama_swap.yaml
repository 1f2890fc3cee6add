healthCheckTimeout: 1200
logLevel: debug
globalTTL: 600
apiKeys: ["${env.SWAP_KEY}"]
macros:
  server: |
    # the engine
    ${env.SWAP_ENGINE} --host 127.0.0.1
    --port ${PORT}
  warmth: 0.25
  serve: "${server} --model ${env.SWAP_MODELS}/${MODEL_ID}.gguf"
models:
  chat:
    name: Chat
    cmd: |
      ${serve} \
        # it's a comment
        --alias 'costs $5'
    ttl: 60
    aliases: [gpt-4o-mini]
    filters:
      stripParams: "top_k, model"
      setParams: {temperature: "${warmth}", stop: []}
      setParamsByID:
        "${MODEL_ID}:hot": {temperature: 1.5, chat_template_kwargs: {enable_thinking: false}}
  coder:
    cmd: ${serve}
    unlisted: true
    ttl: 0
  helper:
    cmd: ${serve}
  ranker:
    cmd: ${serve} --reranking
    metadata: {shelf: 3}
groups:
  always: {swap: false, exclusive: false, persistent: true, members: [helper]}
  search: {exclusive: false, members: [ranker]}
hooks:
  on_startup:
    preload: [helper, gpt-4o-mini]
peers:
  den:
    proxy: ${env.SWAP_PEER}
    apiKey: peer-key
    models: [big, chat]
    filters:
      setParams: {provider: {zdr: true}}
