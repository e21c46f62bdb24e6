"""The BabelQueue SDK for Python on Redis: URL LAYOUT QUEUE ACTION [ARGUMENT...]."""

import json
import sys

from babelqueue import BabelQueue
from babelqueue.redis_transport import RedisTransport
from babelqueue.redrive import redrive as redrive_all

url, layout, queue, action, *arguments = sys.argv[1:]
transport = RedisTransport(url, laravel_compat=layout == "laravel")
app = BabelQueue(transport=transport, queue=queue, max_attempts=3, dead_letter=True)


def publish(urn, text):
    headers = {"tenant": "north"}
    return app.publish_with_headers(urn, json.loads(text), headers, trace_id="from-python")


def consume(urn, count, fails=""):
    seen = []

    def handle(_data, _meta, envelope):
        seen.append(json.loads(json.dumps(envelope)))
        if fails:
            raise ValueError(fails)

    app.register(urn, handle)
    app.consume(max_messages=int(count), timeout=10)
    return seen


def redrive(dead_letters):
    result = redrive_all(app.transport, dead_letters, max=1, timeout=1)
    return [[item.reason, item.to, item.redriven] for item in result.items]


actions = {it.__name__: it for it in (publish, consume, redrive)}
json.dump(actions[action](*arguments), sys.stdout)
