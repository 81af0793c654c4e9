"""A kubeconfig means to us what it means to kubectl, or is refused by the name of the field."""

import base64
import json

import pytest
import yaml

from reconciler.settings import BadSettings, Target
from tests.connecting.home import SECRET, b64

pytestmark = [pytest.mark.slow, pytest.mark.min_kube("1.28")]

STAGING, PROD, CAROL = ("staging", "admin"), ("prod", "admin"), ("staging", "carol")
BETA = "client.authentication.k8s.io/v1beta1"
NO_CA = {"certificate-authority": None}


def admin(h, **more):
    return {"token": h.staging.token} | {k.replace("_", "-"): v for k, v in more.items()}


def inline_certificate(h):
    certificate, key = h.pki.issue("carol")
    return {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}


def issued_certificate(h):
    certificate, key = h.pki.issue("carol")
    return {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}


def token_file(h, content):
    h.write("configs/token", content)
    return {"tokenFile": "token"}


def split_over_folders(h):
    """Each relative path belongs to the file that it is written in."""
    whole = h.document(user={"tokenFile": "token"}, cluster={"certificate-authority": "ca"})
    h.write("users/token", h.staging.token)
    h.write("clusters/ca", h.staging.ca_file.read_bytes())
    return [h.write(f"{key}/config", {key: whole[key]}) for key in whole]


def same_names_for_prod(h):
    text = json.dumps(h.document("prod", user={"token": h.prod.token, "as": "second"}))
    return h.write("second", text.replace('"prod"', '"staging"'))


def in_a_pod(h):
    h.write("account/token", h.prod.token)
    h.write("account/ca.crt", h.prod.ca_file.read_bytes())
    host, port = h.prod.url.removeprefix("https://").split(":")
    h.env |= {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}


def default_file(h):
    h.write(".kube/config", h.document())


def plugin_on_path(h):
    h.env["PATH"] += f":{h.folder}/configs/bin"
    return h.config(user=h.plugin(command="fake-plugin"))


def plugin_told_by(h, **fields):
    user = h.plugin({"token": SECRET}, **fields)
    h.answer("right.json", token=h.staging.token)
    return h.config(user=user)


def plugin_printing(h, text):
    user = h.plugin()
    h.write("answer.json", text)
    return h.config(user=user)


def as_yaml(h, before="", after="", encoding="utf-8"):
    return h.write("config", (before + yaml.safe_dump(h.document()) + after).encode(encoding))


