"""Calling the HTTP routes, with the openai package and without."""

import json
import socket
import ssl
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import openai

HI = [{"role": "user", "content": "Hi"}]
CHAT = "v1/chat/completions"
# No test speaks TLS, and loading the certificates for each client would take longer than the requests.
http = httpx.Client(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), timeout=60)


def openai_client(server, key="unused"):
    return openai.OpenAI(base_url=server.url + "v1", api_key=key, max_retries=0)


def post(server, path=CHAT, headers=None, **body):
    body = {"messages": HI, **body} if path == CHAT else body
    headers = {"Content-Type": "application/json", **(headers or {})}
    return http.post(server.url + path, content=json.dumps(body), headers=headers)


def events(text):
    """The events of a stream, which must end in [DONE]."""
    *data, done = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]
    assert done == "[DONE]"
    return [json.loads(line) for line in data]


@contextmanager
def unread(server, **body):
    """A chat request whose reply is never read. The client leaves at the end of the block."""
    content = json.dumps({"messages": HI, "early_stop": False, **body}).encode()
    head = f"POST /{CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        connection.connect(("127.0.0.1", urlsplit(server.url).port))
        connection.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
        yield connection


def shell(command):
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=True).stdout
