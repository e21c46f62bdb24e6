cloud:
  provider: AWS
  config:
    import: ["aws-secretsmanager:${DB_SECRET:shop/db}?prefix=db."] # {"password": "…"}
shop:
  receipts: s3://${RECEIPTS_BUCKET}/receipts/
