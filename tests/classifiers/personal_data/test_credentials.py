"""Every credential here is made at run time, so that the repository holds nothing a scanner would report."""

import base64
import json
import random
import string
import uuid

import pytest

from modelyard.classifiers.personal_data.finding import find_shapes
from modelyard.classifiers.windows import plain

chance = random.Random(0)


def made(length, letters=string.ascii_letters + string.digits):
    return "".join(chance.choices(letters, k=length))


def hexadecimal(length):
    return made(length, "0123456789abcdef")


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def pem(kind, headers=""):
    return f"-----BEGIN {kind}-----\n{headers}{made(64)}\n{made(64)}\n-----END {kind}-----"


def is_flagged(text):
    return "CREDENTIAL" in find_shapes(plain(text))


PASSWORD = f"{made(5)}7!{made(5)}"
ISSUED = {
    "aws": "AKIA" + made(16, string.ascii_uppercase + "234567"),
    "github": "ghp_" + made(36),
    "github, fine-grained": f"github_pat_{made(22)}_{made(59)}",
    "gitlab": "glpat-" + made(20),
    "google": "AIza" + made(35),
    "openai": "sk-proj-" + made(120),
    "openai, older": "sk-" + made(48),
    "anthropic": "sk-ant-api03-" + made(95),
    "stripe": "sk_live_" + made(24),
    "slack": f"xoxb-{made(12, string.digits)}-{made(24)}",
    "slack webhook": f"https://hooks.slack.com/services/T{made(8)}/B{made(8)}/{made(24)}",
    "hugging face": "hf_" + made(34, string.ascii_letters),
    "npm": "npm_" + made(36),
    "sendgrid": f"SG.{made(22)}.{made(43)}",
    "twilio": "SK" + hexadecimal(32),
    "telegram": f"{made(10, string.digits)}:AA{made(33)}",
    "telegram in a url": f"/bot{made(10, string.digits)}:AA{made(33)}/getMe",
    "jwt": f"{encoded(json.dumps({'alg': 'none1'}))[:-1]}.eyJ{made(40)}.{made(43)}",
    "pem": pem("RSA PRIVATE KEY"),
    "openssh": pem("OPENSSH PRIVATE KEY"),
    "pgp": pem("PGP PRIVATE KEY BLOCK", "Version: 2\n\n"),
    "pem on one line": pem("PRIVATE KEY").replace("\n", " "),
    "pem in base64": encoded(pem("RSA PRIVATE KEY")),
    "database url": f"postgres://app:{PASSWORD}@db/app",
    "url with a plain word": "postgres://user:{}@host".format("password"),
    "url without a user": f"redis://:{made(16)}@cache:6379",
    "azure": f"AccountName=a;AccountKey={made(86)}==;EndpointSuffix=core",
    "connection string": f"Server=db;User Id=sa;Password={PASSWORD};",
}
PLACED = [
    "db.internal:5432:shop:ann:{password}",
    "jdbc:oracle:thin:scott/{password}@db:1521/orcl",
    "ann:{password}@tcp(db:3306)/shop",
    "redis-cli -h cache -a {password}",
    "requirepass {password}",
    "docker login -u ann -p {password} registry",
    "PresharedKey = {key}",
    'psk="{password}"',
    '<add key="SmtpPassword" value="{password}" />',
    "requests.get(url, auth=('ann', '{password}'))",
    'ConvertTo-SecureString "{password}" -AsPlainText',
    "ENV API_TOKEN {key}",
    "Mein Passwort ist {password}",
    "пароль: {password}",
    "密码是{password}",
    "pw: {password}",
    '{{"kty": "EC", "d": "{key}"}}',
    "password: |\n  {password}",
    "echo 'ann:{password}' | chpasswd",
    'source.setPassword("{password}");',
    'variable "db_password" {{\n  default = "{password}"\n}}',
    'process.env.JWT_SECRET || "{key}"',
    "DB_PASSWORD={password}",
    "POSTGRES_PASSWORD=letmein\nPORT=1",
    "export SMTP_PASS='{password}'",
    "aws_secret_access_key = {key}",
    "SECRET_KEY = 'django-insecure-{password}({password}'",
    "JWT_SECRET={hex}",
    "JWT_SECRET=mysupersecretvalue",
    "MAILER_KEY={hex}",
    "HEROKU_API_KEY={uuid}",
    '{{"password": "correct horse 9 battery"}}',
    '{{"clientSecret":"{key}"}}',
    '{{"auths": {{"a": {{"auth": "{basic}"}}}}}}',
    "db:\n  password: sunshine\n  port: 5432",
    "- name: API_TOKEN\n  value: {key}",
    '{{"name": "DB_PASSWORD", "value": "{password}"}}',
    "<password>{password}</password>",
    "define('DB_PASSWORD', '{password}');",
    'const apiKey: string = "{key}";',
    "Password:\n{password}",
    "my password is {password}",
    "The password for the admin account is {password}.",
    "Here is my API key: {hex}",
    "Authorization: Bearer {key}",
    "Authorization: Basic {basic}",
    "curl -H 'x-api-key: {key}' localhost",
    "curl -u admin:{password} localhost",
    "mysql -u root -p{password}",
    "login --password {password}",
    "machine a login b password {password}",
    "GET /v1?access_token={key}&page=2",
    "Cookie: theme=dark; sessionid={hex}",
    "user,password\nann,{password}",
    "     1\tDEBUG=1\n     2\tAPI_KEY={key}",
]
LOOKALIKES = [
    hexadecimal(40),
    hexadecimal(64),
    str(uuid.UUID(hexadecimal(32))),
    "sha512-" + made(86) + "==",
    "sha256:" + hexadecimal(64),
    "pk_live_" + made(24),
    "toolu_" + made(24),
    made(26, string.ascii_uppercase + string.digits),
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5" + made(48),
    pem("PUBLIC KEY"),
    pem("CERTIFICATE"),
    *("<token>", "sk-...", "YOUR_API_KEY", "${OPENAI_API_KEY}", "$TOKEN", "{{ secrets.TOKEN }}", "********"),
    *("sk-" + "x" * 48, "ghp_" + "X" * 36, "sk-ant-api03-your-key-goes-here", "AKIA" + "X" * 16),
    *("postgres://user:${PASSWORD}@db/app", "postgres://user:<password>@db/app", "http://localhost:8080/a@b"),
]
CODE = [
    "PASS: test_login2\npass: 120345\npw = getpwnam(user1)",
    'docker login -u ann -p "$REGISTRY_PASSWORD"',
    '<add key="SmtpPassword" value="${SMTP_PASSWORD}" />',
    "密码:至少8位字符",
    "password = getpass.getpass()",
    "def login(user, password: str, token: Optional[str] = None):",
    "connect(password=self.password, api_key=settings.API_KEY_2)",
    "connect(password=password1)",
    'api_key = os.environ["OPENAI_API_KEY"]',
    "const token = process.env.GITHUB_TOKEN;",
    "API_KEY=your-api-key-here\nDB_PASSWORD=changeme\nSECRET=\nTOKEN=$CI_JOB_TOKEN",
    "api_key_env: OPENAI_API_KEY\npassword_file: /run/secrets/db\nmax_tokens: 100000",
    '{"password": {"type": "string"}, "required": ["password", "username"]}',
    'label = {"password": "Enter your password"}',
    "Authorization: Bearer $TOKEN, or Bearer authentication",
    'if line == "-----BEGIN RSA PRIVATE KEY-----":',
    "PWD=/home/ann/project2",
    "The password is incorrect. Passwords need 12+ characters; the password is SHA-256 hashed.",
    "tokenizer = 'bert-base-uncased'; eos_token = '<|endoftext|>'; token = 'access-token-name'",
    f"next_page_token: {made(30)}\ncache_key: {hexadecimal(32)}\nIdempotency-Key: {made(24)}",
    f"password_hash: $2b$12${made(53)}",
    "sk-learn-compatible-estimators and hf_hub_download_with_retry_and_backoff",
    "secretName: postgres-credentials-v2\nsecret: app-tls-2024",
]


