rocketmq:
  name-server: 127.0.0.1:9876
  producer:
    group: shop
    send-message-timeout: 10000

shop:
  instance: before

server:
  address: 127.0.0.1

spring:
  datasource:
    url: jdbc:sqlite:${shop.database:shop.db}?journal_mode=WAL&synchronous=NORMAL&busy_timeout=30000
  sql:
    init:
      mode: always
