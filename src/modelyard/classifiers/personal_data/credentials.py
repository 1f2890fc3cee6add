"""Keys, tokens and passwords: by their issuer's format, or by where they stand.

Randomness alone proves nothing, since hashes and IDs have it too.
"""

import base64
import re
from functools import partial

from modelyard.classifiers.personal_data.shape import Shape

# The prefix that an issuer documents, and what follows it.
_FORMATS = {
    "AKIA|ASIA|ABIA|ACCA": r"[A-Z0-9]{16}\b",  # AWS
    "ABSK|bedrock-api-key-": r"[\w+/]{60}",
    "AIza": r"[\w-]{35}",  # Google
    r"GOCSPX-|ya29\.|1//0": r"[\w-]{26}",
    "gh[pousr]_|github_pat_": r"\w{30}",
    "gl(?:pat|dt|rt|ptt|cbt|ft|oas|soat|agent)-": r"[\w-]{20}",  # GitLab
    "sk-(?:proj|svcacct|admin|ant|or|lf|None)-": r"[\w-]{16,200}",  # OpenAI, Anthropic and the like
    "sk-|sk_": r"[A-Za-z0-9]{20,100}",
    "[sr]k_(?:live|test|prod)_|whsec_": r"[A-Za-z0-9]{16,100}",  # Stripe
    "xox[abeoprs]-|xapp-": r"\d[\w-]{18,100}",  # Slack
    r"hooks\.slack\.com/(?:services|workflows|triggers)/": r"[\w/]{40,80}",
    r"discord(?:app)?\.com/api/webhooks/": r"\d{15,20}/[\w-]{50}",
    "hf_|api_org_|gsk_|r8_|xai-|pplx-|csk-|fw_|npm_|dapi|tvly-(?:dev-|prod-)?": r"[A-Za-z0-9]{30,100}",
    "nvapi-|pcsk_|lsv2_(?:pt|sk)_|dckr_(?:pat|oat)_|tskey-|sb_secret_|sbp_|glsa_|glc_": r"[\w-]{24,100}",
    "do[opr]_v1_|shp(?:at|ca|pa|ss)_|lin_api_|ntn_|secret_|rubygems_|pul-|NRAK-|phx_": r"[A-Za-z0-9]{27,100}",
    r"sq0(?:atp|csp)-|PMAK-|ATATT3|sntry[su]_|figd_|pscale_(?:tkn|pw)_|xkeysib-|hv[sb]\.": r"[\w-]{22,100}",
    r"pypi-AgE|dp\.(?:pt|st|sa)\.|AGE-SECRET-KEY-1|ops_eyJ|atlasv1\.": r"[\w.-]{40,100}",
    r"SG\.": r"[\w-]{16,32}\.[\w-]{16,64}",  # SendGrid
    "SK|key-": r"[0-9a-f]{32}\b",  # Twilio, Mailgun
    r"(?:bot)?\d{8,10}:AA": r"[\w-]{32}",  # Telegram
    "eyJ": r"[\w-]{10,500}\.(?:eyJ|\.|[\w-]{20})[\w-]{10,40}",  # JSON Web Tokens
}

