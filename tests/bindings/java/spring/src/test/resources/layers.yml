rocketmq:
  name-server: 127.0.0.1:1
  our-own-topic: orders
  producer:
    group: shop
    send-message-timeout: 1234
    retry-times-when-send-failed: 7
    access-key:
    our-own-key: 1
  consumer:
    access-key: billing-user
    secret-key: ${vault.secret}
    message-model: BROADCASTING
vault:
  secret: hush
ullage:
  name-servers:
    - 127.0.0.1:2
    - 127.0.0.1:3
  client-ip: 127.0.0.1
  request-timeout-ms: 4s
  producer:
    sendRetries: 5
  consumer:
    request_timeout_ms: 5s
    concurrency: 2
    max-retries: 2
    queue-max-span: 100
  groups:
    billing:
      max-retries: 4
    billing-audit:
      max-retries: 9