# A row gives KUBECONFIG's files, or a Target for the flags.
AGREED = {
    "the first file wins": (lambda h: [h.config(), h.config("prod")], STAGING),
    "the other order": (lambda h: [h.config("prod"), h.config()], PROD),
    "a name in two files": (lambda h: [h.config(), same_names_for_prod(h)], STAGING),
    "first has no context": (lambda h: [h.config(current_context=""), h.config("prod")], PROD),
    "last has no context": (lambda h: [h.config(), h.config("prod", current_context="")], STAGING),
    "a context of a later file": (
        lambda h: [h.config(current_context="prod"), h.config("prod")],
        PROD,
    ),
    "empty and absent files": (lambda h: [h.write("e", ""), "", "absent", h.config()], STAGING),
    "one file twice": (lambda h: [h.config(), h.config()], STAGING),
    "null lists": (lambda h: [h.write("n", "users: null\ncontexts:\n"), h.config()], STAGING),
    "parts in several folders": (split_over_folders, STAGING),
    "the default file": (default_file, STAGING),
    "the default file in a pod": (lambda h: in_a_pod(h) or default_file(h), STAGING),
    "--kubeconfig": (lambda h: default_file(h) or Target(h.config("prod")), PROD),
    "--kubeconfig beats KUBECONFIG": (
        lambda h: h.env.update(KUBECONFIG=h.config("prod")) or Target(h.config()),
        STAGING,
    ),
    "--context": (
        lambda h: (
            h.env.update(KUBECONFIG=f"{h.config()}:{h.config('prod')}") or Target(context="prod")
        ),
        PROD,
    ),
    "a byte order mark": (lambda h: as_yaml(h, "\ufeff"), STAGING),
    "UTF-16": (lambda h: as_yaml(h, encoding="utf-16"), STAGING),
    "a second document": (lambda h: as_yaml(h, "---\n", "---\ncurrent-context: x\n"), STAGING),
    "JSON with tabs": (lambda h: h.write("c", json.dumps(h.document(), indent="\t")), STAGING),
    "a date for a name": (
        lambda h: h.write(
            "c",
            json.dumps(h.document())
            .replace('"staging"', "2024-01-01")
            .replace("{", "\n {")
            .replace("\n", "# YAML\n", 1),
        ),
        STAGING,
    ),
    "null fields": (
        lambda h: h.config(
            user=admin(h, exec=None, auth_provider=None), cluster={"proxy-url": None}
        ),
        STAGING,
    ),
    "an unknown field": (lambda h: h.config(user=admin(h, As="viewer")), STAGING),
    "tokenFile": (lambda h: h.config(user=token_file(h, f"{h.staging.token}\r\n")), STAGING),
    "tokenFile beats token": (
        lambda h: h.config(user=token_file(h, h.staging.token) | {"token": SECRET}),
        STAGING,
    ),
    "as": (lambda h: h.config(user=admin(h, **{"as": "viewer"})), ("staging", "viewer")),
    "as, with all its fields": (
        lambda h: h.config(
            user=admin(
                h,
                **{"as": "zoë"},
                as_uid="7",
                as_groups=["a", "b,c"],
                as_user_extra={"example.com/scope": ["x", "y"], "100%": ["z"]},
            )
        ),
        ("staging", "zoë"),
    ),
    "certificate files": (lambda h: h.config(user=h.certificate()), CAROL),
    "certificate data": (lambda h: h.config(user=inline_certificate(h)), CAROL),
    "a certificate beside a token": (lambda h: h.config(user=admin(h) | h.certificate()), CAROL),
    "CA data in lines": (
        lambda h: h.config(
            cluster=NO_CA
            | {
                "certificate-authority-data": base64.encodebytes(
                    h.staging.ca_file.read_bytes()
                ).decode()
            }
        ),
        STAGING,
    ),
    "insecure-skip-tls-verify": (
        lambda h: h.config(cluster=NO_CA | {"insecure-skip-tls-verify": True}),
        STAGING,
    ),
    "a CA without key identifiers, by tls-server-name": (
        lambda h: h.config(
            cluster={"certificate-authority": str(h.pki.old_ca), "tls-server-name": "old.test"}
        ),
        STAGING,
    ),
    "a slash after the server": (
        lambda h: h.config(cluster={"server": f"{h.staging.url}/"}),
        STAGING,
    ),
    "loopback takes no proxy": (
        lambda h: h.env.update(HTTPS_PROXY=h.prod.url) or h.config(),
        STAGING,
    ),
    "exec, relative to its file": (lambda h: h.config(user=h.plugin()), STAGING),
    "exec, on PATH": (plugin_on_path, STAGING),
    "exec, v1beta1": (
        lambda h: h.config(
            user=h.plugin(apiVersion=BETA, interactiveMode=None, env=None, args=None)
        ),
        STAGING,
    ),
    "exec, args": (lambda h: plugin_told_by(h, args=["right.json"]), STAGING),
    "exec, env": (
        lambda h: plugin_told_by(
            h, env=[{"name": "ANSWER", "value": "right.json"}, {"name": "PROFILE", "value": None}]
        ),
        STAGING,
    ),
    "exec, a certificate": (lambda h: h.config(user=h.plugin(issued_certificate(h))), CAROL),
    "exec, as": (lambda h: h.config(user=h.plugin() | {"as": "viewer"}), ("staging", "viewer")),
    "a token beats exec": (
        lambda h: h.config(user=admin(h) | h.plugin(issued_certificate(h))),
        STAGING,
    ),
    "a certificate beats exec": (
        lambda h: h.config(
            user=h.certificate()
            | h.plugin(issued_certificate(h) | {"token": SECRET}, command="./absent")
        ),
        CAROL,
    ),
}

