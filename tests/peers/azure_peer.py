"""The other side of Azure's interop tests: ACTION CONNECTION_STRING NAME [ARGUMENT...]."""

import json
import sys
import uuid
from datetime import UTC, datetime, timedelta

from azure.core.credentials import AzureNamedKeyCredential
from azure.data.tables import TableClient, generate_table_sas
from azure.servicebus import ServiceBusClient, ServiceBusMessage, ServiceBusSubQueue
from azure.servicebus.amqp import AmqpAnnotatedMessage
from azure.storage.blob import BlobClient, ContainerClient, generate_container_sas

action, connection, name, *arguments = sys.argv[1:]


def send():
    typed = {
        "text": "é",
        "integer": -7,
        "float": 1.5,
        "flag": True,
        "bytes": bytearray(b"\xff\x00"),
        "uuid": uuid.UUID(int=1),
        "time": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
    }
    messages = [
        ServiceBusMessage("plain", subject="s", correlation_id="c", session_id="ignored"),
        AmqpAnnotatedMessage(value_body="a string", application_properties=typed),
        AmqpAnnotatedMessage(value_body={"order": [1, None]}),
        AmqpAnnotatedMessage(sequence_body=[[1, "a"], [2]]),
        AmqpAnnotatedMessage(data_body=[b"two ", b"sections"]),
    ]
    with ServiceBusClient.from_connection_string(connection).get_queue_sender(name) as sender:
        for message in messages:
            sender.send_messages(message)


def send_cases(body, cases):
    """Sends `body` with each set of properties, and with its place in the property `case`."""
    with ServiceBusClient.from_connection_string(connection).get_queue_sender(name) as sender:
        for place, properties in enumerate(json.loads(cases)):
            properties["case"] = place
            sender.send_messages(ServiceBusMessage(body, application_properties=properties))


def text(value):
    return value.decode() if isinstance(value, bytes) else value


def receive(count, place=""):
    """`place` is a session's id, or `dead` for the dead letters."""
    where = {"session_id": place or None}
    if place == "dead":
        where = {"sub_queue": ServiceBusSubQueue.DEAD_LETTER}
    client, found = ServiceBusClient.from_connection_string(connection), []
    with client.get_queue_receiver(name, **where) as receiver:
        while len(found) < int(count):
            (message,) = receiver.receive_messages(1, max_wait_time=30)
            properties = message.application_properties or {}
            found.append(
                {
                    "id": message.message_id,
                    "body": b"".join(message.body).decode("latin-1"),
                    "properties": {key.decode(): text(it) for key, it in properties.items()},
                    "subject": message.subject,
                    "correlationId": message.correlation_id,
                    "contentType": message.content_type,
                    "reason": message.dead_letter_reason,
                    "description": message.dead_letter_error_description,
                }
            )
            receiver.complete_message(message)
    return found


def table():
    return TableClient.from_connection_string(connection, name)


def entities():
    def plain(value):
        return list(value) if isinstance(value, bytes) else getattr(value, "value", value)

    return [{key: plain(it) for key, it in entity.items()} for entity in table().list_entities()]


def upsert(entity):
    """A list stands for bytes."""
    pairs = json.loads(entity).items()
    table().upsert_entity({key: bytes(it) if isinstance(it, list) else it for key, it in pairs})


def signature(permission):
    parts = dict(part.split("=", 1) for part in connection.split(";"))
    key = AzureNamedKeyCredential(parts["AccountName"], parts["AccountKey"])
    expiry = datetime.now(UTC) + timedelta(hours=1)
    return generate_table_sas(key, name, permission=permission, expiry=expiry)


def create_container():
    ContainerClient.from_connection_string(connection, name).create_container()


def container_signature():
    key = ContainerClient.from_connection_string(connection, name).credential
    rights = {"permission": "racwdl", "expiry": datetime.now(UTC) + timedelta(hours=1)}
    return generate_container_sas(key.account_name, name, key.account_key, **rights)


def blob(key):
    client = BlobClient.from_connection_string(connection, name, key)
    it = client.get_blob_properties()
    kind = it.content_settings.content_type
    return [it.size, kind, it.blob_tier, it.metadata, client.get_blob_tags()]


json.dump(globals()[action](*arguments), sys.stdout)
