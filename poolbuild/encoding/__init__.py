"""Containers that several formats share: text, protobuf and streamed bytes."""
