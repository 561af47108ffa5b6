"""Values for the variables that an app will not start without."""

import re
from base64 import urlsafe_b64encode

from orchestrator.scaffold import accounts, wiring
from orchestrator.scaffold.draft import Draft

OWN_HOST = r"((APP|SITE|BASE|MAIN|DJANGO|FLASK)_)?(DOMAIN(_NAME)?|SERVER_NAME|HOSTNAME|CANONICAL_HOST)"
_CREDENTIALS = {
    r".*(FERNET|ENCRYPTION)_\w*KEY": urlsafe_b64encode(wiring.PLACEHOLDER[:32].encode()).decode(),
    r".*(SECRET|KEY|TOKEN|PASSWORD|_PASS|SALT|CLIENT_ID|APP_ID|_SID)(?!\w*(EXPIR|LIFE|TIME|TTL|ALGO|URL))\w*": (
        wiring.PLACEHOLDER
    ),
    r".*SENTRY_DSN": "",
}
_BY_NAME = {
    r".*ALGORITHM": "HS256",
    r".*(EXPIR|LIFETIME|TTL|TIMEOUT)\w*": "3600",
    r".*(MAIL|SMTP)_(HOST|SERVER)": "localhost",
    r".*(MAIL|SMTP)_PORT": "25",
    r".*REDIS_PORT": "6379",
    r".*REDIS_DB": "0",
    r"(\w+_)?(DEBUG|USE_\w+|ENABLED?(_\w+)?|TLS|SSL|STARTTLS)": "False",
    r".*(EMAIL|MAIL_(FROM|SENDER|USER(NAME)?|HOST_USER))(_FROM|_ADDRESS)?|.*SUPERUSER": accounts.EMAIL,
    r".*(USER(NAME)?|(APP|PROJECT|SITE|FROM|BUCKET|CLOUD)_NAME|BUCKET|TITLE)": "fixture",
    r".*TIME_?ZONE": "UTC",
    r"(\w+_)?ENV(IRONMENT)?": "development",
    r".*(ORIGINS?|(FRONT_?END|CLIENT|SERVER|BACKEND|APP|REDIRECT|CALLBACK)\w*_(UR[LI]|HOST))": "${APP_URL}",
    OWN_HOST: "localhost",
}
_BY_TYPE = {"bool": "False", "int": "1", "float": "1", "EmailStr": accounts.EMAIL, r"\w*HttpUrl|AnyUrl": "${APP_URL}"}
_INSTRUCTIONS = (
    r"(?i)(?!.*prod)(.*/)?(readme|install|contributing|makefile|justfile|dockerfile|[^/]*\.(ya?ml|ini|sh))[^/]*"
)
_TO_FILL_IN = re.compile(r"(?i)your|xxx|change|prod|test|\.\.\.|^(localhost|127\.0\.0\.1)")


def supply_all(draft: Draft) -> bool:
    """Those that its settings plainly insist on, and that nothing sets. Returns whether any is new."""
    supplied = [name for name in wiring.unset(draft) if supply(draft, name)]
    return bool(supplied)


def supply(draft: Draft, name: str) -> bool:
    """From what its name means, from what the repository sets it to, or as a stand-in. Returns whether that is new."""
    if draft.template.get(("app", "environment", name)) is not None:
        return False
    if value := wiring.usual_value(draft, name):
        draft.set_variable(name, value)
        return True
    if draft.starter != "compose" and name not in draft.given and wiring.load_file_with(draft, name):
        return True
    value = wiring.lookup(_CREDENTIALS, name)
    if value is None and (value := _from_instructions(draft, name)):
        draft.set_variable(name, value)
        draft.guessed.append(f"{name} is {value}, as elsewhere in the repository.")
        return True
    field = wiring.settings_fields(draft).get(name)
    by_type = wiring.lookup(_BY_TYPE, field.type) if field else None
    guesses = [value, wiring.lookup(_BY_NAME, name), by_type]
    value = next((each for each in guesses if each is not None), None)
    if value is None:
        return False
    draft.set_variable(name, value)
    draft.todo.append(f"{name} is a stand-in. If the app needs the real one, name it in `app.passEnv` instead.")
    return True


def _from_instructions(draft: Draft, name: str) -> str | None:
    """What its README, its scripts or its CI set the variable to."""
    setting = rf"""\b{re.escape(name)}(?:=|: +)["']?([\w./:@,+-]+)["']?(?:\s*$| +[\\#])"""
    values = (found[1] for _, found in draft.folder.to(".").search(setting, _INSTRUCTIONS))
    return next((value for value in values if not _TO_FILL_IN.search(value) and "://" not in value), None)
