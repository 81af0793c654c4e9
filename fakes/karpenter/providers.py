"""The two Hetzner providers: how each resolves images, launches, lists and finds drift."""

import re
from collections.abc import Mapping

import attrs

from fakes.cluster.kube import Object
from fakes.hetzner.project import Project
from fakes.hetzner.refusals import Refusal
from fakes.hetzner.resources import Image, Server, ServerType
from fakes.karpenter import objects
from fakes.karpenter.objects import ALIASES, ARCH, CSI_LOCATION, FAMILY, POOL, TYPE, ZONE

_KUBERNETES_NAME = {"x86": "amd64", "arm": "arm64"}
_CLUSTER = "karpenter.sh/cluster"


@attrs.frozen(kw_only=True)
class Provider:
    lease: str
    architectures: Mapping[str, str]
    """Hetzner's name for each, and that in a class's status."""
    needs_both_architectures: bool
    reasons: tuple[str, str]
    """Of `ImagesReady`, with and without images."""
    ubuntu: str
    """The type of image that this family means."""
    server_labels: Mapping[str, str]
    """Beside the cluster's. A server without them is not listed."""
    aliases: Mapping[str, str]

    def image(self, project: Project, spec: Object, architecture: str) -> Image | None:
        """The newest match, so the status follows each new snapshot."""
        selector = spec["imageSelector"]
        kind = self.ubuntu if selector["family"] == "ubuntu" else "snapshot"
        words = selector["family"], selector.get("version", "").strip().lower()
        matching = [
            image
            for image in project.images.values()
            if (image.type, image.status, image.architecture) == (kind, "available", architecture)
            if not image.deprecated and selector.get("selector", {}).items() <= image.labels.items()
            if all(word in image.description.lower() for word in words)
        ]
        return max(matching, key=lambda image: (image.created, image.id), default=None)

    def class_status(self, project: Project, node_class: Object) -> Object:
        spec = node_class["spec"]
        resolved = [
            {"architecture": spelled, "imageID": image.id}
            for architecture, spelled in self.architectures.items()
            if (image := self.image(project, spec, architecture))
        ]
        has_images = len(resolved) > self.needs_both_architectures
        has_network = spec["networkID"] in project.networks
        conditions = objects.with_conditions(
            node_class,
            ImagesReady=self.reasons[0] if has_images else ("False", self.reasons[1]),
            NetworkReady="NetworkResolved" if has_network else ("False", "NetworkNotFound"),
            Ready="Ready" if has_images and has_network else ("False", "UnhealthyDependents"),
        )
        return {"conditions": conditions, "resolvedImages": resolved if has_images else None}

    def launch(
        self, project: Project, cluster: str, claim: Object, spec: Object, cpu: float
    ) -> Server | None:
        """The cheapest server that fits; None for want of capacity."""
        terms, aliases = claim["spec"]["requirements"], self.aliases
        kinds = sorted(project.server_types.values(), key=lambda k: min(k.prices.values()))
        for kind, place in ((kind, place) for kind in kinds for place in spec["locations"]):
            tags = facts(kind, place)
            known = [term for term in terms if aliases.get(term["key"], term["key"]) in tags]
            image = self.image(project, spec, kind.architecture)
            if not (image and kind.cores >= cpu and objects.meets(known, tags, aliases)):
                continue
            owner = {_CLUSTER: cluster, "karpenter.sh/nodeclaim": objects.name(claim)}
            owner[POOL] = objects.labels(claim)[POOL]
            order = {
                "name": f"karpenter-{objects.name(claim)}",
                "server_type": kind.name,
                "location": place,
                "image": image.id,
                "networks": [spec["networkID"]],
                "firewalls": [{"firewall": each} for each in spec.get("firewallIDs", ())],
                "labels": {**spec.get("labels", {}), **self.server_labels, **owner},
                "public_net": {
                    "enable_ipv4": spec.get("enablePublicIPv4", True),
                    "enable_ipv6": spec.get("enablePublicIPv6", True),
                },
                "user_data": spec.get("userData", ""),
            }
            try:
                return project.servers[project.create_server(order)["server"]["id"]]
            except Refusal:
                continue
        return None

    def lists(self, server: Server | None, cluster: str) -> bool:
        wanted = {_CLUSTER: cluster, **self.server_labels}
        return server is not None and wanted.items() <= server.labels.items()


def facts(kind: ServerType, place: str) -> dict[str, str]:
    """All the labels that a provider gives a claim. There is no region among them."""
    return {
        TYPE: kind.name,
        FAMILY: re.sub("[0-9]+", "", kind.name),
        ZONE: place,
        ARCH: _KUBERNETES_NAME[kind.architecture],
        "kubernetes.io/os": "linux",
        "karpenter.sh/capacity-type": "on-demand",
    }


def drift(claim: Object, server: Server, spec: Object) -> str | None:
    """Both have these six checks, and none of the selector, the addresses or the user data."""
    found = {
        "ImageDrift": claim["status"]["imageID"] != str(server.image),
        "NetworkDrift": spec["networkID"] not in server.networks,
        "FirewallDrift": not set(spec.get("firewallIDs", ())) <= set(server.firewalls),
        "ServerTypeDrift": objects.labels(claim)[TYPE] != server.type.name,
        "LocationDrift": server.location not in spec["locations"],
        "LabelsDrift": not spec.get("labels", {}).items() <= server.labels.items(),
    }
    return next((reason for reason, fires in found.items() if fires), None)


ECHOHELLO = Provider(
    lease="karpenter-provider-hetzner",
    architectures=_KUBERNETES_NAME,
    needs_both_architectures=True,
    reasons=("ImagesResolved", "ImageNotFound"),
    ubuntu="snapshot",
    server_labels={},
    aliases=ALIASES,
)
PAPERCLIP = Provider(
    lease="karpenter-leader-election",
    architectures={"x86": "x86", "arm": "arm"},
    needs_both_architectures=False,
    reasons=("ImagesReady", "ImageResolutionFailed"),
    ubuntu="system",
    server_labels={"karpenter.sh/managed-by": "karpenter"},
    aliases=ALIASES | {CSI_LOCATION: ZONE},
)
