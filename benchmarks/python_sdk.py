"""The BabelQueue Python SDK's side of src/envelope.rs. Prints one sample."""

import json
import sys

from babelqueue import EnvelopeCodec
from sample import measured


def main(work: str, urn: str, data_json: str, repeats: str) -> None:
    data, count = json.loads(data_json), int(repeats)
    envelope = EnvelopeCodec.make(urn, data, queue="orders")

    with measured(count):
        for _ in range(count):
            if work == "whole":
                envelope = EnvelopeCodec.make(urn, data, queue="orders")
            received = EnvelopeCodec.decode(EnvelopeCodec.encode(envelope))
            if work == "whole" and not EnvelopeCodec.accepts(received):
                sys.exit("the envelope was not accepted")
    if received["data"] != data:
        sys.exit("the data changed")


if __name__ == "__main__":
    main(*sys.argv[1:])
