"""Prints an OTLP export request as JSON, decoded by OpenTelemetry's own schema. It is read from standard input."""
import sys

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

print(MessageToJson(ExportTraceServiceRequest.FromString(sys.stdin.buffer.read()), use_integers_for_enums=True))
