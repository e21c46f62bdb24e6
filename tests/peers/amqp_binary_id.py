"""Publishes a message whose correlation id is not UTF-8: URL QUEUE."""

import sys

import pika

url, queue = sys.argv[1:]
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.basic_publish("", queue, b"odd", pika.BasicProperties(correlation_id=b"\xff\xfe"))