# kubectl fails on these too.
REFUSED = {
    "no such file": lambda h: Target("absent"),
    "no context named 'gone'": lambda h: [h.config(current_context="gone"), h.config("prod")],
    "no context named 'typo'": lambda h: Target(h.config(), "typo"),
    "no user named 'gone'": lambda h: h.config(context={"user": "gone"}),
    "name 'staging' twice": lambda h: h.config(users=h.document()["users"] * 2),
    "line 2 is not YAML": lambda h: [h.config(), h.write("bad", f"users:\n- token: {SECRET}: [")],
    "it is not YAML": lambda h: h.write("bad", f"users: !!int {SECRET}"),
    r"\$.token": lambda h: h.config(user={"token": [SECRET]}),
    r"\$.exec.env": lambda h: h.config(user=h.plugin(env={"KEY": SECRET})),
    "token has a line break": lambda h: h.config(user={"token": f"{SECRET}\nx"}),
    "tokenFile names": lambda h: h.config(user={"tokenFile": SECRET}),
    "tokenFile .* is empty": lambda h: h.config(user=token_file(h, "")),
    "token and a username": lambda h: h.config(user=admin(h, username="u", password=SECRET)),
    "need `as`": lambda h: h.config(user=admin(h, as_groups=["a"])),
    "needs a client-key": lambda h: h.config(user=h.certificate() | {"client-key": None}),
    "client-certificate-data exclude": lambda h: h.config(
        user=h.certificate() | inline_certificate(h)
    ),
    "client-key-data is not base64": lambda h: h.config(
        user=inline_certificate(h) | {"client-key-data": SECRET}
    ),
    "not an unencrypted pair": lambda h: h.config(
        user=inline_certificate(h) | {"client-key-data": b64(h.pki.issue("other")[1])}
    ),
    "insecure-skip-tls-verify and": lambda h: h.config(cluster={"insecure-skip-tls-verify": True}),
    "certificate-authority is not": lambda h: h.config(
        cluster={"certificate-authority": h.write("ca", SECRET)}
    ),
    "auth-provider 'gcp'": lambda h: h.config(
        user={"auth-provider": {"name": "gcp", "config": {"access-token": SECRET}}}
    ),
    "no current id-token": lambda h: h.config(
        user={"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}
    ),
    "exec.apiVersion": lambda h: h.config(user=h.plugin(apiVersion="v1alpha1")),
    "exec.interactiveMode must": lambda h: h.config(user=h.plugin(interactiveMode=None)),
    "not a terminal": lambda h: h.config(user=h.plugin(interactiveMode="Always")),
    "absent' is not an executable file. Get it": lambda h: h.config(
        user=h.plugin(command="./absent", installHint="Get it")
    ),
    "exited with 1": lambda h: h.config(
        user=h.plugin(args=[SECRET], env=[{"name": "KEY", "value": SECRET}])
    ),
    "did not print an ExecCredential": lambda h: plugin_printing(h, SECRET),
    "neither a token nor": lambda h: h.config(user=h.plugin({})),
    "only one of clientCertificateData": lambda h: h.config(
        user=h.plugin({"clientKeyData": SECRET})
    ),
}

# kubectl makes something of these. It is not run, since it might dial its default server.
UNSUPPORTED = {
    "proxy-url must be .* SOCKS": lambda h: h.config(
        cluster={"proxy-url": f"socks5://u:{SECRET}@127.0.0.1:1"}
    ),
    "server must be": lambda h: h.config(
        cluster={"server": h.staging.url.removeprefix("https://")}
    ),
    "with no password": lambda h: h.config(cluster={"server": f"https://u:{SECRET}@127.0.0.1:1"}),
    "no cluster named 'gone'": lambda h: h.config(context={"cluster": "gone"}),
    "no current-context": lambda h: h.config(current_context=""),
    "there is no such file": lambda h: in_a_pod(h) or "absent",
}


def arrange(home, row):
    given = row(home)
    if isinstance(given, Target):
        return given
    if given:
        home.env["KUBECONFIG"] = given if isinstance(given, str) else ":".join(given)
    return Target()


@pytest.mark.parametrize("name", AGREED)
async def test_we_reach_the_server_that_kubectl_does_as_the_same_user(home, name):
    row, expected = AGREED[name]
    target = arrange(home, row)
    theirs = await home.by_kubectl(target)
    assert (theirs.server, theirs.user["username"]) == expected
    assert await home.by_us(target) == theirs


@pytest.mark.parametrize("fault", REFUSED | UNSUPPORTED)
async def test_a_refusal_names_the_field_and_holds_no_credential(home, fault):
    target = arrange(home, (REFUSED | UNSUPPORTED)[fault])
    if fault in REFUSED:
        assert await home.by_kubectl(target) is None
    with pytest.raises(BadSettings, match=fault) as raised:
        await home.by_us(target)
    assert SECRET not in str(raised.value)
    assert home.staging.token not in str(raised.value)


@pytest.mark.parametrize("provide", [True, False])
async def test_a_plugin_is_told_what_kubectl_tells_it(home, provide):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    cluster = {"tls-server-name": "localhost", "extensions": [extension]}
    target = Target(home.config(user=home.plugin(provideClusterInfo=provide), cluster=cluster))
    assert await home.by_kubectl(target) == await home.by_us(target)
    theirs, *_, ours = home.plugin_requests()
    assert ours == theirs
    assert ("cluster" in ours["spec"]) is provide


async def test_an_oidc_providers_id_token_is_presented_while_it_lasts(home):
    """A service account's token stands in: it too is a JWT that the server accepts."""
    home.staging.kubectl("create", "serviceaccount", "oidc")
    token = home.staging.kubectl("create", "token", "oidc").strip()
    config = {"id-token": token, "client-id": "x", "idp-issuer-url": home.staging.url}
    target = Target(home.config(user={"auth-provider": {"name": "oidc", "config": config}}))
    ours = await home.by_us(target)
    assert ours == await home.by_kubectl(target)
    assert ours.user["username"].endswith(":oidc")
