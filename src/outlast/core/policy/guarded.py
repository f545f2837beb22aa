"""Targets that are denied by default, and what it takes for a rule to lift that."""

import fnmatch
import re

from .rules import Rule, Subject

SECRET_NAMES = (
    *(".env*", "*.env", "*.pem", "*.key", "*.p12", "*.pfx", "*.p8", "*.ppk", "*.jks", "*.keystore", "*.kdbx"),
    *(
        "id_rsa*",
        "id_dsa*",
        "id_ecdsa*",
        "id_ed25519*",
        ".ssh",
        ".gnupg",
        ".aws",
        ".azure",
        ".kube",
        ".docker",
    ),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials", ".vault-token"),
    *("credentials.json", "credentials.toml", "credentials.y*ml", ".credentials*", "client_secret*.json"),
    *("secrets.json", "secrets.toml", "secrets.y*ml", ".secrets", "service[-_]account*.json", "*.tfstate"),
    ".outlast-*.tmp",  # a draft that a crash left behind, which may be of any file
)
_SECRET = re.compile("|".join(fnmatch.translate(name) for name in SECRET_NAMES), re.IGNORECASE)
_TEMPLATE = re.compile(
    r"(?:\.env(?:[._-][\w-]+)?[._-](?:example|sample|template|tmpl|tpl|dist)(?:\.(?:local|dev|test|prod))?"
    r"|\.envrc\.(?:example|sample|template)|\.?(?:example|sample|template)\.env)",
    re.IGNORECASE,
)
# What committing writes in a git folder. Git takes no setting and no command from any of these.
GIT_DATA = re.compile(
    r"objects|refs|logs|reftable|lfs|rr-cache|packed-refs(\.new)?|shallow|gc\.(pid|log)|.*\.lock"
    r"|index(\.stash\.\d+)?|sharedindex\.\w+|(\w+_)?HEAD|\w+MSG|MERGE_\w+|AUTO_MERGE|BISECT_\w+"
)


def is_secret(path: str) -> bool:
    return bool(_secret_parts(path))


def why_guarded(subject: Subject) -> str | None:
    """Why the subject is denied by default, if it is."""
    if subject.guarded or subject.act not in ("read", "write"):
        return subject.guarded
    if is_secret(subject.target):
        return "it may hold secrets"
    if len(parts := _git_parts(subject)) > 1:
        return "git takes settings or commands from it"
    return "it belongs to git" if parts else None


def lifts(rule: Rule, subject: Subject) -> bool:
    """Whether the rule matches the guarded subject and spells out, with no wildcard, what is guarded."""
    if not rule.matches(subject):
        return False
    if subject.act == "net":
        return f"{rule.pattern}:".startswith(f"{subject.target.rpartition(':')[0] or subject.target}:")
    if subject.guarded or rule.pattern == subject.target:
        return rule.pattern == subject.target
    return {*_secret_parts(subject.target), *_git_parts(subject)} <= set(rule.pattern.split("/"))


def _secret_parts(path: str) -> list[str]:
    parts = path.split("/")
    # A folder named "credentials" is usually source code; a file of that name is not.
    secret = [part for part in parts if _SECRET.match(part) and not _TEMPLATE.fullmatch(part)]
    return secret + parts[-1:] * (parts[-1].lower() == "credentials")


def _git_parts(subject: Subject) -> list[str]:
    """`.git`, and then the name of whatever in it is not plain data."""
    parts = subject.target.split("/") if subject.act == "write" else []
    for at, part in enumerate(parts):
        if part.lower() == ".git":
            inner = parts[at + 1 :]
            if not inner:
                return [part, "config"]  # As a file, it says where the settings are.
            if not GIT_DATA.fullmatch(inner[0]):
                return [part, inner[0]]
            return [part, *(name for name in inner if name.lower() in ("alternates", ".git"))]
    return []