_PASSWORD_LABELS = (
    "pass(?:word|wd|phrase|code|wort)|pwd|(?:[_.-]|require|store|key)pass|(?:[_.-]|bind|root)pw"
)
_LABELS = f"{_PASSWORD_LABELS}|secret|token|key|key_base|key-data|credentials?|auth|sessionid|[_.]pat"
_SIGNS = (
    r"""["']?(?:, ?|\r?\n[ \t]{0,40})"?value"?: ?""",  # name and value, as Kubernetes lists them
    r"""["'] value=(?=["'])""",  # XML attributes
    r": [|>]-?\r?\n {1,40}(?=\S{4,200}\r?$)",  # a YAML block
    r"""["'], ?(?=["'])""",  # two arguments
    r"\*{0,2}:\*{0,2}[ \t]{0,20}\r?\n\s{0,40}(?=[^\s=]{1,200}(?<!:)={0,2}\r?$)",  # a form
    r"""["'`*\]]{0,3}(?:: ?(?:str|string|String))?[ \t]{0,20}(?:=>|:=|[:=])\*{0,2}[ \t]{0,20}""",
    r">(?=[^<\n]{4,200}</)",
    r"(?: (?:for|of|to|on)(?: [\w.@'-]{1,30}){1,4}?)? (?:is|was):? | to | ",
)
_ASSIGNMENT = (
    rf"(?m)(?<![\w.-])(?P<label>(?i:(?:api |access |secret |license )?[\w.-]{{0,60}}?(?:{_LABELS})))"
    rf"(?i:_\d\d?|_prod|_production|_live)?(?=(?P<sign>{'|'.join(_SIGNS)})"
    r"""(?:[bf]?(?P<quote>["'`]))?(?P<value>(?(quote)[^\n"'`]{4,200}"""
    r"""|[^\s"'`<]{4,200}))(?P<rest>[^\n]{0,3}))"""
)
_NAMES_A_PASSWORD = re.compile(f"(?i)(?:{_PASSWORD_LABELS})$")
_NAMES_A_SECRET = re.compile(
    r"(?i)(?:api|access|auth|private|signing|encryption|master|account|license|app|client|subscription"
    r"|shared)"
    r"[_. -]?key|secret|token|credential|sessionid|_pat$"
)
_NAMES_NO_SECRET = re.compile(
    r"(?i)public|publishable|pub_|page_?token|next_?token|continuation|cursor|sync_?token"
    r"|idempotency|hash|crypted"
    r"|(?:cache|primary|foreign|partition|sort|gpg|host|site)_?key|(?:[be]os|pad|unk)_token"
)
_PLACEHOLDER = re.compile(
    r"(?i)your|xxxx|\*\*\*|\.\.\.|•|change.?(?:me|this|it)|replace|placeholder|redacted|dummy|insert|[_-]here"
    r"|^(?:example|sample|todo|not.?(?:needed|set|used))|\$[{(]|{{|%[(s]|^%\w+%$|^\[.*\]$|^[<{]"
)
# Variables, paths, addresses, digests, keys that are meant to be seen, and the IDs of API objects.
_REFERENCE = re.compile(
    r"\$(?:env:)?(?:[A-Z_][A-Z\d_]*|[A-Za-z_]+)|[A-Z]+(?:_[A-Z\d]+)+|(?:arn|env|file|vault):.*|os\.environ.*"
    r"|(?:~|\.\.?)?(?:/[a-z_.][\w.-]*)+/?|\w+://.*"
    r"|(?:sha\d+|md5)[-:].*|\$(?:2[aby]|argon2\w*|[156y])\$.*|ENC\[.*|pk_(?:live|test)_.*"
    r"|(?:req|msg|resp|call|toolu|chatcmpl|run|thread|asst|cus|evt)[_-][A-Za-z\d]{14,}"
)
_CODE = re.compile(
    r"[*&!@:]?[A-Za-z_$](?:[\w$.?:]|->)*+[(\[].*|[A-Za-z_]\w*(?:\.[a-z_]\w*)+|\w+\).*|[a-z_]+=[a-z_]+"
)
_ONLY_A_TERM = re.compile(
    r"(?i)[a-z_. -]*(?:password|passwd|pwd|secret|token|key|credential)s?(?:[_. -][a-z_. -]*)?:? ?"
    r"|none|null|true|false|undefined|empty|string|bytes|text|boolean|number|object|varchar|required|optional"
    r"|unknown|hidden|default|include|test|base64|sha-?\d+|argon2\w*|pbkdf2"
)
_TOKEN = re.compile(r"[\w+/=.~:|-]{12,}", re.ASCII)
_WORDS = re.compile(r"(?:(?:[A-Z]?[a-z]{2,20}+|[A-Z]{2,20}+(?![a-z])|v(?=\d))\d{0,4}+|\d{1,4}+\b|[_./:-])++")


def _is_placeholder(value: str) -> bool:
    return len(set(value)) < 3 or bool(_PLACEHOLDER.search(value) or _REFERENCE.fullmatch(value))


def _is_issued(body: str) -> bool:
    """Whether what follows an issuer's prefix is neither a placeholder nor part of a name in code."""
    is_name = re.fullmatch(r"[a-z_-]+|(?:[A-Z]?[a-z]{3,}+)++", body)
    return len(set(body)) > 6 and not is_name and not re.search("your|YOUR|x{6}|X{6}", body)


def _is_random(value: str) -> bool:
    return bool(_TOKEN.fullmatch(value)) and not _WORDS.fullmatch(value) and not _is_placeholder(value)


def _is_unlike_a_word(value: str) -> bool:
    return len(value) >= 6 and bool(re.search(r"\d|[!@#$%^&*+].", value))


