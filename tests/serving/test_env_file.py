"""`.env` gives the key, or the server does not start."""

import pytest

from playground import PlaygroundError
from playground.serving.options import ServeOptions
from playground.settings.description import validate

HOST, KEY = "PLAYGROUND_HOST=0.0.0.0\n", "PLAYGROUND_API_KEY=s3cret\n"


@pytest.fixture
def options_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name=".env"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return validate(ServeOptions, {})

    return read


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + (KEY + HOST).replace("\n", "\r\n"),
        (HOST + KEY).replace("\n", "\r"),
        "  export playground_api_key = 's3cret'  # café\n",
        "# PLAYGROUND_API_KEY=old\n#PLAYGROUND_APIKEY=old\nPLAYGROUND_MODEL=\n" + KEY,
        "OPENAI_API_KEY=a\nGRAPHQL_PLAYGROUND=1\nnot for us at all\nPEM='a\nb'\n" + KEY,
        "PLAYGROUND_API_KEY=  # set it below\n" + KEY,
        "SECRET=s3cret\nPLAYGROUND_API_KEY=${SECRET}",
    ],
)
def test_a_file_as_people_save_it_gives_the_key(options_from, content):
    assert options_from(content).api_key == "s3cret"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HOST.encode() + KEY.encode("utf-16-le"), "line 2: it has null bytes"),
        (HOST.encode() + KEY.encode("utf-16"), "line 2: it is not UTF-8"),
        (KEY.encode("utf-16"), "not UTF-8"),
        (f"# café\n{KEY}".encode("cp1252"), "not UTF-8"),
        (HOST + '\nPLAYGROUND_API_KEY="s3cret\n', "line 3: it cannot be read"),
        (f'OTHER="a\n{KEY}LAST=b"', "Close that quote"),
        (HOST.strip() + KEY, "its own line"),
        ("# the key" + KEY, "its own line"),
        ("PLAYGROUND_APIKEY=s3cret", "Did you mean PLAYGROUND_API_KEY"),
        ("PLAYGROUD_API_KEY=s3cret", "Did you mean PLAYGROUND_API_KEY"),
        ("DIFFUSION_" + KEY, "Did you mean PLAYGROUND_API_KEY"),
        ("$env:" + KEY, "Did you mean PLAYGROUND_API_KEY"),
        (f'"{KEY.strip()}"', "Did you mean PLAYGROUND_API_KEY"),
        (HOST + "\ufeff" + KEY, r"ufeffPLAYGROUND_API_KEY"),
        ("PLAYGROUND_API_KEY:s3cret", "not an option"),
        ("PLAYGROUND_MAX_LENGHT=4", "Did you mean PLAYGROUND_MAX_LENGTH"),
        ("set " + KEY, "cannot be read"),
        ("PLAYGROUND_API_KEY: s3cret", "cannot be read"),
        ("PLAYGROUND_API_KEY\ns3cret", "has no value"),
        ("PLAYGROUND_API_KEY=\u201cs3cret\u201d", "curly quotes"),
        ("PLAYGROUND_API_KEY=${NOT_SET_ANYWHERE}", "comes out empty"),
        ("PLAYGROUND_API_KEY = #s3cret", "begins a comment"),
        (KEY + "PLAYGROUND_API_KEY=", "comes out empty"),
    ],
)
def test_a_file_that_would_lose_the_key_is_refused_by_name(options_from, content, cause):
    with pytest.raises(PlaygroundError, match=rf"^\.env.*{cause}") as refusal:
        options_from(content)
    assert "s3cret" not in str(refusal.value)


def test_a_misnamed_file_or_variable_is_refused(options_from, tmp_path, monkeypatch):
    with pytest.raises(PlaygroundError, match=r"Rename it to \.env"):
        options_from(KEY, ".env.txt")
    (tmp_path / ".env").mkdir()
    monkeypatch.setenv("PLAYGROUND_SERVICE_HOST", "set by Kubernetes")
    assert validate(ServeOptions, {}).api_key is None
    monkeypatch.setenv("PLAYGROUND_APIKEY", "s3cret")
    with pytest.raises(PlaygroundError, match="Did you mean PLAYGROUND_API_KEY"):
        validate(ServeOptions, {})
