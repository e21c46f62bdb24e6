"""The BabelQueue SDK for Python on RabbitMQ: URL QUEUE ACTION [ARGUMENT...]."""

import json
import sys
import time

from babelqueue import BabelQueue
from babelqueue.redrive import redrive as redrive_all

url, queue, action, *arguments = sys.argv[1:]
app = BabelQueue(url, queue=queue, max_attempts=3, dead_letter=True)


def publish(urn, text):
    return app.publish(urn, json.loads(text), trace_id="from-python")


def consume(urn, runs, fails=""):
    seen = []

    def handle(_data, _meta, envelope):
        seen.append(json.loads(json.dumps(envelope)))
        if fails:
            raise ValueError(fails)

    app.register(urn, handle)
    deadline = time.monotonic() + 30
    while len(seen) < int(runs) and time.monotonic() < deadline:
        app.consume(max_messages=1, timeout=0.05)
    return seen


def redrive(dead_letters):
    result = redrive_all(app.transport, dead_letters, max=1, timeout=1)
    return [[item.reason, item.to, item.redriven] for item in result.items]


actions = {it.__name__: it for it in (publish, consume, redrive)}
json.dump(actions[action](*arguments), sys.stdout)
# The SDK does not wait for confirms, so only a clean close shows that the server has read it all.
app.transport.close()