def _is_secret(label: str, sign: str, quote: str, value: str, rest: str) -> bool:
    """Whether an assignment, in code, config or prose, sets a secret."""
    if not quote:
        written = re.split(r"[&;]\w{1,40}[= ]", value)[0]
        value = written.rstrip(",;.)}]")
        rest = written[len(value) :] + rest
        if _CODE.fullmatch(written) or _CODE.fullmatch(value):
            return False
    if _is_placeholder(value) or _ONLY_A_TERM.fullmatch(value) or _NAMES_NO_SECRET.search(label):
        return False
    is_prose = sign[0] == " " and not re.search("[:=]", sign) and not label.startswith("--")
    is_variable = label.isupper() and sign == "="
    if not _NAMES_A_PASSWORD.search(label):
        # A bare space joins a name to its value only in a command, as in `ENV API_TOKEN ...`.
        is_assigned = sign != " " or not is_prose or ("_" in label and _is_random(value))
        return is_assigned and _is_key(label, value, is_variable)
    if _is_unlike_a_word(value):
        is_phrase = " " in value and not value.islower()
        return not is_phrase and not (is_prose and "-" in value and _WORDS.fullmatch(value))
    # People choose plain words too, which count only where a word cannot be code or prose.
    if " " in value or not (is_variable or re.search(r"(?i)pass\w", label)):
        return False
    if quote:
        return "," not in sign or "value" in sign
    is_setting = is_variable or (sign.strip() in (":", ">") and value.islower() and "_" not in value)
    return is_setting and len(value) >= 6 and rest.strip()[:1] in ("", "<", "#")


def _is_key(label: str, value: str, is_variable: bool) -> bool:
    """The vaguer the label, the more random the value must look."""
    if "secret" in label.lower() and len(value) >= 8 and " " not in value:
        is_chosen = _is_unlike_a_word(value) and not ("-" in value and _WORDS.fullmatch(value))
        return is_variable or is_chosen or _is_random(value)
    if _NAMES_A_SECRET.search(label):
        return _is_random(value) or (is_variable and len(value) >= 8 and _is_unlike_a_word(value))
    if label.isupper() and "_" in label:
        return len(value) >= 20 and _is_random(value)
    if label.lower().endswith("auth"):  # as Docker and npm store a login
        return _is_authorization("basic", value)
    return label.endswith("key-data") and _is_random(value)


def _is_authorization(scheme: str, value: str) -> bool:
    if scheme.lower() != "basic":
        return _is_random(value)
    try:
        return re.fullmatch(rb"[ -~]*:[ -~]*", base64.b64decode(f"{value}==")) is not None
    except ValueError:
        return False


def _is_given(password: str) -> bool:
    return not _is_placeholder(password) and password not in ("PASSWORD", "PASS", "TOKEN")


def _is_chosen(value: str) -> bool:
    """For places that also hold other things: only what reads as neither words nor code counts."""
    value = value.rstrip(",;.)}]")
    is_other = _WORDS.fullmatch(value) or _CODE.fullmatch(value) or not re.search("[A-Za-z]", value)
    return _is_unlike_a_word(value) and not is_other and not _is_placeholder(value)


_VALUE = r"(?P<value>[!#-&(-_a-~]{6,100})"  # printable ASCII but quotes
_QUOTED = f"[\"']{_VALUE}[\"']"
_SHORT_LABELS = "pass|pw|psk|creds|passwort|senha|wachtwoord|mot de passe|contraseña"
_UNSPACED_LABELS = "[Пп]ароль|密码|パスワード|비밀번호"
_SECRETS = "password|secret|token|api_?key"
_CLIENTS = "(?:docker|podman|az|oc|registry) login|mongo(?:sh|dump|restore)?"
# Where a secret stands with a weak label or none: a hint, and the pattern.
_PLACES = {
    rf"\b(?:{_SHORT_LABELS}) ?(?:[\"':=]|ist|es)|{_UNSPACED_LABELS}": (
        rf"(?:\b(?:{_SHORT_LABELS})|{_UNSPACED_LABELS})[\"']? ?(?:[:=是]|ist |est? ) ?[\"']?{_VALUE}"
    ),
    r"(?:password|key|secret|token)\([\"']": (rf"\b(?:set|with)\w{{0,20}}(?:{_SECRETS})\({_QUOTED}"),
    r"(?:\|\||\?\?| or) [\"']": rf"(?:{_SECRETS})[\"')\]]{{0,2}} (?:\|\||\?\?|or) {_QUOTED}",
    r"(?:auth|login|credential)=?\(": rf"(?:auth|login|credential)=?\([\"'][^\n\"']{{1,80}}[\"'], ?{_QUOTED}",
    'variable "': rf'variable "\w{{0,40}}(?:{_SECRETS})" {{[^}}]{{0,200}}?default += {_QUOTED}',
    "-securestring": f"-securestring (?:-string )?{_QUOTED}",
    _CLIENTS: rf"(?:{_CLIENTS}) [^\n]{{0,200}}?(?<= )-p [\"']?{_VALUE}",
    "redis-cli": rf"redis-cli [^\n]{{0,200}}?(?<= )-a [\"']?{_VALUE}",
    "chpasswd": rf":{_VALUE}[\"']? ?\| ?(?:sudo )?chpasswd",
    "sqlplus|jdbc:oracle": r"(?:sqlplus |jdbc:oracle:\w{3,4}:)\w{1,40}/(?P<value>[^\s@]{6,100})@",
    r"@tcp\(": r"\w:(?P<value>[^\s:]{6,100})@tcp\(",  # Go's MySQL driver
    r":(?:5432|\*):": r"(?m)\S:(?:5432|\*):[\w*-]{1,60}:[\w*-]{1,60}:(?P<value>\S{6,100})\r?$",  # .pgpass
    '"kty"': r'"(?-i:[dk])": ?"(?P<value>[\w-]{40,100})',  # a JSON Web Key's private part
}

