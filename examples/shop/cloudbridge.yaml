cloud:
  provider: SQLITE
  config:
    import: ["file:secrets?prefix=db."]
  postgres:
    url: ${DATABASE_URL}
    password: ${db.password}
  outbox: { provider: POSTGRES }
  queues:
    charges: { ordered: true, concurrency: 8 }
    receipts: { maxMessagesPerPoll: 10 }
shop:
  address: ${ADDRESS:127.0.0.1:8080}
  receipts: file://./.cloudbridge/receipts/
