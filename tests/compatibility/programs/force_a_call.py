"""Given a router's gRPC address and tools, prints the answer that the Python client gets."""

import json
import sys

from thinkrelay.client import Client

with Client(sys.argv[1]) as client:
    reply = client.chat("Hello", tools=json.loads(sys.argv[2]), tool_choice="required").message
print(
    json.dumps(
        [reply.reasoning.strip(), [[call.name, json.loads(call.arguments)] for call in reply.tool_calls]]
    )
)
