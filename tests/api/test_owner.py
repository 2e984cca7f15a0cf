"""The owner is proven: by being the user who started the server, or by the link."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from gradio_client import Client
from playwright.sync_api import expect

from tests.support.oracle import ORACLE
from tests.support.servers import free_port, served, until

LLADA = str(ORACLE / "llada")
LIST_MODELS = """
import json, sys, urllib.request as web
url = sys.argv[1] + "gradio_api/call/v2/models"
headers = {"Content-Type": "application/json"} | json.loads(sys.argv[2])
event = json.load(web.urlopen(web.Request(url, b"{}", headers)))["event_id"]
print(web.urlopen(url + "/" + event).read().decode())
"""
NGINX = """
daemon off; pid nginx.pid; error_log stderr; {user}
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; proxy_buffering off; {more} }} }}
}}
"""
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


@pytest.fixture(scope="module")
def server():
    with served(model=[LLADA]) as server:
        yield server


def is_owner(url, headers="{}", **process):
    """As a program of its own. Only the owner is told a model's path."""
    python = shutil.which("python3", path=os.defpath) if process else sys.executable
    command = [python or sys.executable, "-I", "-c", LIST_MODELS, url, headers]
    listed = subprocess.check_output(command, text=True, cwd="/", env={}, **process)
    assert "llada" in listed
    return LLADA in listed


def bearer(token):
    return f'{{"Authorization": "Bearer {token}"}}'


@contextmanager
def behind_nginx(url, folder, more=""):
    """Its workers run as the server's own user, which is the hardest case."""
    port = free_port()
    (folder / "nginx.conf").write_text(
        NGINX.format(user="user root;" * IS_ROOT, port=port, url=url, more=more)
    )
    program = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    with subprocess.Popen([program or "nginx", "-p", folder, "-c", "nginx.conf"]) as nginx:
        try:
            until((folder / "nginx.pid").exists)
            yield f"http://127.0.0.1:{port}/"
        finally:
            nginx.terminate()


def test_the_user_who_started_the_server_needs_no_link(server):
    assert is_owner(server.url)
    client = Client(server.url, verbose=False, analytics_enabled=False)
    assert LLADA in str(client.predict(api_name="/models"))
    client.close()


@pytest.mark.skipif(not IS_ROOT, reason="Only root can start a program as another user.")
def test_another_user_of_the_machine_is_a_visitor_unless_given_the_token(server):
    assert not is_owner(server.url, user="nobody")
    assert not is_owner(server.url, bearer("a-guess"), user="nobody")
    assert is_owner(server.url, bearer(server.token), user="nobody")


@pytest.mark.parametrize("more", ["", "proxy_http_version 1.1;"])
def test_the_clients_of_a_plain_nginx_are_visitors_unless_given_the_token(server, tmp_path, more):
    with behind_nginx(server.url, tmp_path, more) as url:
        assert not is_owner(url)
        assert is_owner(url, bearer(server.token))
        assert httpx.post(url + "v1/completions", json={"prompt": "Hi", "max_tokens": 2}).status_code == 200


def test_the_page_tells_a_visitor_of_the_link_and_the_link_leaves_the_address_bar(server, tmp_path, browser):
    with (
        behind_nginx(server.url, tmp_path, "proxy_set_header Host $http_host;") as url,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(f"{url}?token=a-guess")
        expect(page.locator(".visitor-notice").first).to_contain_text("open the link with a token")
        assert LLADA not in page.content()
        page.goto(f"{url}?token={server.token}")
        expect(page.get_by_label("Model", exact=True).first).to_have_value(re.compile(re.escape(LLADA)))
        expect(page.locator(".visitor-notice").first).to_be_hidden()
        assert (page.url, "owner" in page.evaluate("document.cookie")) == (url, False)
