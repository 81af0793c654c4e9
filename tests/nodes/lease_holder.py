"""Runs in a pod. It takes a Lease, and when told to stop, finishes its work and releases it."""

import json
import os
import signal
import ssl
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

CUT_OFF, REFUSED = 3, 4
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_STOP_SECONDS = 8


def set_holder(name):
    leases = f"apis/coordination.k8s.io/v1/namespaces/{(_ACCOUNT / 'namespace').read_text()}/leases"
    request = Request(
        f"https://{os.environ['KUBERNETES_SERVICE_HOST']}/{leases}/app",
        json.dumps({"spec": {"holderIdentity": name}}).encode(),
        {
            "Authorization": f"Bearer {(_ACCOUNT / 'token').read_text()}",
            "Content-Type": "application/merge-patch+json",
        },
        method="PATCH",
    )
    urlopen(request, timeout=8, context=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"))


def stop(*_):
    time.sleep(_STOP_SECONDS)
    try:
        for database in sys.argv[1:]:
            urlopen(database, timeout=8)
        set_holder("")
    except OSError as error:
        print(error)
        sys.exit(REFUSED if isinstance(error, HTTPError) else CUT_OFF)
    sys.exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, stop)
    set_holder("app")
    signal.pause()
