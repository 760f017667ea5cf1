"""A message that clients in C or Go can send, and Python's cannot."""

import socket
from struct import pack


def send_with_header_name(topic, value, name):
    no_key, one_header = b"\1", b"\2"
    record = _short(b"\0\0\0" + no_key + _short(value) + one_header + _short(name) + _short(b""))
    checked = pack(">hiqqqhii", 0, 0, 0, 0, -1, -1, -1, 1) + record
    batch = pack(">q", 0) + _sized(pack(">ibI", -1, 2, _crc32c(checked)) + checked)
    produce_v3 = pack(">hhihhhi", 0, 3, 1, -1, -1, -1, 60_000)
    place = pack(">ih", 1, len(topic.name)) + topic.name.encode() + pack(">ii", 1, 0)
    host, port = topic.broker.address.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(_sized(produce_v3 + place + _sized(batch)))
        connection.recv(1024)


def _short(data):
    return bytes([len(data) * 2]) + data


def _sized(data):
    return pack(">i", len(data)) + data


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF
