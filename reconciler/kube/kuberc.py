"""Which credential plugins the user's kuberc allows, as kubectl 1.35 and later read it."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec
import yaml

from reconciler.kube.kubeconfig import Unusable
from reconciler.kube.objects import View


class _Entry(View, frozen=True):
    command: str | None = None
    name: str | None = None
    """How version 1.35 spells `command`."""


class _Preference(View, frozen=True):
    credential_plugin_policy: str | None = None
    credential_plugin_allowlist: tuple[_Entry, ...] | None = None


def require_allowed(program: str, title: str, env: Mapping[str, str]) -> None:
    """Raise unless the plugin at `program` may run. A kuberc that cannot be read allows none."""
    if (named := env.get("KUBERC")) == "off":
        return
    path = Path(named or Path(env.get("HOME") or Path.home(), ".kube", "kuberc"))
    if not (named or path.exists()):
        return
    try:
        documents = filter(None, yaml.safe_load_all(path.read_bytes()))
        preferences = [msgspec.convert(each, _Preference) for each in documents]
    except (OSError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise Unusable(f"{title} is not run, since {path} cannot be read: {error}") from None
    for each in preferences:
        if not _allows(each, program, env):
            raise Unusable(f"credentialPluginPolicy in {path} does not allow {title}")


def _allows(preference: _Preference, program: str, env: Mapping[str, str]) -> bool:
    policy, entries = preference.credential_plugin_policy, preference.credential_plugin_allowlist
    if policy != "Allowlist":
        return policy in (None, "", "AllowAll") and entries is None
    commands = filter(None, (entry.command or entry.name for entry in entries or ()))
    return any(shutil.which(each, path=env.get("PATH")) == program for each in commands)