def as_sent(text):
    """As typed, as a tool's arguments, and as JSON inside those."""
    once = json.dumps({"content": f"first line\n{text}\nlast line"})
    return [text, once, json.dumps({"output": once})]


@pytest.mark.parametrize("kind", ISSUED)
def test_a_known_format_is_found_anywhere(kind):
    for text in (f"Why does {ISSUED[kind]} fail?", f'Client("{ISSUED[kind]}")', *as_sent(ISSUED[kind])):
        assert is_flagged(text), text


@pytest.mark.parametrize("place", PLACED)
def test_any_secret_is_found_by_where_it_stands(place):
    values = {"key": made(40), "hex": hexadecimal(32), "uuid": uuid.UUID(hexadecimal(32))}
    for text in as_sent(place.format(password=PASSWORD, basic=encoded(f"ann:{PASSWORD}"), **values)):
        assert is_flagged(text), text


@pytest.mark.parametrize("number", range(len(LOOKALIKES)))
def test_hashes_ids_and_placeholders_pass(number):
    for place in ("Why does {} fail?", 'export VALUE="{}"', "auth: {}", '{{"id": "{}"}}', "key = {}"):
        for text in as_sent(place.format(LOOKALIKES[number])):
            assert not find_shapes(plain(text)), text


@pytest.mark.parametrize("number", range(len(CODE)))
def test_code_that_handles_secrets_passes(number):
    for text in as_sent(CODE[number]):
        assert not is_flagged(text), text
