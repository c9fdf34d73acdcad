"""Each source of AWS credentials, proven by a write that MinIO accepts."""

import datetime
import json
import urllib.parse

import pytest
from peers import Keeper, eventually
from servers import Minio, Web

from nixl import _bindings as raw

KEYS = {"AccessKeyId": Minio.KEY, "SecretAccessKey": Minio.SECRET}
PROFILE = f"aws_access_key_id = {Minio.KEY}\naws_secret_access_key = {Minio.SECRET}\n"


@pytest.fixture
def keeper_with(minio, monkeypatch, tmp_path):
    def create(config="", credentials="", **variables):
        for name, text in (("AWS_CONFIG_FILE", config), ("AWS_SHARED_CREDENTIALS_FILE", credentials)):
            (tmp_path / name).write_bytes(text.encode())
            monkeypatch.setenv(name, str(tmp_path / name))
        for name, value in (
            {"AWS_ENDPOINT_URL": minio.url, "AWS_DEFAULT_BUCKET": minio.BUCKET} | variables
        ).items():
            monkeypatch.setenv(name, str(value))
        return Keeper("OBJ")

    return create


def write(keeper):
    keeper.move("WRITE", "signed", 8)


def test_the_environment_comes_before_the_files(keeper_with):
    wrong = "[default]\naws_access_key_id = no\naws_secret_access_key = no\n"
    write(
        keeper_with(
            credentials=wrong, AWS_ACCESS_KEY_ID=Minio.KEY, AWS_SECRET_ACCESS_KEY=f" {Minio.SECRET}\n"
        )
    )


def test_files_as_people_write_them(keeper_with):
    write(
        keeper_with(
            credentials="\ufeff# mine\r\n[default]\r\n"
            + PROFILE.replace("aws_", "AWS_").replace("\n", " \r\n")
        )
    )
    write(keeper_with(config="[profile work]\n" + PROFILE, AWS_PROFILE="work"))
    with pytest.raises(raw.nixlBackendError, match="no AWS profile 'play'"):
        keeper_with(config="[profile work]\n" + PROFILE, AWS_PROFILE="play")
    with pytest.raises(raw.nixlBackendError, match="single sign-on"):
        keeper_with(config="[profile play]\nsso_session = firm\n")


def test_keys_that_were_refused_are_read_again(keeper_with, tmp_path):
    keeper = keeper_with(credentials="[default]\naws_access_key_id = old\naws_secret_access_key = old\n")
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text("[default]\n" + PROFILE)
    with pytest.raises(raw.nixlBackendError, match="InvalidAccessKeyId"):
        write(keeper)

    def works():
        try:
            return keeper.query("signed")
        except raw.nixlBackendError:
            return False

    eventually(works)


def test_a_process(keeper_with):
    write(keeper_with(config=f"[default]\ncredential_process = echo '{json.dumps(KEYS)}'\n"))
    for command, cause in (
        ("echo hunter2; exit 3", "ended with status 3"),
        ("echo hunter2", "lacks AccessKeyId"),
    ):
        with pytest.raises(raw.nixlBackendError, match=cause) as raised:
            keeper_with(config=f"[default]\ncredential_process = {command}\n")
        assert "hunter2" not in str(raised.value)


def test_a_role_from_another_profile(keeper_with, minio):
    tokens = []

    def answer(request):
        tokens.append(request.headers.get("x-amz-security-token"))
        request.reply(*request.relayed_to(minio.port))

    role = "[default]\nrole_arn = arn:aws:iam::1:role/cache\nsource_profile = base\n"
    with Web(answer) as web:
        write(keeper_with(config=role, credentials="[base]\n" + PROFILE, AWS_ENDPOINT_URL=web.url))
    assert tokens[0] is None and len(tokens[1]) > 100
    with pytest.raises(raw.nixlBackendError, match="circle"):
        keeper_with(config=role.replace("base", "default"))


def test_a_web_identity(keeper_with, tmp_path):
    def answer(request):
        forms.append(dict(urllib.parse.parse_qsl(request.body.decode())))
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in KEYS.items())
        request.reply(200, f"<Response><Credentials>{fields}</Credentials></Response>".encode())

    forms, token = [], tmp_path / "token"
    token.write_text("a+b&c\n")
    with Web(answer) as sts:
        write(
            keeper_with(
                AWS_WEB_IDENTITY_TOKEN_FILE=token, AWS_ROLE_ARN="arn:role", AWS_ENDPOINT_URL_STS=sts.url
            )
        )
    asked = [forms[0][field] for field in ("Action", "RoleArn", "WebIdentityToken")]
    assert asked == ["AssumeRoleWithWebIdentity", "arn:role", "a+b&c"]


def test_a_containers_keys_are_renewed_before_they_expire(keeper_with):
    def answer(request):
        expiry = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=2)
        keys = KEYS if len(agent.seen) > 1 else KEYS | {"SecretAccessKey": "first"}
        allowed = request.headers["Authorization"] == "pod"
        request.reply(200 if allowed else 401, json.dumps(keys | {"Expiration": expiry.isoformat()}).encode())

    with Web(answer) as agent:
        keeper = keeper_with(
            AWS_CONTAINER_CREDENTIALS_FULL_URI=agent.url, AWS_CONTAINER_AUTHORIZATION_TOKEN="pod"
        )
        eventually(lambda: len(agent.seen) > 2)
        write(keeper)
