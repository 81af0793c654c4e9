"""The service's settings as its Deployment gives them, for `--from-deployment`."""

import re
from collections.abc import Mapping

import attrs

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import CONFIG_MAPS, DEPLOYMENTS
from reconciler.kube.objects import JSON, Key

# What names a credential, or says where one is sent, is never taken from the cluster: whoever can
# edit the Deployment could have us post a local file to a server of theirs.
_ONLY_LOCAL = "HCLOUD_"
# A path in the pod means nothing here, so a local copy may stand in.
_LOCAL_WINS = ("RECONCILER_TEARDOWN_BUNDLE",)


@attrs.frozen
class Deployed:
    key: Key
    manifest: JSON = attrs.field(repr=False)
    container: JSON = attrs.field(repr=False)
    env: Mapping[str, str] = attrs.field(repr=False)
    """What a command runs with."""
    pod_env: Mapping[str, str] = attrs.field(repr=False)
    """What the pod gets, as far as we read it. Only for judging: never connect with it."""
    unresolved: tuple[str, ...]
    """The variables that only the pod can resolve."""
    secret_sources: tuple[tuple[str, str], ...]
    """The name and prefix of each Secret under `envFrom`."""

    @property
    def pod(self) -> JSON:
        pod: JSON = self.manifest["spec"]["template"]["spec"]
        return pod

    @property
    def service_account(self) -> Key:
        return Key(self.key.namespace, self.pod.get("serviceAccountName") or "default")

    @property
    def unread(self) -> list[str]:
        """The sources of a command's settings that we did not look into."""
        needed = (name for name in self.unresolved if not name.startswith((_ONLY_LOCAL, "OTEL_")))
        return [
            *(f"the variables in Secret {name}" for name, _ in self.secret_sources),
            *(f"{name}, which only the pod can resolve" for name in needed),
        ]

    def may_have(self, variable: str) -> bool:
        """Whether the pod may get this variable from a source that we did not read."""
        prefixes = tuple(prefix for _, prefix in self.secret_sources)
        return variable in self.unresolved or (
            "=" not in variable and variable.startswith(prefixes)
        )


async def read_deployment(api: Client, key: Key, local: Mapping[str, str]) -> Deployed:
    if (deployment := await api.get_json(DEPLOYMENTS, key)) is None:
        raise errors.Failure(f"--from-deployment: there is no Deployment {key}")
    containers = deployment["spec"]["template"]["spec"]["containers"]
    container = next((each for each in containers if each["name"] == "reconciler"), containers[0])
    env: dict[str, str] = {}
    unresolved, secret_sources = [], []

    for source in container.get("envFrom", ()):
        if reference := source.get("configMapRef"):
            data = await _config_map(api, key.namespace, reference)
            env |= {source.get("prefix", "") + name: value for name, value in data.items()}
        elif reference := source.get("secretRef"):
            secret_sources.append((reference["name"], source.get("prefix", "")))
    for variable in container.get("env", ()):
        name, source = variable["name"], variable.get("valueFrom")
        if source is None:
            env[name] = _expand(variable.get("value", ""), env)
        elif reference := source.get("configMapKeyRef"):
            data = await _config_map(api, key.namespace, reference)
            if reference["key"] in data:
                env[name] = data[reference["key"]]
        elif source.get("fieldRef", {}).get("fieldPath") == "metadata.namespace":
            env[name] = key.namespace
        else:
            env.pop(name, None)
            unresolved.append(name)

    ours = {name: value for name, value in env.items() if not name.startswith(_ONLY_LOCAL)}
    ours |= {n: v for n, v in local.items() if n.startswith(_ONLY_LOCAL) or n in _LOCAL_WINS}
    ours["RECONCILER_NAMESPACE"] = env.get("RECONCILER_NAMESPACE") or key.namespace
    return Deployed(key, deployment, container, ours, env, tuple(unresolved), tuple(secret_sources))


async def _config_map(api: Client, namespace: str, reference: JSON) -> dict[str, str]:
    key = Key(namespace, reference["name"])
    found = await api.get_json(CONFIG_MAPS, key)
    if found is None and not reference.get("optional"):
        raise errors.Failure(f"--from-deployment: it needs ConfigMap {key}, which does not exist")
    return dict((found or {}).get("data", {}))


def _expand(value: str, env: Mapping[str, str]) -> str:
    """`$(NAME)` and `$$`, as the kubelet reads them."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", value)
