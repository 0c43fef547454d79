"""Sends an order in each of Schema Registry's formats to `orders`, by Confluent's serializers.

Usage: produce.py BROKERS REGISTRY_URL VERSION

Version 2 of each schema adds a field. The record's key names its format.
"""

import json
import sys
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

brokers, url, version = sys.argv[1:]
registry = SchemaRegistryClient({"url": url})
added = {"note": "new"} if version == "2" else {}


def context(subject: str) -> SerializationContext:
    return SerializationContext(subject, MessageField.VALUE)


def avro() -> Any:
    amount = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    money = {"type": "record", "name": "shop.Money", "fields": [{"name": "amount", "type": amount}]}
    registry.register_schema("money", Schema(json.dumps(money), "AVRO"))
    fields = [
        {"name": "total", "type": "shop.Money"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "count", "type": "long" if added else "int"},
        *({"name": name, "type": ["null", "string"], "default": None} for name in added),
    ]
    text = json.dumps({"type": "record", "name": "shop.Order", "fields": fields})
    schema = Schema(text, "AVRO", [SchemaReference("shop.Money", "money", 1)])
    order = {"total": {"amount": Decimal("12.50")}, "at": datetime(2026, 3, 1, 9, 30, tzinfo=UTC), "count": 2}
    return AvroSerializer(registry, schema)(order | added, context("avro"))


def protobuf() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", package="shop", syntax="proto3")
    # So that the order is not the first message, and needs its index.
    file.message_type.add(name="Other")
    message = file.message_type.add(name="Order")
    message.field.add(name="cents", number=1, type=field.TYPE_INT64, label=field.LABEL_OPTIONAL)
    for name in added:
        message.field.add(name=name, number=2, type=field.TYPE_STRING, label=field.LABEL_OPTIONAL)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    return ProtobufSerializer(order, registry)(order(cents=250, **added), context("protobuf"))


def json_schema() -> Any:
    properties = {"cents": {"type": "integer"}} | {name: {"type": "string"} for name in added}
    schema = json.dumps({"title": "Order", "type": "object", "properties": properties})
    return JSONSerializer(schema, registry)({"cents": 250} | added, context("json"))


producer = Producer({"bootstrap.servers": brokers})
for key, value in [("avro", avro()), ("protobuf", protobuf()), ("json", json_schema())]:
    producer.produce("orders", key=key, value=value)
if producer.flush(30):
    sys.exit("the records were not sent")
