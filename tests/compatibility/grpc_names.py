"""A protobuf file as lines that a compiled client depends on, in the form of `grpc_names.txt`."""

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto


def grpc_names(descriptor):
    file = FileDescriptorProto.FromString(descriptor.serialized_pb)
    for service in file.service:
        for rpc in service.method:
            sent = "stream " * rpc.client_streaming + rpc.input_type
            returned = "stream " * rpc.server_streaming + rpc.output_type
            yield f"{file.package}.{service.name}/{rpc.name}({sent}) {returned}"
    yield from _types("", file.message_type, file.enum_type)


def _types(scope, messages, enums):
    for enum in enums:
        yield from (f"{scope}{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        for field in message.field:
            kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)
            repeated = "repeated " * (field.label == field.LABEL_REPEATED)
            yield f"{scope}{message.name}.{field.name} = {field.number} {repeated}{kind}"
        yield from _types(f"{scope}{message.name}.", message.nested_type, message.enum_type)