_certain = partial(Shape, "CREDENTIAL", 1)
_likely = partial(Shape, "CREDENTIAL", 0.95)

SHAPES = (
    *(
        _certain(rf"(?-i:{prefix})[\w-]{{8}}", rf"(?<![A-Za-z\d])(?:{prefix})(?P<body>{body})", _is_issued)
        for prefix, body in _FORMATS.items()
    ),
    _certain(
        "PRIVATE KEY|Private-Lines",
        r"(?s)(?:BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)? ?-{4}|Private-Lines: )(?:(?!END ).){0,200}?"
        r"(?P<body>[A-Za-z\d+/]{24,64})",
        _is_issued,
    ),
    _certain("END [A-Z ]*PRIVATE KEY", r"[A-Za-z\d+/]{64}\s[^-]{0,120}-----END [A-Z ]{0,20}PRIVATE KEY"),
    # The first line of a PEM private key, in base64, as a kubeconfig holds it.
    _certain("LS0tLS1CRUdJTi", "LS0tLS1CRUdJTi(?:BQUklWQVRF|BSU0EgUFJJ|BFQyBQUklW|BPUEVOU1NI)"),
    _certain(
        r"://[^\s/]*:\S*@",
        r"""://[^\s/:"']{0,100}:(?P<password>[^\s/"']{3,200}|(?!\d{1,5}/)[^\s"'@]{3,200})@[\w\[$<{]""",
        _is_given,
    ),
    _certain(r"://[\w-]{20}\S*@", r"://(?P<token>[\w-]{20,200})@\w", _is_random),
    _certain(
        "[?&](?:key|sig|x-amz-signature)=",
        r"[?&](?i:key|sig|x-amz-signature)=(?P<value>[\w-]{24,100})",
        _is_random,
    ),
    _certain(
        "bearer |authorization",
        r"""(?i)(?:authorization["'\]]{0,2} ?[:=,] ?["']?|(?=bearer ))"""
        r"(?P<scheme>(?:bearer|basic|token|bot|api-?key|key)?) ?(?P<value>(?:\d{1,9}\|)?[\w+/=.~-]{8,200})",
        _is_authorization,
    ),
    _likely(
        "cookie",
        r"(?i)cookie\"?: ?[^\n]{0,300}?(?:session|sid|sessid|auth)\w{0,10}=(?P<value>[\w.-]{16,100})",
        _is_random,
    ),
    _likely(
        "curl ",
        r"""curl [^\n]{0,300}?(?<= )(?:-u ?|--user[ =])["']?[^\s:]{1,80}:(?P<password>[^\s"']{4,100})""",
        _is_given,
    ),
    _likely(
        "mysql|sshpass|identified by|password '",
        r"""(?:(?:mysql\w{0,5} [^\n]{0,200}?(?<= )-p|sshpass -p ?)["']?|(?i:identified by|with password) ')"""
        r"""(?P<password>[^\s"']{4,100})""",
        _is_given,
    ),
    *(_likely(hint, f"(?i){pattern}", _is_chosen) for hint, pattern in _PLACES.items()),
    _likely(f"[a-z]*(?:{_LABELS})(?-i:[^a-z]|$)", _ASSIGNMENT, _is_secret, is_labelled=True),
)
